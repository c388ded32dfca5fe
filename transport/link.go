package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	// A queue holds more than Raft keeps in flight to one seat, so it
	// overflows only when the seat has stopped reading.
	maxQueuedFrames = 4096
	maxQueuedBytes  = 64 << 20
	// parcelBytes is the size at which a parcel is closed.
	parcelBytes = 256 << 10
)

var errRedial = errors.New("the seat has been heard of elsewhere")

// link sends one seat its frames. Its goroutine dials whenever there is
// something to send and no stream; what it cannot deliver it drops.
type link struct {
	mesh *Mesh
	to   rsm.Seat
	ctx  context.Context //nolint:containedctx // The life of the link.
	stop context.CancelFunc

	queued chan struct{} // Holds a token while the queue may have frames.
	hurry  chan struct{} // Holds a token if the next pause should be skipped.

	mu      sync.Mutex // Guards what follows.
	queue   []queuedFrame
	ahead   int // How many frames at the front of the queue are not forwarding.
	bytes   int
	nonce   uint64                  // Of the process at the other end; zero with no stream.
	abandon context.CancelCauseFunc // Ends the present attempt or stream.
}

type queuedFrame struct {
	frame *wire.Frame
	size  int
}

func newLink(m *Mesh, to rsm.Seat) *link {
	l := &link{mesh: m, to: to, queued: make(chan struct{}, 1), hurry: make(chan struct{}, 1), abandon: func(error) {}}
	l.ctx, l.stop = context.WithCancel(m.ctx)
	return l
}

func (l *link) push(frame *wire.Frame) bool {
	size := proto.Size(frame)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) >= maxQueuedFrames || l.bytes+size > maxQueuedBytes {
		return false
	}
	// Forwarded commands can be large. They keep their order, and let the rest go
	// first, or on a slow link the leader would stop hearing from this seat.
	at := len(l.queue)
	if frame.GetForward() == nil && frame.GetInquiry() == nil {
		at, l.ahead = l.ahead, l.ahead+1
	}
	l.queue = slices.Insert(l.queue, at, queuedFrame{frame, size})
	l.bytes += size
	rsm.Poke(l.queued)
	return true
}

// take removes a parcel's worth of frames from the queue.
func (l *link) take() []*wire.Frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	var frames []*wire.Frame
	size := 0
	for _, q := range l.queue {
		if size >= parcelBytes {
			break
		}
		frames, size = append(frames, q.frame), size+q.size
	}
	l.queue = slices.Delete(l.queue, 0, len(frames))
	l.ahead, l.bytes = max(0, l.ahead-len(frames)), l.bytes-size
	return frames
}

// redial abandons an attempt to connect, since there is a new address to try.
func (l *link) redial() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.nonce == 0 {
		l.abandon(errRedial)
		rsm.Poke(l.hurry)
	}
}

// heardFrom notes that a process on the seat has just called. A stream to an
// earlier process is dead, whether or not its connection has been closed.
func (l *link) heardFrom(nonce uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.nonce != 0 && l.nonce != nonce {
		l.abandon(errRedial)
	}
	rsm.Poke(l.hurry)
}

func (l *link) run() {
	const firstPause = time.Millisecond
	pause, reported := firstPause, ""
	for l.ctx.Err() == nil {
		began := time.Now()
		opened, err := l.session()
		if l.ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRedial) {
			continue
		}
		l.mu.Lock()
		l.queue, l.ahead, l.bytes = nil, 0, 0
		l.mu.Unlock()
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
		case <-l.hurry:
		case <-l.ctx.Done():
		}
		// The first few tries after a break are made with nothing to send:
		// a refused one is how a follower learns that its leader is gone.
		if pause = min(2*pause, l.mesh.ElectionTimeout/4); pause > 16*firstPause || isGone(err) {
			l.awaitFrame()
		}
	}
}

func (l *link) awaitFrame() {
	for l.ctx.Err() == nil {
		l.mu.Lock()
		waiting := len(l.queue)
		l.mu.Unlock()
		if waiting > 0 {
			return
		}
		select {
		case <-l.queued:
		case <-l.ctx.Done():
		}
	}
}

// session opens a stream and feeds it until it breaks.
func (l *link) session() (opened bool, err error) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	defer cancel(nil)
	l.mu.Lock()
	l.abandon = cancel
	l.mu.Unlock()

	out, err := l.mesh.open(ctx, l.to, frameStream)
	if err != nil {
		return false, errors.Join(err, context.Cause(ctx))
	}
	l.setNonce(out.nonce)
	defer l.setNonce(0)
	return true, l.mesh.drive(ctx, out, func(ctx context.Context) error {
		for {
			if frames := l.take(); len(frames) > 0 {
				if err := out.stream.Send(&wire.Parcel{Frames: frames}); err != nil {
					return err
				}
				continue
			}
			select {
			case <-l.queued:
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (l *link) setNonce(nonce uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nonce = nonce
}
