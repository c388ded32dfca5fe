package transport

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

type inbound = grpc.BidiStreamingServer[wire.Parcel, wire.Reply]

type streamKind int

const (
	frameStream streamKind = iota
	snapshotStream
)

var (
	errReplaced = errors.New("a newer stream has replaced this one")
	errFinished = errors.New("finished")
)

// accept serves a stream that opened with hello, until it ends.
func (m *Mesh) accept(stream inbound, kind streamKind, hello *wire.Hello) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(m.ctx, func() { cancel(rsm.ErrClosed) })()

	if err := m.admit(ctx, hello, ""); err != nil {
		return stream.Send(refusal(err))
	}
	from := rsm.Seat(hello.GetSeat())
	if err := stream.Send(&wire.Reply{Hello: m.hello(from)}); err != nil {
		return err
	}

	// Only the return of this handler interrupts a Recv, so reading is left
	// to a goroutine that the mesh waits for.
	m.mu.Lock()
	slot, read := &m.contact(from).inbound, m.readFrames
	if kind == snapshotStream {
		slot, read = &m.snapshot, m.readSnapshot
	}
	if *slot != nil {
		(*slot)(errReplaced)
	}
	*slot = cancel
	m.spawn(func() { cancel(read(ctx, from, stream)) })
	m.mu.Unlock()

	ticker := time.NewTicker(m.replyEvery())
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			// The seat may have been dropped while it was being admitted.
			if tombstone := m.Tombstone(from); tombstone != nil {
				cancel(droppedPeerError{tombstone})
			} else if err := stream.Send(&wire.Reply{}); err != nil {
				return err
			}
		case <-ctx.Done():
			if err := context.Cause(ctx); !errors.Is(err, errFinished) {
				return stream.Send(refusal(err))
			}
			return nil
		}
	}
}

func (m *Mesh) readFrames(ctx context.Context, from rsm.Seat, stream inbound) error {
	for ctx.Err() == nil {
		parcel, err := stream.Recv()
		if err != nil {
			return err
		}
		if err := m.Receiver.Receive(ctx, from, parcel.GetFrames()); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mesh) readSnapshot(ctx context.Context, from rsm.Seat, stream inbound) error {
	parcel, err := stream.Recv()
	if err != nil {
		return err
	}
	if len(parcel.GetFrames()) != 1 {
		return errors.New("a snapshot must start with its Raft message")
	}
	if err := m.Receiver.ReceiveSnapshot(ctx, from, parcel.GetFrames()[0].GetRaft(), &chunkReader{stream: stream}); err != nil {
		return err
	}
	return errFinished
}

// chunkReader is the bytes of a snapshot stream.
type chunkReader struct {
	stream inbound
	rest   []byte
}

var _ io.Reader = (*chunkReader)(nil)

func (r *chunkReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		parcel, err := r.stream.Recv()
		if err != nil {
			return 0, err
		}
		r.rest = parcel.GetChunk()
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
