package kv

import (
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
	// For a delete, Entry has no Value, its Revision is that of the delete, and
	// its Lease is the one whose end deleted the key, or zero.
	Entry
}

// Update is one step of a watch.
type Update struct {
	// Revision is how far the watch has got: a watch [After] it yields exactly
	// the changes that this one has not yet yielded.
	Revision uint64

	// Events are all the changes under the prefix at Revision, which are never split over two
	// updates. There can be several if the end of a lease deleted keys. There are none in an update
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
// Each node keeps the last 8 MiB of changes to all keys, and none from before its
// start or its last snapshot. A watch that needs an older one, because it was
// resumed too late or read too slowly, fails with [ErrHistoryGone].
func (m *Manager) Watch(ctx context.Context, prefix string, options ...WatchOption) iter.Seq2[Update, error] {
	var o watchOptions
	for _, option := range options {
		option(&o)
	}
	return func(yield func(Update, error) bool) {
		r := reader{conn: m.client().Conn(), request: wire.KVWatch{Prefix: []byte(prefix), After: o.after}, yield: yield}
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
	var held []Event
	for answer, err := range r.conn.Watch(ctx, rsm.Watch{Service: rsm.KV, Body: rsm.Encode(&r.request)}) {
		if err != nil {
			return err
		}
		var through uint64
		if held, through, err = decodeEvents(held, answer); err != nil {
			return err
		}
		for len(held) > 0 && held[0].Revision <= through {
			n := 1
			for n < len(held) && held[n].Revision == held[0].Revision {
				n++
			}
			// The events are moved out of held, so that they can be freed while the caller is still
			// in its loop.
			events := slices.Clone(held[:n])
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

// decodeEvents appends the events of a message.
func decodeEvents(events []Event, answer []byte) (_ []Event, through uint64, err error) {
	var message wire.KVEvents
	if proto.Unmarshal(answer, &message) != nil {
		return nil, 0, leaseproto.ErrBadAnswer
	}
	for _, e := range message.GetEvents() {
		if len(e.GetRecord()) == 0 {
			events = append(events, Event{EventDelete, Entry{Key: string(e.GetKey()), Revision: e.GetRevision(), Lease: lease.ID(e.GetEndedLease())}})
			continue
		}
		var record wire.KVRecord
		if proto.Unmarshal(e.GetRecord(), &record) != nil {
			return nil, 0, leaseproto.ErrBadAnswer
		}
		events = append(events, Event{EventPut, entryOf(e.GetKey(), &record)})
	}
	return events, message.GetThrough(), nil
}
