package transport

import (
	"context"
	"io"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// SendSnapshot streams a Raft message and the state that goes with it, and returns once the
// receiving node has verified and stored the snapshot. No heartbeat waits behind it.
func (m *Mesh) SendSnapshot(ctx context.Context, to rsm.Seat, message []byte, state io.WriterTo) error {
	out, err := m.openSnapshot(ctx, to)
	if err != nil {
		return err
	}
	return m.drive(ctx, out, func(context.Context) error {
		first := &wire.Frame{Kind: &wire.Frame_Raft{Raft: message}}
		if err := out.send(&wire.Parcel{Frames: []*wire.Frame{first}}); err != nil {
			return err
		}
		send := func(chunk []byte) error { return out.send(&wire.Parcel{Chunk: chunk}) }
		if _, err := state.WriteTo(chunkWriter(send)); err != nil {
			return err
		}
		return out.stream.CloseSend()
	})
}

// openSnapshot opens a stream for a snapshot, on the connection for data if there is one. Raft sends
// no entries meanwhile, and the process at the other end has passed a handshake on that connection,
// so the snapshot need not wait for the answer to its own.
func (m *Mesh) openSnapshot(ctx context.Context, to rsm.Seat) (*outbound, error) {
	data := m.awaitData(ctx, to)
	if data == nil {
		return m.open(ctx, to, snapshotStream)
	}
	streamCtx, end := context.WithCancel(ctx)
	stream, err := data.conn.peer.Snapshot(streamCtx)
	if err != nil {
		end()
		return nil, data.conn.failure(ctx, err)
	}
	_ = stream.Send(&wire.Parcel{Hello: m.hello(to)}) // If Send fails, Recv returns the reason.
	return &outbound{conn: data.conn, stream: stream, close: end}, nil
}

// awaitData returns the stream for data to a seat, after waiting for it if it is being opened. It
// returns nil if the last attempt has failed, or the seat has no such stream.
func (m *Mesh) awaitData(ctx context.Context, to rsm.Seat) *outbound {
	ctx, cancel := context.WithTimeout(ctx, m.silenceTimeout())
	defer cancel()
	for {
		changed := m.linkChanged.Changed()
		m.mu.Lock()
		c := m.peers[to]
		if c == nil || c.oneStream {
			m.mu.Unlock()
			return nil
		}
		l := m.link(to, dataStream)
		out, failed := l.out, l.failure != nil
		m.mu.Unlock()
		if out != nil || failed {
			return out
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
