package kvproto

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// A queue is the keys of one lock or election, in the order of their revisions. Servers index the
// queues, so the reads in this file take constant time. A v0.1.0 server refuses them as invalid,
// and is then asked for an ordinary listing or watch.

// QueueRoots are the prefixes of all queues. One queue's prefix is a root, a name with no slash,
// and a slash.
var QueueRoots = [...]string{"quorate/lock/", "quorate/election/"}

// QueueOf returns the prefix of the queue that key is in, or nil.
func QueueOf(key []byte) []byte {
	for _, root := range QueueRoots {
		if rest, ok := bytes.CutPrefix(key, []byte(root)); ok {
			if end := bytes.IndexByte(rest, '/'); end >= 0 {
				return key[:len(root)+end+1]
			}
		}
	}
	return nil
}

// ErrQueueMoved means that a queue changed while the server was reading its values.
var ErrQueueMoved = rsm.NewError("kv-queue-moved", "the queue changed while it was read")

// Place returns some entries of the queue that key is in. If key exists, they include its own entry
// and the one just ahead of that, if any. They may lack their values.
func (c *Client) Place(ctx context.Context, key string) (*wire.KVPage, error) {
	prefix := QueueOf([]byte(key))
	page, err := c.Query(ctx, &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: prefix, PlaceOf: []byte(key)}, false)
	if errors.Is(err, rsm.ErrInvalid) {
		return c.listAll(ctx, prefix)
	}
	return page, err
}

// Front returns all the entries of a queue, first to last, if there are at most limit and they fit
// in a page. Otherwise it returns only the first, and sets More.
func (c *Client) Front(ctx context.Context, prefix string, limit int) (*wire.KVPage, error) {
	query := &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: []byte(prefix), Front: uint32(limit)}
	page, err := c.Query(ctx, query, false)
	for errors.Is(err, ErrQueueMoved) {
		page, err = c.Query(ctx, query, false)
	}
	if !errors.Is(err, rsm.ErrInvalid) {
		return page, err
	}
	if page, err = c.listAll(ctx, query.GetKey()); err != nil {
		return nil, err
	}
	slices.SortFunc(page.GetEntries(), func(a, b *wire.KVEntry) int {
		return cmp.Compare(a.GetRecord().GetRevision(), b.GetRecord().GetRevision())
	})
	if page.More = len(page.GetEntries()) > limit; page.GetMore() {
		page.Entries = page.GetEntries()[:1]
	}
	return page, nil
}

// listAll joins the pages of a listing, under the revision of the first.
func (c *Client) listAll(ctx context.Context, prefix []byte) (*wire.KVPage, error) {
	query := &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: prefix}
	all, err := c.Query(ctx, query, false)
	for err == nil && all.GetMore() {
		query.After = all.GetEntries()[len(all.GetEntries())-1].GetKey()
		var page *wire.KVPage
		page, err = c.Query(ctx, query, false)
		all.Entries, all.More = append(all.Entries, page.GetEntries()...), page.GetMore()
	}
	return all, err
}

// Queued returns a client whose watches are each of one key in a queue. See [wire.KVWatch.Queued].
func (c *Client) Queued() *Client { return NewClient(queuedConn{c.conn}) }

type queuedConn struct{ rsm.Conn }

func (c queuedConn) Watch(ctx context.Context, plain rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		queued := plain // Encoded messages are merged by concatenating them.
		queued.Body = slices.Concat(plain.Body, rsm.Encode(&wire.KVWatch{Queued: true}))
		for message, err := range c.Conn.Watch(ctx, queued) {
			if errors.Is(err, rsm.ErrInvalid) {
				c.Conn.Watch(ctx, plain)(yield)
				return
			}
			if !yield(message, err) {
				return
			}
		}
	}
}
