package transport

import (
	"context"
	"errors"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

var errRedial = errors.New("the seat has a new address or a new process")

// link sends one kind of frames to one seat. Its goroutine keeps a stream open and redials when the stream
// breaks. After each failure it drops the queued frames, and reports the seat as unreachable.
type link struct {
	mesh     *Mesh
	to       rsm.Seat
	kind     streamKind
	stop     context.CancelFunc
	queue    sendQueue
	retryNow chan struct{} // Signalled to skip the next pause between attempts to connect.

	// The mesh's mutex protects the fields below.

	out     *outbound               // The open stream, or nil.
	failure error                   // Why the last attempt or stream ended, if none has opened since.
	abandon context.CancelCauseFunc // Ends the current attempt or stream.
}

// link returns the link of a kind to a seat, and starts it if need be. The caller holds mu.
func (m *Mesh) link(to rsm.Seat, kind streamKind) *link {
	c := m.peer(to)
	if l := c.links[kind]; l != nil {
		return l
	}
	ctx, stop := context.WithCancel(m.ctx)
	l := &link{
		mesh: m, to: to, kind: kind, stop: stop, abandon: func(error) {},
		queue: sendQueue{pushed: make(chan struct{}, 1)}, retryNow: make(chan struct{}, 1),
	}
	c.links[kind] = l
	m.spawn(func() { l.run(ctx) })
	return l
}

// redial restarts an attempt to connect, because there is a new address to try. It leaves an open
// stream alone. The caller holds the mesh's mutex.
func (l *link) redial() {
	if l.out == nil {
		l.abandon(errRedial)
		rsm.Poke(l.retryNow)
	}
}

// calledBy records that the peer's process with the given nonce has just opened a stream to this
// node. If the link's own stream leads to a different process, that one is dead even if the
// connection still looks open, so the link redials. The caller holds the mesh's mutex.
func (l *link) calledBy(nonce uint64) {
	if l.out != nil && l.out.nonce != nonce {
		l.abandon(errRedial)
	}
	rsm.Poke(l.retryNow)
}

func (l *link) run(ctx context.Context) {
	const firstPause = time.Millisecond
	pause, reported := firstPause, ""
	for ctx.Err() == nil {
		began := time.Now()
		opened, err := l.stream(ctx)
		if ctx.Err() != nil || errors.Is(err, errRedial) {
			continue
		}
		l.mesh.mu.Lock()
		l.failure = err
		if c := l.mesh.peers[l.to]; c != nil {
			c.newcomer = false
		}
		l.mesh.mu.Unlock()
		l.mesh.linkChanged.Notify()
		l.queue.clear()
		l.mesh.Receiver.Unreachable(l.to, isGone(err))
		if err != nil && err.Error() != reported {
			reported = err.Error()
			l.mesh.Logger.Debug("no stream to a seat", "seat", l.to, "reason", reported)
		}

		if opened && time.Since(began) > pause {
			pause = firstPause
		}
		select {
		case <-time.After(pause):
		case <-l.retryNow:
		case <-ctx.Done():
		}
		// The first few attempts after a break are made even with nothing to send, because a
		// refused connection is how a follower learns early that its leader's process has ended.
		if pause = min(2*pause, l.mesh.ElectionTimeout/4); pause > 16*firstPause || isGone(err) {
			l.queue.wait(ctx)
		}
	}
}

// stream opens a stream, and sends the queued frames on it until it breaks.
func (l *link) stream(ctx context.Context) (opened bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	setStream := func(out *outbound) {
		l.mesh.mu.Lock()
		defer l.mesh.mu.Unlock()
		if l.out, l.abandon = out, cancel; out != nil {
			l.failure = nil
			l.mesh.linkChanged.Notify()
		}
	}
	setStream(nil)
	out, err := l.mesh.open(ctx, l.to, l.kind)
	if err != nil {
		return false, errors.Join(err, context.Cause(ctx))
	}
	setStream(out)
	defer setStream(nil)
	if l.kind == controlStream {
		l.mesh.prepareData(l.to)
	}
	return true, l.mesh.drive(ctx, out, func(ctx context.Context) (err error) {
		for err == nil && l.queue.wait(ctx) {
			if frames := l.queue.take(); len(frames) > 0 {
				err = out.send(&wire.Parcel{Frames: frames})
			}
		}
		return err
	})
}
