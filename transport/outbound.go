package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// outbound is a stream to a peer that has passed the handshake.
type outbound struct {
	conn   *Conn
	stream grpc.BidiStreamingClient[wire.Parcel, wire.Reply]
	// close ends the stream, and its connection unless that is another stream's.
	close func()
	nonce uint64
	// parcels counts the parcels after the hello, including the one that is being sent.
	parcels atomic.Uint64
	// plaintext is the peer's latest report, or nil if it sends none.
	plaintext atomic.Pointer[wire.PlaintextReport]
}

func (out *outbound) send(parcel *wire.Parcel) error {
	out.parcels.Add(1)
	return out.stream.Send(parcel)
}

var errSilent = errors.New("nothing gets through the connection")

// open dials all of a seat's addresses at once, and returns the first stream whose handshake
// succeeds.
func (m *Mesh) open(ctx context.Context, to rsm.Seat, kind streamKind) (*outbound, error) {
	m.mu.Lock()
	addresses := cmp.Or(m.peers[to], &peerState{}).addresses()
	m.mu.Unlock()
	if len(addresses) == 0 {
		return nil, fmt.Errorf("no address is known for seat %d", to)
	}

	ctx, cancel := context.WithTimeoutCause(ctx, m.silenceTimeout(), errSilent)
	defer cancel()
	var attempts sync.WaitGroup
	var first atomic.Pointer[outbound]
	errs := make([]error, len(addresses))
	for i, address := range addresses {
		attempts.Go(func() {
			switch out, err := m.openAt(ctx, to, kind, address); {
			case err != nil:
				errs[i] = err
			case first.CompareAndSwap(nil, out):
				cancel()
			default:
				out.conn.Close()
			}
		})
	}
	attempts.Wait()
	if out := first.Load(); out != nil {
		return out, nil
	}
	return nil, errors.Join(errs...)
}

// openAt dials one address and makes the handshake. The stream outlives ctx.
func (m *Mesh) openAt(ctx context.Context, to rsm.Seat, kind streamKind, address string) (*outbound, error) {
	conn, err := m.connect(ctx, to, kind, address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, conn.Close)
	out := &outbound{conn: conn, close: conn.Close}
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
	switch kind {
	case dataStream:
		start = out.conn.peer.Data
	case snapshotStream:
		start = out.conn.peer.Snapshot
	case controlStream:
	}
	if out.stream, err = start(context.WithoutCancel(ctx)); err != nil {
		return out.conn.failure(ctx, err)
	}
	// If Send fails, Recv returns the reason.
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
	out.plaintext.Store(reply.GetPlaintext())
	return m.admit(ctx, reply.GetHello(), out.conn.address)
}

// drive runs write while it reads the stream's replies, and then closes the stream. It returns
// nil only if the other side ended the stream without an error. The context that write gets ends
// when the stream does.
func (m *Mesh) drive(ctx context.Context, out *outbound, write func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer out.close()
	// Nothing else interrupts a Send that is blocked on flow control.
	defer context.AfterFunc(ctx, out.close)()
	silence := time.AfterFunc(m.silenceTimeout(), func() { cancel(errSilent) })
	defer silence.Stop()

	var writer sync.WaitGroup
	writer.Go(func() {
		// A Send to an ended stream fails with io.EOF, and Recv has the reason.
		if err := write(ctx); err != nil && !errors.Is(err, io.EOF) {
			cancel(err)
		}
	})
	for ctx.Err() == nil {
		reply, err := out.stream.Recv()
		if report := reply.GetPlaintext(); report != nil {
			out.plaintext.Store(report)
		}
		switch {
		case errors.Is(err, io.EOF):
			cancel(errFinished)
		case err != nil:
			cancel(out.conn.failure(ctx, err))
		case reply.GetRefusal() != nil:
			cancel(m.refused(reply))
		case !reply.GetStarved() || reply.GetParcels() >= out.parcels.Load():
			silence.Reset(m.silenceTimeout())
		}
	}
	writer.Wait()
	if err := context.Cause(ctx); !errors.Is(err, errFinished) {
		return err
	}
	return nil
}
