package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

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
// update has no events, and says that the watch is open. The watch continues automatically
// after a change of leader or of server.
//
// It also continues across restarts and snapshots. A watch that needs a change which the
// [Retention] no longer keeps, because it was resumed too late or read too slowly, fails with
// [ErrHistoryGone].
func (m *Manager) Watch(ctx context.Context, prefix string, options ...WatchOption) iter.Seq2[Update, error] {
	var o watchOptions
	for _, option := range options {
		option(&o)
	}
	return func(yield func(Update, error) bool) {
		r := reader{conn: m.client().Conn(), request: wire.KVWatch{Prefix: []byte(prefix), After: o.after, Previous: o.previous}, yield: yield}
		err := kvproto.ValidatePrefix(r.request.GetPrefix())
		if err == nil {
			err = r.follow(ctx)
		}
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			err = rsm.Mark(err, ctx.Err())
		}
		yield(Update{}, fmt.Errorf("watch %s: %w", kvproto.Quote(prefix), err))
	}
}

// reader turns a watch's streams into updates. Its methods return nil once the
// caller has left its loop.
type reader struct {
	conn rsm.Conn
	// request opens the next stream. Its After is the revision of the last update that was yielded,
	// so that the stream resumes there.
	request wire.KVWatch
	yield   func(Update, error) bool
	// connected says that the present stream has yielded something.
	connected bool
	// live says that the last update was not an interruption, so the caller takes its view to be current.
	live bool
}

// follow reads the watch's stream, and opens a new one each time that it is interrupted.
func (r *reader) follow(ctx context.Context) error {
	for {
		r.connected = false
		err := r.stream(ctx)
		if !errors.Is(err, rsm.ErrInterrupted) || ctx.Err() != nil {
			return err
		}
		if r.live && !errors.Is(err, rsm.ErrFellBehind) {
			if r.live = false; !r.yield(Update{Revision: r.request.GetAfter(), Interrupted: err}, nil) {
				return nil
			}
		}
	}
}

// stream reads one stream. If that breaks in the middle of a revision, the events
// received for it are dropped, and the next stream sends them all again.
func (r *reader) stream(ctx context.Context) error {
	var held []*wire.KVEvent
	for answer, err := range r.conn.Watch(ctx, rsm.Watch{Service: rsm.KV, Body: rsm.Encode(&r.request)}) {
		if err != nil {
			return err
		}
		var message wire.KVEvents
		if proto.Unmarshal(answer, &message) != nil {
			return leaseproto.ErrBadAnswer
		}
		through := message.GetThrough()
		held, message.Events = append(held, message.GetEvents()...), nil
		for len(held) > 0 && held[0].GetRevision() <= through {
			n := 1
			for n < len(held) && held[n].GetRevision() == held[0].GetRevision() {
				n++
			}
			events, err := decodeEvents(held[:n])
			if err != nil {
				return err
			}
			// The encoded events can be freed while the caller is still in its loop.
			clear(held[:n])
			if held = held[n:]; len(held) == 0 {
				held = nil
			}
			if !r.deliver(events[0].Revision, events) {
				return nil
			}
		}
		if (!r.connected || through > r.request.GetAfter()) && !r.deliver(through, nil) {
			return nil
		}
	}
	return errors.New("the server ended the stream without a reason")
}

func (r *reader) deliver(revision uint64, events []Event) (reading bool) {
	r.request.After, r.connected, r.live = &revision, true, true
	return r.yield(Update{Revision: revision, Events: events}, nil)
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
