package kv

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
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

	// Lease is the lease that the key hangs on, or zero.
	Lease lease.ID
}

// PutOption changes what [Manager.Put] does.
type PutOption func(*putOptions)

type putOptions struct{ command wire.KVCommand }

// WithLease hangs the key on a lease, so that it is deleted when the lease ends.
// If the lease is not live, the put fails with [lease.ErrNotFound] and changes
// nothing. Zero is no lease.
func WithLease(id lease.ID) PutOption {
	return func(o *putOptions) { o.command.Lease = uint64(id) }
}

// ReadOption changes what [Manager.Get] and [Manager.List] do.
type ReadOption func(*readOptions)

type readOptions struct{ stale bool }

// Stale answers from whatever the node that is asked has applied. Such a read
// needs no leader and no quorum, and may miss writes that were acknowledged.
func Stale() ReadOption {
	return func(o *readOptions) { o.stale = true }
}

// Manager reads and writes keys. It is safe for concurrent use.
//
// Its calls wait for a leader for as long as their context allows. The error of
// a write matches either raftnode.ErrNotApplied or raftnode.ErrOutcomeUnknown.
type Manager struct {
	conn rsm.Conn
}

// NewManager is wiring for packages raftnode and client. Programs get a Manager
// from their node or client.
func NewManager(conn rsm.Conn) *Manager { return &Manager{conn: conn} }

var errAnswer = errors.New("the cluster's answer does not fit the request")

// Put stores value under key, and returns the key's new revision. It replaces
// the key's lease as well as its value: without [WithLease], the key has none
// afterwards. Put does not keep value.
func (m *Manager) Put(ctx context.Context, key string, value []byte, options ...PutOption) (revision uint64, err error) {
	o := putOptions{wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: []byte(key), Value: value}}
	for _, option := range options {
		option(&o)
	}
	if revision, err = m.propose(ctx, &o.command); err != nil {
		return 0, fmt.Errorf("put %s: %w", quote(key), err)
	}
	return revision, nil
}

// Delete removes key, and returns the revision at which it did. If there is no
// such key, the error is [ErrNotFound].
func (m *Manager) Delete(ctx context.Context, key string) (revision uint64, err error) {
	if revision, err = m.propose(ctx, &wire.KVCommand{Kind: wire.KVCommand_KIND_DELETE, Key: []byte(key)}); err != nil {
		return 0, fmt.Errorf("delete %s: %w", quote(key), err)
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
		return Entry{}, fmt.Errorf("get %s: %w", quote(key), err)
	}
	return entryOf(page.GetEntries()[0]), nil
}

// List returns the entries whose keys start with prefix, in key order. The empty
// prefix lists them all.
//
// They are fetched in pages of up to 10,000 entries or 3 MiB. A list that fits in
// one page shows a single moment. A longer one shows each page as of its own
// moment during the call: no key appears twice, and every key that exists
// throughout appears, but one that is put or deleted meanwhile may or may not.
func (m *Manager) List(ctx context.Context, prefix string, options ...ReadOption) ([]Entry, error) {
	query := &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: []byte(prefix)}
	var entries []Entry
	for {
		page, err := m.query(ctx, query, options)
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", quote(prefix), err)
		}
		for _, e := range page.GetEntries() {
			entries = append(entries, entryOf(e))
			query.After = e.GetKey()
		}
		if !page.GetMore() {
			return entries, nil
		}
	}
}

func (m *Manager) propose(ctx context.Context, command *wire.KVCommand) (revision uint64, err error) {
	if err := validateCommand(command); err != nil {
		return 0, rsm.NotApplied(err)
	}
	body, err := proto.Marshal(command)
	if err != nil {
		return 0, rsm.NotApplied(err)
	}
	answer, err := m.conn.Propose(ctx, rsm.Command{Service: rsm.KV, Body: body})
	if err != nil {
		return 0, err
	}
	var result wire.KVResult
	if proto.Unmarshal(answer, &result) != nil || result.GetRevision() == 0 {
		return 0, rsm.OutcomeUnknown(errAnswer)
	}
	return result.GetRevision(), nil
}

func (m *Manager) query(ctx context.Context, query *wire.KVQuery, options []ReadOption) (*wire.KVPage, error) {
	var o readOptions
	for _, option := range options {
		option(&o)
	}
	if err := validateQuery(query); err != nil {
		return nil, err
	}
	body, err := proto.Marshal(query)
	if err != nil {
		return nil, err
	}
	answer, err := m.conn.Query(ctx, rsm.Query{Service: rsm.KV, Body: body, Stale: o.stale})
	if err != nil {
		return nil, err
	}
	var page wire.KVPage
	if proto.Unmarshal(answer, &page) != nil || page.GetMore() && len(page.GetEntries()) == 0 {
		return nil, errAnswer
	}
	return &page, nil
}

func entryOf(e *wire.KVEntry) Entry {
	r := e.GetRecord()
	return Entry{Key: string(e.GetKey()), Value: r.GetValue(), Revision: r.GetRevision(), Lease: lease.ID(r.GetLease())}
}
