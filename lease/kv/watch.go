package kv

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// EventType says what happened to a key.
type EventType string

// The types of event.
const (
	EventPut    EventType = "put"
	EventDelete EventType = "delete"
)

// Event is a change to one key.
type Event struct {
	Type EventType
	// For a delete, Entry has no Value, Created or Version, its Revision is that of the delete, and
	// its Lease is the one whose end deleted the key, or zero.
	Entry
	// Previous is, for a watch [WithPrevious], the entry that the change replaced. It is nil if there
	// was none, and for the end of a lease whose keys and values were over 64 MiB.
	Previous *Entry
}

// Update is one step of a watch.
type Update struct {
	// Revision is how far the watch has got: a watch [After] it yields exactly
	// the changes that this one has not yet yielded.
	Revision uint64

	// Events are all the changes under the prefix at Revision, which are never split over two
	// updates. A transaction or the end of a lease can make several. There are none in an update
	// that only reports progress or an interruption.
	Events []Event

	// Interrupted, if not nil, says why changes have stopped arriving: the node
	// has lost contact with the leader, or the client with its server. What the
	// reader knows may be out of date. The watch keeps trying, and its next
	// update means that it has reconnected.
	Interrupted error
}

// Watch yields the changes to the keys that start with prefix, each once and in
// order, until ctx ends or the loop is left. An error is the last thing yielded.
//
// It starts with the changes to come, unless [After] says otherwise. Its first
// update has no events, and says that the watch is open. While only other keys change, it reports
// its progress every second. It continues across changes of leader or server, restarts and snapshots.
//
// It fails with [ErrHistoryGone] if it needs a change that the [Retention] no longer keeps, because
// it was resumed too late or read too slowly. So it does if it starts after a revision that the
// cluster has not reached.
func (m *Manager) Watch(ctx context.Context, prefix string, options ...WatchOption) iter.Seq2[Update, error] {
	var o watchOptions
	for _, option := range options {
		option(&o)
	}
	return func(yield func(Update, error) bool) {
		request := &wire.KVWatch{Prefix: []byte(prefix), After: o.after, Previous: o.previous}
		err := history.Follow(ctx, m.client().Conn(), rsm.KV, request, decodeEvents, func(u history.Update[Event]) bool { return yield(Update(u), nil) })
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			err = rsm.Mark(err, ctx.Err())
		}
		yield(Update{}, fmt.Errorf("watch %s: %w", kvproto.Quote(prefix), err))
	}
}

// decodeEvents returns the events of one revision, in the order in which they were made.
func decodeEvents(encoded []*wire.KVEvent) ([]Event, error) {
	slices.SortStableFunc(encoded, func(a, b *wire.KVEvent) int { return cmp.Compare(a.GetOrder(), b.GetOrder()) })
	events := make([]Event, len(encoded))
	for i, e := range encoded {
		var record, previous wire.KVRecord
		if proto.Unmarshal(e.GetRecord(), &record) != nil || proto.Unmarshal(e.GetPrevious(), &previous) != nil {
			return nil, leaseproto.ErrBadAnswer
		}
		if len(e.GetRecord()) > 0 {
			events[i] = Event{Type: EventPut, Entry: entryOf(e.GetKey(), &record)}
		} else {
			events[i] = Event{Type: EventDelete, Entry: Entry{Key: string(e.GetKey()), Revision: e.GetRevision(), Lease: lease.ID(e.GetEndedLease())}}
		}
		if len(e.GetPrevious()) > 0 {
			events[i].Previous = new(entryOf(e.GetKey(), &previous))
		}
	}
	return events, nil
}
