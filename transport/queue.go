package transport

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	// These limits on the send queue for one peer exceed what Raft keeps in flight to it, so the
	// queue overflows only when the peer has stopped reading.
	maxQueuedFrames = 4096
	maxQueuedBytes  = 64 << 20
	// A parcel is one gRPC message of frames. No more are added once it has reached parcelBytes.
	parcelBytes = 256 << 10
)

// sendQueue is the bounded queue of frames for one seat. It has many writers and one reader.
//
// Data is queued behind all other frames, and frames of the same priority keep their order. That
// matters only for a peer of protocol 1, which gets both on one stream.
type sendQueue struct {
	pushed chan struct{} // Has capacity one, and wakes the reader.

	mu     sync.Mutex // Protects the fields below.
	frames []queuedFrame
	urgent int // The number of frames that are ahead of the data.
	bytes  int
	woken  bool // See wake.
}

type queuedFrame struct {
	frame *wire.Frame
	size  int
}

// push adds a frame. It reports false if the queue is full.
func (q *sendQueue) push(frame *wire.Frame, kind streamKind) bool {
	size := proto.Size(frame)
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.frames) >= maxQueuedFrames || q.bytes+size > maxQueuedBytes {
		return false
	}
	at := len(q.frames)
	if kind == controlStream {
		at, q.urgent = q.urgent, q.urgent+1
	}
	q.frames = slices.Insert(q.frames, at, queuedFrame{frame, size})
	q.bytes += size
	rsm.Poke(q.pushed)
	return true
}

// take removes and returns the frames for one gRPC message. It stops once they total parcelBytes.
func (q *sendQueue) take() (frames []*wire.Frame) {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := 0
	for i := 0; i < len(q.frames) && size < parcelBytes; i++ {
		frames, size = append(frames, q.frames[i].frame), size+q.frames[i].size
	}
	q.frames = slices.Delete(q.frames, 0, len(frames))
	q.urgent, q.bytes, q.woken = max(0, q.urgent-len(frames)), q.bytes-size, false
	return frames
}

// wake makes wait return, until the queue is next taken from or cleared.
func (q *sendQueue) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.woken = true
	rsm.Poke(q.pushed)
}

// wait blocks until the queue has a frame or is woken. It reports false if ctx ends first.
func (q *sendQueue) wait(ctx context.Context) bool {
	for q.empty() {
		select {
		case <-q.pushed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (q *sendQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.frames) == 0 && !q.woken
}

func (q *sendQueue) clear() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.frames, q.urgent, q.bytes, q.woken = nil, 0, 0, false
}
