package kv

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// Entry is a key with its value.
type Entry struct {
	Key   string
	Value []byte

	// Revision is that of the put that last wrote the key. Revisions only
	// grow, over all keys, and are not consecutive.
	Revision uint64

	// Lease is the lease that the key is attached to, or zero.
	Lease lease.ID
}

// Page is part of a listing.
type Page struct {
	// Entries are in key order.
	Entries []Entry

	// Revision is the store's latest revision when the listing began, and is the same on all the
	// listing's pages. A watch [After] it yields every change that the listing may have missed.
	Revision uint64
}

// Manager reads and writes keys. It is safe for concurrent use.
//
// Its calls wait for a leader for as long as their context allows. The error of
// a write matches either raftnode.ErrNotApplied or raftnode.ErrOutcomeUnknown.
type Manager kvproto.Client

func (m *Manager) client() *kvproto.Client { return (*kvproto.Client)(m) }

// errOlderPage ends a stale listing when a page comes from a server that is behind the first page's
// revision. Such a page may lack changes that a watch from that revision would not yield either.
var errOlderPage = errors.New("the stale listing moved to a server that is further behind: list again")

// Put stores value under key, and returns the key's new revision. It replaces
// the key's lease as well as its value: without [WithLease], the key has none
// afterwards. Put does not keep value.
func (m *Manager) Put(ctx context.Context, key string, value []byte, options ...WriteOption) (revision uint64, err error) {
	w := write{command: wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: []byte(key), Value: value}}
	if revision, err = m.propose(ctx, &w, options); err != nil {
		return 0, fmt.Errorf("put %s: %w", kvproto.Quote(key), err)
	}
	return revision, nil
}

// Delete removes key, and returns the revision at which it did. If there is no
// such key, the error is [ErrNotFound].
func (m *Manager) Delete(ctx context.Context, key string, options ...WriteOption) (revision uint64, err error) {
	w := write{command: wire.KVCommand{Kind: wire.KVCommand_KIND_DELETE, Key: []byte(key)}}
	if revision, err = m.propose(ctx, &w, options); err != nil {
		return 0, fmt.Errorf("delete %s: %w", kvproto.Quote(key), err)
	}
	return revision, nil
}

// Get returns key's entry, or [ErrNotFound].
func (m *Manager) Get(ctx context.Context, key string, options ...ReadOption) (Entry, error) {
	page, err := m.query(ctx, &wire.KVQuery{Kind: wire.KVQuery_KIND_GET, Key: []byte(key)}, options)
	if err == nil && len(page.GetEntries()) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return Entry{}, fmt.Errorf("get %s: %w", kvproto.Quote(key), err)
	}
	e := page.GetEntries()[0]
	return entryOf(e.GetKey(), e.GetRecord()), nil
}

// List returns the entries whose keys start with prefix, in key order. The empty
// prefix lists them all. It gathers the pages of [Manager.Pages].
func (m *Manager) List(ctx context.Context, prefix string, options ...ReadOption) ([]Entry, error) {
	var entries []Entry
	for page, err := range m.Pages(ctx, prefix, options...) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, page.Entries...)
	}
	return entries, nil
}

// Pages yields the entries whose keys start with prefix, in key order, fetching
// each page when the loop asks for it. There is always a first page, if only an
// empty one. An error is the last thing yielded.
//
// A page has up to 10,000 entries or 3 MiB, and shows a single moment. Over several
// pages no key appears twice, and every key that exists throughout appears, but one
// that is put or deleted meanwhile may or may not.
func (m *Manager) Pages(ctx context.Context, prefix string, options ...ReadOption) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		query := &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: []byte(prefix)}
		var revision uint64
		for {
			answer, err := m.query(ctx, query, options)
			if err == nil && answer.GetRevision() < revision {
				err = errOlderPage
			}
			if err != nil {
				yield(Page{}, fmt.Errorf("list %s: %w", kvproto.Quote(prefix), err))
				return
			}
			if query.After == nil {
				revision = answer.GetRevision()
			}
			page := Page{Entries: make([]Entry, len(answer.GetEntries())), Revision: revision}
			for i, e := range answer.GetEntries() {
				page.Entries[i], query.After = entryOf(e.GetKey(), e.GetRecord()), e.GetKey()
			}
			if !yield(page, nil) || !answer.GetMore() {
				return
			}
		}
	}
}

func (m *Manager) propose(ctx context.Context, w *write, options []WriteOption) (revision uint64, err error) {
	for _, option := range options {
		option(w)
	}
	return m.client().Propose(ctx, &w.command, w.idempotencyKey)
}

func (m *Manager) query(ctx context.Context, query *wire.KVQuery, options []ReadOption) (*wire.KVPage, error) {
	var o readOptions
	for _, option := range options {
		option(&o)
	}
	query.Limit = o.pageSize
	return m.client().Query(ctx, query, o.stale)
}

func entryOf(key []byte, r *wire.KVRecord) Entry {
	return Entry{Key: string(key), Value: r.GetValue(), Revision: r.GetRevision(), Lease: lease.ID(r.GetLease())}
}
