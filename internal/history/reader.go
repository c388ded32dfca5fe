package history

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Update is one step of a watch, as kv.Update describes.
type Update[E any] struct {
	Revision    uint64
	Events      []E
	Interrupted error
}

// Follow runs a watch, across interruptions, until it fails or yield returns false. Decode is given all the
// events of one revision. Follow keeps request.After at the last update, so another call resumes there.
func Follow[E any](ctx context.Context, conn rsm.Conn, service rsm.ServiceID, request *wire.KVWatch,
	decode func([]*wire.KVEvent) ([]E, error), yield func(Update[E]) bool,
) error {
	if err := kvproto.ValidatePrefix(request.GetPrefix()); err != nil {
		return err
	}
	r := reader[E]{conn: conn, service: service, request: request, decode: decode, yield: yield}
	return r.follow(ctx)
}

// reader turns a watch's streams into updates. Its methods return nil once the
// caller has left its loop.
type reader[E any] struct {
	conn    rsm.Conn
	service rsm.ServiceID
	// request opens the next stream. Its After is the revision of the last update that was yielded,
	// so that the stream resumes there.
	request *wire.KVWatch
	decode  func([]*wire.KVEvent) ([]E, error)
	yield   func(Update[E]) bool
	// connected says that the present stream has yielded something.
	connected bool
	// live says that the last update was not an interruption, so the caller takes its view to be current.
	live bool
}

// follow reads the watch's stream, and opens a new one each time that it is interrupted.
func (r *reader[E]) follow(ctx context.Context) error {
	for {
		r.connected = false
		err := r.stream(ctx)
		if !errors.Is(err, rsm.ErrInterrupted) || ctx.Err() != nil {
			return err
		}
		if r.live && !errors.Is(err, rsm.ErrFellBehind) {
			if r.live = false; !r.yield(Update[E]{Revision: r.request.GetAfter(), Interrupted: err}) {
				return nil
			}
		}
	}
}

// stream reads one stream. If that breaks in the middle of a revision, the events
// received for it are dropped, and the next stream sends them all again.
func (r *reader[E]) stream(ctx context.Context) error {
	var held []*wire.KVEvent
	for answer, err := range r.conn.Watch(ctx, rsm.Watch{Service: r.service, Body: rsm.Encode(r.request)}) {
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
			n, revision := 1, held[0].GetRevision()
			for n < len(held) && held[n].GetRevision() == revision {
				n++
			}
			events, err := r.decode(held[:n])
			if err != nil {
				return err
			}
			// The encoded events can be freed while the caller is still in its loop.
			clear(held[:n])
			if held = held[n:]; len(held) == 0 {
				held = nil
			}
			if !r.deliver(revision, events) {
				return nil
			}
		}
		if (!r.connected || through > r.request.GetAfter()) && !r.deliver(through, nil) {
			return nil
		}
	}
	return errors.New("the server ended the stream without a reason")
}

func (r *reader[E]) deliver(revision uint64, events []E) (reading bool) {
	r.request.After, r.connected, r.live = &revision, true, true
	return r.yield(Update[E]{Revision: revision, Events: events})
}
