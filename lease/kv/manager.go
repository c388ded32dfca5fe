package kv

import (
	"cmp"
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

	// Created is the revision of the put that created the key. Version is 1 then, and grows by one
	// with each later put. A key that v0.1.0 wrote counts as created at its last put.
	Created, Version uint64

	// Lease is the lease that the key is attached to, or zero.
	Lease lease.ID
}

// Page is part of a listing.
type Page struct {
	// Entries are in key order.
	Entries []Entry

	// Revision is the one at which the listing shows the keys. A watch [After] it yields exactly
	// the changes since.
	Revision uint64

	// More says that there are further keys: on the next page, or past a [Range]'s Limit.
	More bool
}

// Manager reads and writes keys. It is safe for concurrent use.
//
// Its calls wait for a leader for as long as their context allows. The error of
// a write matches either raftnode.ErrNotApplied or raftnode.ErrOutcomeUnknown.
type Manager kvproto.Client

func (m *Manager) client() *kvproto.Client { return (*kvproto.Client)(m) }

// errOlderPage ends a stale listing when a page comes from a server that is behind the first page's
// revision.
var errOlderPage = errors.New("the stale listing moved to a server that is further behind: list again")

// Put stores value under key, and returns the key's new revision. It replaces
// the key's lease as well as its value: without [WithLease], the key has none
// afterwards. Put does not keep value.
func (m *Manager) Put(ctx context.Context, key string, value []byte, options ...WriteOption) (revision uint64, err error) {
	w := write{command: wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: []byte(key), Value: value}}
	result, err := m.propose(ctx, &w, options)
	if err != nil {
		return 0, fmt.Errorf("put %s: %w", kvproto.Quote(key), err)
	}
	return result.GetRevision(), nil
}

// Delete removes key, and returns the revision at which it did. If there is no
// such key, the error is [ErrNotFound].
func (m *Manager) Delete(ctx context.Context, key string, options ...WriteOption) (revision uint64, err error) {
	w := write{command: wire.KVCommand{Kind: wire.KVCommand_KIND_DELETE, Key: []byte(key)}}
	result, err := m.propose(ctx, &w, options)
	if err != nil {
		return 0, fmt.Errorf("delete %s: %w", kvproto.Quote(key), err)
	}
	return result.GetRevision(), nil
}

// Get returns key's entry, or [ErrNotFound].
func (m *Manager) Get(ctx context.Context, key string, options ...ReadOption) (Entry, error) {
	page, err := m.query(ctx, &wire.KVQuery{Kind: wire.KVQuery_KIND_GET, Key: []byte(key)}, readOptionsOf(options))
	if err == nil && len(page.GetEntries()) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return Entry{}, fmt.Errorf("get %s: %w", kvproto.Quote(key), err)
	}
	e := page.GetEntries()[0]
	return entryOf(e.GetKey(), e.GetRecord()), nil
}

// List returns the entries whose keys start with prefix, in key order, as of one revision. The
// empty prefix lists them all. It gathers the pages of [Manager.Pages].
func (m *Manager) List(ctx context.Context, prefix string, options ...ReadOption) ([]Entry, error) {
	all, err := m.listAll(ctx, prefix, options)
	return all.Entries, err
}

func (m *Manager) listAll(ctx context.Context, prefix string, options []ReadOption) (Page, error) {
	return retryIfTrimmed(readOptionsOf(options).revision, func() (all Page, _ error) {
		for page, err := range m.Pages(ctx, prefix, options...) {
			if err != nil {
				return Page{}, err
			}
			all.Entries, all.Revision = append(all.Entries, page.Entries...), page.Revision
		}
		return all, nil
	})
}

// Pages yields the entries whose keys start with prefix, in key order, fetching
// each page when the loop asks for it. There is always a first page, if only an
// empty one. An error is the last thing yielded.
//
// A page has up to 10,000 entries or 3 MiB. All the pages show one revision, so a loop that
// outlasts the [Retention] fails with [ErrHistoryGone]. While a server of v0.1.0 is a member there is
// no history, and a key that changes during the listing may be shown either way.
func (m *Manager) Pages(ctx context.Context, prefix string, options ...ReadOption) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		query, o := &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: []byte(prefix)}, readOptionsOf(options)
		var revision uint64
		for {
			answer, err := m.query(ctx, query, o)
			if query.After != nil && (err == nil && answer.GetRevision() < revision || errors.Is(err, ErrFutureRevision)) {
				err = errOlderPage
			}
			if err != nil {
				yield(Page{}, fmt.Errorf("list %s: %w", kvproto.Quote(prefix), err))
				return
			}
			if query.After == nil {
				if revision = answer.GetRevision(); answer.GetRepeatable() {
					o.revision = revision
				}
			}
			entries := answer.GetEntries()
			if !yield(Page{appendEntries(make([]Entry, 0, len(entries)), entries), revision, answer.GetMore()}, nil) || !answer.GetMore() {
				return
			}
			query.After = entries[len(entries)-1].GetKey()
		}
	}
}

func (m *Manager) propose(ctx context.Context, w *write, options []WriteOption) (*wire.KVResult, error) {
	w.with(options)
	return m.client().Propose(ctx, &w.command, w.idempotencyKey)
}

func (m *Manager) query(ctx context.Context, query *wire.KVQuery, o readOptions) (*wire.KVPage, error) {
	query.Limit, query.Revision = o.pageSize, o.revision
	return m.client().Query(ctx, query, o.stale)
}

func appendEntries(entries []Entry, more []*wire.KVEntry) []Entry {
	for _, e := range more {
		entries = append(entries, entryOf(e.GetKey(), e.GetRecord()))
	}
	return entries
}

func entryOf(key []byte, r *wire.KVRecord) Entry {
	return Entry{
		Key: string(key), Value: r.GetValue(), Revision: r.GetRevision(), Lease: lease.ID(r.GetLease()),
		Created: cmp.Or(r.GetCreated(), r.GetRevision()), Version: r.GetRewrites() + 1,
	}
}
