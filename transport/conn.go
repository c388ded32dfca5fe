package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// maxMessageBytes bounds one gRPC message. It leaves room for a full parcel
// followed by an entry that holds the largest command.
const maxMessageBytes = 4 * rsm.MaxCommandBytes

// Flow-control windows are fixed. To grow them by itself gRPC answers data with a
// ping, which doubles the system calls of a write. The larger one lets the log
// flow at 160 MiB a second over a round trip of 50 ms.
const (
	requestWindow = 8 << 20
	replyWindow   = 1 << 20
)

// Conn is one connection to one process. It never dials again, so whatever was
// learnt of the process holds for as long as calls succeed, and the caller,
// not gRPC, decides when and where to retry.
//
// Conn is an [rsm.Conn]. A call that fails because the connection broke
// matches [rsm.ErrInterrupted].
type Conn struct {
	address string
	socket  net.Conn
	grpc    *grpc.ClientConn
	peer    rpc.PeerClient
	calls   rpc.CallsClient
	room    *semaphore.Weighted // For commands under way.
}

// Connect dials a node. The context bounds only the dialling and the TLS handshake.
func (n Network) Connect(ctx context.Context, address string) (*Conn, error) {
	socket, err := n.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	if n.TLS == nil {
		socket = &plainConn{Conn: socket}
	} else if socket, err = n.secure(ctx, socket, address); err != nil {
		return nil, err
	}
	unused := make(chan net.Conn, 1)
	unused <- socket
	client, err := grpc.NewClient("passthrough:///quorate",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case socket := <-unused:
				return socket, nil
			default:
				return nil, net.ErrClosed
			}
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // Any TLS is in the socket already.
		grpc.WithDisableServiceConfig(),
		grpc.WithDisableRetry(),
		grpc.WithIdleTimeout(0),
		grpc.WithReadBufferSize(readBuffer),
		grpc.WithStaticStreamWindowSize(replyWindow),
		grpc.WithStaticConnWindowSize(requestWindow),
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes),
		),
	)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &Conn{address, socket, client, rpc.NewPeerClient(client), rpc.NewCallsClient(client), semaphore.NewWeighted(connectionLoad)}, nil
}

// Address returns the address that was dialled.
func (c *Conn) Address() string { return c.address }

// Close ends the connection and every call on it.
func (c *Conn) Close() {
	// The socket goes first, or gRPC would wait to say goodbye to a peer
	// that does not read. Either may be closed already.
	_ = c.socket.Close()
	_ = c.grpc.Close()
}

// failure turns a gRPC error into one of ours.
func (c *Conn) failure(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		// The server's copy of the deadline can fire before ours does.
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	plain, _ := c.socket.(*plainConn)
	switch s := status.Convert(err); {
	case s.Code() == codes.PermissionDenied:
		return rsm.Errorf(auth.ErrDenied, "%s", s.Message())
	case plain != nil && plain.wantsTLS.Load():
		return rsm.Errorf(errMismatch, "connection to %s: it requires a certificate; set TLS (--certs)", c.address)
	case s.Code() == codes.ResourceExhausted:
		return rsm.Errorf(rsm.ErrLimit, "%s: a message is limited to %d bytes: %s", c.address, maxMessageBytes, s.Message())
	case errors.Is(err, io.EOF):
		return rsm.Errorf(rsm.ErrInterrupted, "%s closed the connection", c.address)
	default:
		return rsm.Errorf(rsm.ErrInterrupted, "connection to %s: %s", c.address, s.Message())
	}
}

func (c *Conn) answer(ctx context.Context, a *wire.Answer, err error) ([]byte, error) {
	if err != nil {
		return nil, c.failure(ctx, err)
	}
	return a.GetResult(), rsm.DecodeError(a.GetError())
}

// Propose sends a command once.
func (c *Conn) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	load := connectionWeight(command.Body)
	if err := awaitRoom(ctx, c.room, load); err != nil {
		return nil, err
	}
	defer c.room.Release(load)
	a, err := c.calls.Propose(ctx, &wire.ProposeRequest{
		Repeatable: command.Repeatable,
		Command: &wire.Command{
			Service: uint32(command.Service), Body: command.Body, Client: command.Client,
			Key: []byte(command.Key), KeyTime: int64(command.KeyTime), Guard: command.Guard,
		},
	})
	if err != nil {
		if err = c.failure(ctx, err); errors.Is(err, auth.ErrDenied) {
			return nil, rsm.NotApplied(err)
		}
		return nil, rsm.OutcomeUnknown(err)
	}
	return a.GetResult(), rsm.DecodeError(a.GetError())
}

// Transfer asks for a change of leader.
func (c *Conn) Transfer(ctx context.Context, to rsm.Seat) error {
	a, err := c.calls.Transfer(ctx, &wire.TransferRequest{To: uint64(to)})
	_, err = c.answer(ctx, a, err)
	return err
}

// Watch opens a stream.
func (c *Conn) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.calls.Watch(ctx, &wire.ReadRequest{Service: uint32(watch.Service), Body: watch.Body})
		if err != nil {
			yield(nil, c.failure(ctx, err))
			return
		}
		for {
			a, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return
			}
			if event, err := c.answer(ctx, a, err); !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// Status asks the node what it is doing.
func (c *Conn) Status(ctx context.Context) (*wire.NodeStatus, error) {
	s, err := c.calls.Status(ctx, &wire.StatusRequest{})
	return s, c.failure(ctx, err)
}

// Follow yields the node's beacons, and lastly the error that ended them.
func (c *Conn) Follow(ctx context.Context, request *wire.FollowRequest) iter.Seq2[*wire.Beacon, error] {
	return func(yield func(*wire.Beacon, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.calls.Follow(ctx, request)
		for err == nil {
			var beacon *wire.Beacon
			if beacon, err = stream.Recv(); err == nil && !yield(beacon, nil) {
				return
			}
		}
		yield(nil, c.failure(ctx, err))
	}
}

// Join asks a member to judge a claim.
func (c *Conn) Join(ctx context.Context, request *wire.JoinRequest) (*wire.JoinResponse, error) {
	response, err := c.peer.Join(ctx, request)
	return response, c.failure(ctx, err)
}

// Probe asks whoever is at address who they are, on a new connection, so that
// an answer proves a process that is alive now. It tells them self, if given.
func (n Network) Probe(ctx context.Context, address string, self *wire.Standing) (*wire.Standing, error) {
	conn, err := n.Connect(ctx, address)
	if err == nil {
		defer conn.Close()
		var answer *wire.Standing
		if answer, err = conn.peer.Probe(ctx, self); err == nil {
			return answer, nil
		}
		err = conn.failure(ctx, err)
	}
	// These words are shown as what a node waits for, so they leave out what
	// differs from one try to the next, such as a local port.
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s does not answer", address)
	case isRefused(err):
		return nil, fmt.Errorf("nothing listens at %s", address)
	case errors.Is(err, rsm.ErrInterrupted):
		return nil, fmt.Errorf("%s does not answer as a quorate node would", address)
	}
	return nil, err
}
