package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/handshake"
	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
)

// Host is the node behind a [Server]. Its methods are called concurrently, and
// must return soon after their contexts end.
type Host interface {
	// The embedded Conn serves remote clients, so it must validate its input.
	rsm.Conn
	// Services returns the services, which say what permission each query and watch needs.
	Services() rsm.Services
	// Status must not block.
	Status() *wire.NodeStatus
	// Follow sends a client beacons, the node's periodic status messages, until ctx ends or send
	// fails.
	Follow(ctx context.Context, request *wire.FollowRequest, send func(*wire.Beacon) error) error
	// Backup writes a backup of the cluster's state.
	Backup(ctx context.Context, to io.Writer) error

	// Probe records who is asking, and describes this node. It must not block.
	Probe(asker *wire.Standing) *wire.Standing
	// Join answers another node's request for a seat.
	Join(ctx context.Context, request *wire.JoinRequest) *wire.JoinResponse
	// Mesh returns the node's streams to its peers, or nil while the node has no seat (Raft node
	// ID).
	Mesh() *Mesh
	// AwaitMesh is like Mesh, but first waits a little if that would return nil.
	AwaitMesh(ctx context.Context) *Mesh
}

// readBuffer is the size of the buffer that each connection keeps. gRPC's default of 32 KiB would
// be a third of the memory that an observer costs a server. Larger reads bypass the buffer.
const readBuffer = 4 << 10

// handshakeTimeout is how long a new connection has for its handshakes.
const handshakeTimeout = 20 * time.Second

// Server answers peers and clients on one listener.
type Server struct {
	listener net.Listener
	grpc     *grpc.Server
}

// NewServer returns a server that owns listener.
func NewServer(listener net.Listener, host Host, access Access) *Server {
	h := newHandlers(host, access, maxServerBytes)
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxSendMsgSize(maxMessageBytes),
		grpc.ReadBufferSize(readBuffer),
		grpc.ForceServerCodecV2(codec{}),
		grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(requestWindow),
		grpc.StaticConnWindowSize(requestWindow),
		grpc.MaxConcurrentStreams(maxCalls),
		grpc.UnaryInterceptor(h.interceptCall),
		grpc.StreamInterceptor(h.interceptStream),
		// Clients and peers detect a dead connection themselves. These timeouts only free the
		// resources of a caller that has vanished, or that makes no call.
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second, MaxConnectionIdle: time.Minute}),
	}
	if access.TLS != nil {
		options = append(options, grpc.Creds(serverTLS{TransportCredentials: credentials.NewTLS(nil), authorizer: h.access}))
	}
	server := grpc.NewServer(options...)
	rpc.RegisterPeerServer(server, h)
	rpc.RegisterCallsServer(server, h)
	return &Server{newClosingListener(listener, h.access), server}
}

// Serve accepts connections until Close, or until the listener fails.
func (s *Server) Serve() error {
	if err := s.grpc.Serve(s.listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("accept on %s: %w", s.listener.Addr(), err)
	}
	return nil
}

// Close frees the port, drops every connection and waits for the handlers.
func (s *Server) Close() { s.grpc.Stop() }

// handlers implements both gRPC services. The peers' methods are below, and the clients' are in
// calls.go.
type handlers struct {
	rpc.UnimplementedPeerServer
	rpc.UnimplementedCallsServer
	host     Host
	access   authorizer
	commands *semaphore.Weighted // Bytes of commands in flight, from all connections.
	renewals *semaphore.Weighted // The same, for renewals that found no room in commands.
}

func newHandlers(host Host, access Access, commandBytes int64) handlers {
	access.Logger = cmp.Or(access.Logger, slog.New(slog.DiscardHandler))
	return handlers{
		host: host, access: authorizer{access, &refusalLog{log: access.Logger}},
		commands: semaphore.NewWeighted(commandBytes), renewals: semaphore.NewWeighted(maxRenewalBytes),
	}
}

// intercept runs a handler if the caller may use its method. It turns a panic into an error, so
// that no request can end the process.
func (h handlers) intercept(ctx context.Context, method string, handle func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the server panicked: %v", p)
		}
	}()
	if err := h.access.checkMethod(ctx, method); err != nil {
		return err
	}
	if err := connOf(ctx).admit(method); err != nil {
		return err
	}
	// The handlers of the other methods record the caller, once its first message has named it.
	if !isPeerMethod(method) && method != rpc.Calls_Follow_FullMethodName {
		h.access.Plaintext.note(ctx, mixedtls.Client, "")
	}
	return handle()
}

func (h handlers) interceptCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	err = h.intercept(ctx, info.FullMethod, func() error {
		reply, err = handle(ctx, request)
		return err
	})
	if a, ok := reply.(*wire.Answer); ok && err == nil && proto.Size(a) > smallAnswer {
		// Only a command's answer can be so large.
		results := &connOf(ctx).results
		if results.account.Overdrawn() {
			return h.noted(ctx, nil, errResultDropped), nil
		}
		reply, _ = results.encode(a)
	}
	return reply, err
}

func (h handlers) interceptStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return h.intercept(stream.Context(), info.FullMethod, func() error { return handle(server, stream) })
}

func (h handlers) Stream(stream inbound) error   { return h.accept(stream, controlStream) }
func (h handlers) Data(stream inbound) error     { return h.accept(stream, dataStream) }
func (h handlers) Snapshot(stream inbound) error { return h.accept(stream, snapshotStream) }

func (h handlers) accept(stream inbound, kind streamKind) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	h.access.Plaintext.note(stream.Context(), mixedtls.Server, first.GetHello().GetAddress())
	mesh := h.host.Mesh()
	if mesh == nil && first.GetHello().GetToNewcomer() {
		mesh = h.host.AwaitMesh(stream.Context())
	}
	if hello := first.GetHello(); mesh == nil || !mesh.Self.GetCluster().Same(hello.GetCluster()) {
		// The stream will be refused. The node is still told of the caller, which may be a member
		// of a cluster or epoch that it is looking for.
		h.host.Probe(&wire.Standing{Claim: &wire.Claim{Address: hello.GetAddress()}, Cluster: hello.GetCluster(), Seat: hello.GetSeat()})
	}
	if mesh == nil {
		return stream.Send(handshake.Refusal(handshake.ErrWrongSeat))
	}
	return mesh.accept(stream, kind, first.GetHello())
}

func (h handlers) Probe(ctx context.Context, asker *wire.Standing) (*wire.Standing, error) {
	h.access.Plaintext.note(ctx, mixedtls.Server, asker.GetClaim().GetName())
	return h.host.Probe(asker), nil
}

func (h handlers) Join(ctx context.Context, request *wire.JoinRequest) (*wire.JoinResponse, error) {
	h.access.Plaintext.note(ctx, mixedtls.Server, request.GetClaim().GetName())
	return h.host.Join(ctx, request), nil
}
