package transport

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/handshake"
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
		return stream.Send(handshake.Refusal(err))
	}
	from := rsm.Seat(hello.GetSeat())
	if err := stream.Send(&wire.Reply{Hello: m.hello(from)}); err != nil {
		return err
	}

	// A blocked Recv ends only when this handler returns. So another goroutine reads the stream,
	// and Close waits for that goroutine.
	m.mu.Lock()
	slot, read := &m.peer(from).inbound, m.readFrames
	if kind == snapshotStream {
		slot, read = &m.snapshot, m.readSnapshot
	}
	if *slot != nil {
		(*slot)(errReplaced)
	}
	*slot = cancel
	m.spawn(func() { cancel(read(ctx, from, stream)) })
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
			} else if err := stream.Send(&wire.Reply{}); err != nil {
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
	state := &chunkReader{next: func() ([]byte, error) {
		parcel, err := stream.Recv()
		return parcel.GetChunk(), err
	}}
	return cmp.Or(m.Receiver.ReceiveSnapshot(ctx, from, parcel.GetFrames()[0].GetRaft(), state), errFinished)
}
