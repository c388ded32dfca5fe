package transport

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/handshake"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

type inbound = grpc.BidiStreamingServer[wire.Parcel, wire.Reply]

type streamKind int

const (
	controlStream streamKind = iota
	dataStream
	snapshotStream

	// frameStreams is the number of kinds that carry frames.
	frameStreams = snapshotStream
)

// incoming reads the parcels of a stream, and keeps count for the sender.
type incoming struct {
	stream  inbound
	waiting atomic.Bool
	parcels atomic.Uint64
	// bytes is the connection's count at the last keepalive.
	bytes uint64
}

func (in *incoming) next() (*wire.Parcel, error) {
	parcel := &wire.Parcel{}
	return parcel, receive(in, parcel)
}

// receive reads the next parcel of a stream.
func receive[P *wire.Parcel | *chunkParcel](in *incoming, into P) error {
	in.waiting.Store(true)
	defer in.waiting.Store(false)
	defer in.parcels.Add(1)
	return in.stream.RecvMsg(into)
}

// keepalive returns the next keepalive. It says whether the reader has been waiting in vain, which is
// a fault only if the sender knows of a parcel that is missing.
func (in *incoming) keepalive() *wire.Reply {
	last := in.bytes
	if in.bytes = connOf(in.stream.Context()).received.Load(); in.bytes != last || !in.waiting.Load() {
		return &wire.Reply{}
	}
	return &wire.Reply{Starved: true, Parcels: in.parcels.Load()}
}

var (
	errReplaced  = errors.New("a newer stream has replaced this one")
	errSeatTaken = errors.New("another process has taken the seat")
	errFinished  = errors.New("finished")
)

// accept serves a stream that opened with hello, until it ends.
func (m *Mesh) accept(stream inbound, kind streamKind, hello *wire.Hello) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(m.ctx, func() { cancel(rsm.ErrClosed) })()

	if err := m.admit(ctx, hello, ""); err != nil {
		return stream.Send(handshake.Refusal(err))
	}
	from := rsm.Seat(hello.GetSeat())
	if err := stream.Send(m.withPlaintext(kind, &wire.Reply{Hello: m.hello(from)})); err != nil {
		return err
	}

	// A blocked Recv ends only when this handler returns. So another goroutine reads the stream,
	// and Close waits for that goroutine.
	m.mu.Lock()
	if m.peer(from).nonce != hello.GetNonce() {
		// Another process was admitted on the seat while the reply was being sent. If that was an
		// earlier one, whose handshake came late, only a new handshake corrects the seat's address.
		m.mu.Unlock()
		return stream.Send(handshake.Refusal(errSeatTaken))
	}
	in, slot, read := &incoming{stream: stream}, &m.snapshot, m.readSnapshot
	if kind != snapshotStream {
		slot, read = &m.peer(from).inbound[kind], m.readFrames
	}
	if *slot != nil {
		(*slot)(errReplaced)
	}
	*slot = cancel
	m.spawn(func() { cancel(read(ctx, from, in)) })
	m.mu.Unlock()

	ticker := time.NewTicker(m.keepaliveInterval())
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			// Check again whether the sender was removed. SetRoster ends the streams of removed
			// seats, but misses one whose handshake was still in progress.
			if tombstone := m.Tombstone(from); tombstone != nil {
				cancel(handshake.RemovedError{Tombstone: tombstone})
			} else if err := stream.Send(m.withPlaintext(kind, in.keepalive())); err != nil {
				return err
			}
		case <-ctx.Done():
			if err := context.Cause(ctx); !errors.Is(err, errFinished) {
				return stream.Send(handshake.Refusal(err))
			}
			return nil
		}
	}
}

func (m *Mesh) readFrames(ctx context.Context, from rsm.Seat, in *incoming) error {
	for ctx.Err() == nil {
		parcel, err := in.next()
		if err != nil {
			return err
		}
		if err := m.Receiver.Receive(ctx, from, parcel.GetFrames()); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mesh) readSnapshot(ctx context.Context, from rsm.Seat, in *incoming) error {
	parcel, err := in.next()
	if err != nil {
		return err
	}
	if len(parcel.GetFrames()) != 1 {
		return errors.New("a snapshot must start with its Raft message")
	}
	var last chunkParcel
	state := &chunkReader{next: func() ([]byte, error) {
		if err := receive(in, &last); err != nil {
			return nil, err
		}
		return last.chunk, nil
	}}
	return cmp.Or(m.Receiver.ReceiveSnapshot(ctx, from, parcel.GetFrames()[0].GetRaft(), state), errFinished)
}
