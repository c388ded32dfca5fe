package transport

import (
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// The flow-control windows are fixed. To size them dynamically, gRPC answers data with a ping,
// which doubles the system calls of a write. requestWindow allows replication at 160 MiB a second
// over a round trip of 50 ms.
const (
	requestWindow = 8 << 20
	replyWindow   = 1 << 20
)

// Conn is one connection to one process. It never redials, so every successful call reaches the
// same process. The caller, not gRPC, decides when and where to retry.
//
// Conn is an [rsm.Conn]. A call that fails because the connection broke matches
// [rsm.ErrInterrupted].
type Conn struct {
	address string
	socket  net.Conn
	meter   *meteredConn // The socket below any TLS.
	grpc    *grpc.ClientConn
	peer    rpc.PeerClient
	calls   rpc.CallsClient
	shared  sharedStream

	commands, renewals, reads, queries, polls lane
}

// Connect dials a node. The context bounds only the dialling and the TLS handshake.
func (n Network) Connect(ctx context.Context, address string) (*Conn, error) {
	return n.connect(ctx, address, false)
}

// connect is Connect. With eager, a first call in plaintext does not wait to hear from the server.
func (n Network) connect(ctx context.Context, address string, eager bool) (*Conn, error) {
	socket, err := n.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	meter := &meteredConn{Conn: socket}
	if n.TLS == nil {
		socket = newPlainConn(meter, eager)
	} else if socket, err = n.secure(ctx, meter, address); n.MixedTLS && errors.Is(err, errNoTLS) {
		// No other failure falls back, so a bad certificate at either end is never downgraded.
		n.TLS = nil
		return n.connect(ctx, address, eager)
	} else if err != nil {
		return nil, err
	}
	var dialled atomic.Bool
	client, err := grpc.NewClient("passthrough:///quorate",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, net.ErrClosed
			}
			return socket, nil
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
	return &Conn{
		address: address, socket: socket, grpc: client, peer: rpc.NewPeerClient(client), calls: rpc.NewCallsClient(client), meter: meter,
		commands: newLane("writes", maxConnCommands), renewals: newLane("renewals", maxConnRenewals),
		reads: newLane("reads", maxConnReads), queries: newLane("queries", maxConnReads),
		polls: newLane("reads that wait for a position", maxConnPolls),
	}, nil
}

// Close ends the connection and every call on it.
func (c *Conn) Close() {
	// The socket is closed first, or gRPC would block sending GOAWAY to a peer that does not read.
	// Either may be closed already.
	_ = c.socket.Close()
	_ = c.grpc.Close()
	c.shared.close()
}

// failure translates a gRPC error into one that callers can match with errors.Is.
func (c *Conn) failure(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	// The server can notice the call's deadline before ctx's own timer fires.
	if pastDeadline(ctx) || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	plain, _ := c.socket.(*plainConn)
	switch s := status.Convert(err); {
	case s.Code() == codes.PermissionDenied:
		return rsm.Errorf(auth.ErrDenied, "%s", s.Message())
	case plain != nil && plain.wantsTLS.Load():
		return rsm.Errorf(errTLSMismatch, "connection to %s: it requires a certificate; set TLS (--certs)", c.address)
	case s.Code() == turnedAway:
		return rsm.Mark(rsm.Errorf(rsm.ErrInterrupted, "connection to %s: %s", c.address, s.Message()), rsm.ErrOverloaded)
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
func (c *Conn) Propose(ctx context.Context, command rsm.Command) (result []byte, err error) {
	lane := &c.commands
	if command.Repeatable {
		lane = &c.renewals
	}
	if err := lane.enter(ctx, command.Body); err != nil {
		return nil, rsm.NotApplied(err)
	}
	request := &wire.ProposeRequest{
		Repeatable: command.Repeatable,
		Command: &wire.Command{
			Service: uint32(command.Service), Body: command.Body, Client: command.Client,
			Key: []byte(command.Key), KeyTime: int64(command.KeyTime), Guard: command.Guard,
		},
	}
	if !command.Repeatable { // A renewal must not queue behind the other commands.
		defer func() { c.noteAnswer(result) }()
		if call := c.shared.enqueue(ctx, request, lane); call != nil {
			return c.shared.await(ctx, call)
		}
	}
	defer lane.leave(command.Body)
	return c.proposeAlone(ctx, request)
}

// proposeAlone sends a command in a call of its own.
func (c *Conn) proposeAlone(ctx context.Context, request *wire.ProposeRequest) ([]byte, error) {
	send := c.calls.Propose
	if request.GetCommand().GetGuard().GetFence() != nil {
		send = c.proposeFenced
	}
	a, err := send(ctx, request)
	if err != nil {
		if err = c.failure(ctx, err); errors.Is(err, auth.ErrDenied) {
			return nil, rsm.NotApplied(err)
		}
		return nil, rsm.OutcomeUnknown(err)
	}
	return a.GetResult(), rsm.DecodeError(a.GetError())
}

// Transfer asks for a leadership transfer.
func (c *Conn) Transfer(ctx context.Context, to rsm.Seat) error {
	a, err := c.calls.Transfer(ctx, &wire.TransferRequest{To: uint64(to)})
	_, err = c.answer(ctx, a, err)
	return err
}

// Watch opens a stream of a service's events.
func (c *Conn) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return c.read(ctx, c.calls.Watch, &wire.ReadRequest{Service: uint32(watch.Service), Body: watch.Body})
}

// Query sends a query, and joins the pieces of its answer.
func (c *Conn) Query(ctx context.Context, query rsm.Query) (result []byte, _ error) {
	lane := c.reads
	if query.AtLeast > 0 {
		lane = c.polls
	} else if query.Service == rsm.Machine {
		lane = c.queries
	}
	if err := lane.enter(ctx, query.Body); err != nil {
		return nil, err
	}
	defer lane.leave(query.Body)
	request := &wire.ReadRequest{Service: uint32(query.Service), Body: query.Body, Stale: query.Stale, AtLeast: query.AtLeast}
	for piece, err := range c.read(ctx, c.calls.Query, request) {
		if err != nil {
			return nil, err
		}
		if result == nil {
			result = piece
		} else if result = append(result, piece...); len(result) > maxMessageBytes {
			return nil, rsm.Errorf(rsm.ErrLimit, "%s: an answer is limited to %d bytes", c.address, maxMessageBytes)
		}
	}
	return result, nil
}

// readMethod is the gRPC method of a query or a watch.
type readMethod func(context.Context, *wire.ReadRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[wire.Answer], error)

// read sends a request, and yields the answers until the stream ends or one of them is an error.
func (c *Conn) read(ctx context.Context, method readMethod, request *wire.ReadRequest) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := method(ctx, request)
		if err != nil {
			yield(nil, c.failure(ctx, err))
			return
		}
		for a, err := stream.Recv(); !errors.Is(err, io.EOF); a, err = stream.Recv() {
			if result, err := c.answer(ctx, a, err); !yield(result, err) || err != nil {
				return
			}
		}
	}
}

// Backup asks for a backup, and returns a reader of its bytes. The call lasts until they have all
// been read, or ctx ends.
func (c *Conn) Backup(ctx context.Context) (io.Reader, error) {
	stream, err := c.calls.Backup(ctx, &wire.BackupRequest{})
	if err != nil {
		return nil, c.failure(ctx, err)
	}
	return &chunkReader{next: func() ([]byte, error) {
		a, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil, io.EOF
		}
		return c.answer(ctx, a, err)
	}}, nil
}

// Status asks the node for its status. Caller is the client's name, and may be empty.
func (c *Conn) Status(ctx context.Context, caller string) (*wire.NodeStatus, error) {
	s, err := c.calls.Status(ctx, &wire.StatusRequest{Caller: caller})
	return s, c.failure(ctx, err)
}

// Follow yields the node's beacons, and then the error that ended the stream. A beacon is a
// periodic message that says whether the node can serve clients, and where the other servers are.
// The stream also ends if the beacons show that nothing gets through to the node.
func (c *Conn) Follow(ctx context.Context, request *wire.FollowRequest) iter.Seq2[*wire.Beacon, error] {
	return func(yield func(*wire.Beacon, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.calls.Follow(ctx, request)
		for u := (uplink{}); err == nil; {
			var beacon *wire.Beacon
			if beacon, err = stream.Recv(); err != nil {
				break
			}
			if !yield(beacon, nil) {
				return
			}
			if err := c.checkUplink(ctx, &u, beacon); err != nil {
				yield(nil, err)
				return
			}
		}
		yield(nil, c.failure(ctx, err))
	}
}

// Join asks a member to admit the calling node to the cluster, and to give it a seat (a Raft node
// ID).
func (c *Conn) Join(ctx context.Context, request *wire.JoinRequest) (*wire.JoinResponse, error) {
	response, err := c.peer.Join(ctx, request)
	return response, c.failure(ctx, err)
}
