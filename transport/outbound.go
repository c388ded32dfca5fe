package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// outbound is a stream to an admitted process, on a connection of its own.
type outbound struct {
	conn   *Conn
	stream grpc.BidiStreamingClient[wire.Parcel, wire.Reply]
	nonce  uint64
}

var errSilent = errors.New("the connection has gone silent")

// open reaches a seat at whichever of its addresses first answers for it.
func (m *Mesh) open(ctx context.Context, to rsm.Seat, kind streamKind) (*outbound, error) {
	var addresses []string
	m.mu.Lock()
	if c := m.contacts[to]; c != nil {
		addresses = c.addresses()
	}
	m.mu.Unlock()
	if len(addresses) == 0 {
		return nil, fmt.Errorf("no address is known for seat %d", to)
	}

	ctx, cancel := context.WithTimeoutCause(ctx, m.giveUpAfter(), errSilent)
	defer cancel()
	type attempt struct {
		out *outbound
		err error
	}
	attempts := make(chan attempt)
	for _, address := range addresses {
		go func() {
			out, err := m.openAt(ctx, to, kind, address)
			attempts <- attempt{out, err}
		}()
	}
	var (
		winner *outbound
		errs   []error
	)
	for range addresses {
		switch a := <-attempts; {
		case a.err != nil:
			errs = append(errs, a.err)
		case winner == nil:
			winner = a.out
			cancel()
		default:
			a.out.conn.Close()
		}
	}
	if winner == nil {
		return nil, errors.Join(errs...)
	}
	return winner, nil
}

// openAt dials and shakes hands. The stream outlives ctx.
func (m *Mesh) openAt(ctx context.Context, to rsm.Seat, kind streamKind, address string) (*outbound, error) {
	conn, err := m.Network.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, conn.Close)
	out := &outbound{conn: conn}
	err = m.shakeHands(ctx, out, to, kind)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return out, nil
}

func (m *Mesh) shakeHands(ctx context.Context, out *outbound, to rsm.Seat, kind streamKind) (err error) {
	start := out.conn.peer.Stream
	if kind == snapshotStream {
		start = out.conn.peer.Snapshot
	}
	if out.stream, err = start(context.WithoutCancel(ctx)); err != nil {
		return out.conn.failure(ctx, err)
	}
	// If this fails, Recv says why.
	_ = out.stream.Send(&wire.Parcel{Hello: m.hello(to)})
	reply, err := out.stream.Recv()
	switch {
	case err != nil:
		return out.conn.failure(ctx, err)
	case reply.GetRefusal() != nil:
		return m.refused(reply)
	case reply.GetHello().GetSeat() != uint64(to):
		return fmt.Errorf("%s answered for seat %d, not seat %d", out.conn.address, reply.GetHello().GetSeat(), to)
	}
	out.nonce = reply.GetHello().GetNonce()
	return m.admit(ctx, reply.GetHello(), out.conn.address)
}

// drive runs write on the stream while it listens to the replies, and closes
// the connection. It returns nil only if the other side ended the stream in
// good order. The context that write gets ends when the stream does.
func (m *Mesh) drive(ctx context.Context, out *outbound, write func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer out.conn.Close()
	// Closing the connection is what frees a Send that is stuck on flow control.
	defer context.AfterFunc(ctx, out.conn.Close)()
	silence := time.AfterFunc(m.giveUpAfter(), func() { cancel(errSilent) })
	defer silence.Stop()

	written := make(chan struct{})
	go func() {
		defer close(written)
		// A Send to an ended stream fails with io.EOF, and Recv has the reason.
		if err := write(ctx); err != nil && !errors.Is(err, io.EOF) {
			cancel(err)
		}
	}()
	for ctx.Err() == nil {
		switch reply, err := out.stream.Recv(); {
		case errors.Is(err, io.EOF):
			cancel(errFinished)
		case err != nil:
			cancel(out.conn.failure(ctx, err))
		case reply.GetRefusal() != nil:
			cancel(m.refused(reply))
		default:
			silence.Reset(m.giveUpAfter())
		}
	}
	<-written
	if err := context.Cause(ctx); !errors.Is(err, errFinished) {
		return err
	}
	return nil
}

// SendSnapshot streams a Raft message and the state that goes with it, and
// returns once the seat has staged them. It uses a connection of its own, so
// that no heartbeat waits behind it.
func (m *Mesh) SendSnapshot(ctx context.Context, to rsm.Seat, message []byte, state io.WriterTo) error {
	out, err := m.open(ctx, to, snapshotStream)
	if err != nil {
		return err
	}
	return m.drive(ctx, out, func(context.Context) error {
		first := &wire.Frame{Kind: &wire.Frame_Raft{Raft: message}}
		if err := out.stream.Send(&wire.Parcel{Frames: []*wire.Frame{first}}); err != nil {
			return err
		}
		if _, err := state.WriteTo(chunkWriter{out}); err != nil {
			return err
		}
		return out.stream.CloseSend()
	})
}

// chunkWriter sends what it is given as the chunks of a snapshot stream.
type chunkWriter struct{ out *outbound }

func (w chunkWriter) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); sent += parcelBytes {
		// Send has encoded the chunk by the time it returns.
		if err := w.out.stream.Send(&wire.Parcel{Chunk: p[sent:min(len(p), sent+parcelBytes)]}); err != nil {
			return sent, err
		}
	}
	return len(p), nil
}
