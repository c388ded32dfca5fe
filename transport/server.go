package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
)

// Host is the node behind a [Server]. Its methods are called concurrently, and
// must return soon after their contexts end.
type Host interface {
	// The calls of remote clients, whose input is not to be trusted.
	rsm.Conn
	// Services returns the services, which say what permission each query and watch needs.
	Services() rsm.Services
	// Status must not block.
	Status() *wire.NodeStatus
	// Follow sends beacons until ctx ends or send fails.
	Follow(ctx context.Context, request *wire.FollowRequest, send func(*wire.Beacon) error) error
	// Backup writes a backup of the cluster's state.
	Backup(ctx context.Context, to io.Writer) error

	// Probe takes note of who asks and answers at once.
	Probe(asker *wire.Standing) *wire.Standing
	// Join judges a claim.
	Join(ctx context.Context, request *wire.JoinRequest) *wire.JoinResponse
	// Mesh returns nil while the node has no seat.
	Mesh() *Mesh
}

const (
	maxWatches = 1000
	// maxCalls bounds all that one connection has under way, watches included.
	// Further calls wait at the caller.
	maxCalls = 4 * maxWatches
	// readBuffer is held for as long as a connection lasts, and at gRPC's 32 KiB
	// would be a third of what an observer costs. Larger reads bypass it.
	readBuffer = 4 << 10
)

// Server answers peers and clients on one listener.
type Server struct {
	listener *trackingListener
	grpc     *grpc.Server
}

// NewServer returns a server that owns listener.
func NewServer(listener net.Listener, host Host, access Access) *Server {
	g := guard{access, host.Services(), &refusalLog{log: access.Logger}}
	server := grpc.NewServer(append(g.options(),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxSendMsgSize(maxMessageBytes),
		grpc.ReadBufferSize(readBuffer),
		grpc.ForceServerCodecV2(codec{}),
		grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(requestWindow),
		grpc.StaticConnWindowSize(requestWindow),
		grpc.MaxConcurrentStreams(maxCalls),
		grpc.UnaryInterceptor(containCall),
		grpc.StreamInterceptor(containStream),
		// The other end of every lasting stream watches for silence itself.
		// These only free what a vanished one left behind.
		grpc.ConnectionTimeout(20*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
	)...)
	rpc.RegisterPeerServer(server, peerServer{host: host})
	rpc.RegisterCallsServer(server, callsServer{host: host, guard: g, room: semaphore.NewWeighted(serverLoad)})
	return &Server{&trackingListener{Listener: listener, open: map[*trackedConn]struct{}{}}, server}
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

// containCall and containStream keep a handler's panic from ending the process.
func containCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (_ any, err error) {
	defer contain(&err)
	return handle(ctx, request)
}

func containStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
	defer contain(&err)
	return handle(server, stream)
}

func contain(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("the server panicked: %v", p)
	}
}

type peerServer struct {
	rpc.UnimplementedPeerServer
	host Host
}

func (s peerServer) Stream(stream rpc.Peer_StreamServer) error {
	return s.accept(stream, frameStream)
}

func (s peerServer) Snapshot(stream rpc.Peer_SnapshotServer) error {
	return s.accept(stream, snapshotStream)
}

func (s peerServer) accept(stream inbound, kind streamKind) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	mesh := s.host.Mesh()
	if hello := first.GetHello(); mesh == nil || !mesh.Self.GetCluster().Same(hello.GetCluster()) {
		// The stream will be refused, but the node should know who is looking for it.
		s.host.Probe(&wire.Standing{Claim: &wire.Claim{Address: hello.GetAddress()}, Cluster: hello.GetCluster(), Seat: hello.GetSeat()})
	}
	if mesh == nil {
		return stream.Send(refusal(errVacated))
	}
	return mesh.accept(stream, kind, first.GetHello())
}

func (s peerServer) Probe(_ context.Context, asker *wire.Standing) (*wire.Standing, error) {
	return s.host.Probe(asker), nil
}

func (s peerServer) Join(ctx context.Context, request *wire.JoinRequest) (*wire.JoinResponse, error) {
	return s.host.Join(ctx, request), nil
}

type callsServer struct {
	rpc.UnimplementedCallsServer
	host  Host
	guard guard
	room  *semaphore.Weighted // For commands under way.
}

// grpcError is an error made by package status.
type grpcError interface {
	error
	GRPCStatus() *status.Status
}

func answer(result []byte, err error) *wire.Answer {
	return &wire.Answer{Result: result, Error: rsm.EncodeError(err)}
}

// maxClientBytes bounds what a client may say of itself in every command.
const maxClientBytes = 128

// clientName says who calls, and from where. Only with no certificate is the
// caller's own word taken.
func clientName(ctx context.Context, claimed string) string {
	clip := func(name string) string { return strings.ToValidUTF8(name[:min(len(name), maxClientBytes)], "") }
	name := cmp.Or(clip(claimed), "client")
	if caller := callerOf(ctx); caller.Certificate != nil {
		caller.Name = clip(caller.Name)
		name = caller.String()
	}
	if p, ok := peer.FromContext(ctx); ok {
		if host, _, err := net.SplitHostPort(p.Addr.String()); err == nil {
			return name + " at " + host
		}
	}
	return name
}

func (s callsServer) Propose(ctx context.Context, request *wire.ProposeRequest) (*wire.Answer, error) {
	c := request.GetCommand()
	if !s.room.TryAcquire(weight(c.GetBody())) {
		return answer(nil, errServerOverloaded), nil
	}
	defer s.room.Release(weight(c.GetBody()))
	command := rsm.Command{
		Service: rsm.ServiceOf(c.GetService()), Body: c.GetBody(), Repeatable: request.GetRepeatable(),
		Key: string(c.GetKey()), KeyTime: rsm.Time(c.GetKeyTime()), Client: clientName(ctx, c.GetClient()),
	}
	if err := s.guard.prepare(ctx, &command, c.GetGuard().GetObserver()); err != nil {
		return answer(nil, rsm.NotApplied(err)), nil
	}
	result, err := s.host.Propose(ctx, command)
	if denial, ok := errors.AsType[grpcError](err); ok && denial.GRPCStatus().Code() == codes.PermissionDenied {
		return nil, denial
	}
	return answer(result, err), nil
}

func (s callsServer) Watch(r *wire.ReadRequest, stream rpc.Calls_WatchServer) error {
	watches := &streamsOn(stream.Context()).watches
	defer watches.Add(-1)
	if watches.Add(1) > maxWatches {
		return stream.Send(answer(nil, rsm.Errorf(rsm.ErrLimit,
			"a connection is limited to %d watches; end some, or watch a common prefix", maxWatches)))
	}
	ctx, service := stream.Context(), rsm.ServiceOf(r.GetService())
	for event, err := range s.host.Watch(ctx, rsm.Watch{Service: service, Body: r.GetBody()}) {
		if denial := s.guard.checkEvents(ctx, service, event); denial != nil {
			return stream.Send(answer(nil, denial))
		}
		if err := stream.Send(answer(event, err)); err != nil {
			return err
		}
	}
	return nil
}

func (s callsServer) Transfer(ctx context.Context, r *wire.TransferRequest) (*wire.Answer, error) {
	return answer(nil, s.host.Transfer(ctx, rsm.Seat(r.GetTo()))), nil
}

func (s callsServer) Status(context.Context, *wire.StatusRequest) (*wire.NodeStatus, error) {
	return s.guard.redact(s.host.Status()), nil
}

func (s callsServer) Follow(r *wire.FollowRequest, stream rpc.Calls_FollowServer) error {
	follows := &streamsOn(stream.Context()).follows
	defer follows.Add(-1)
	if follows.Add(1) > maxWatches {
		return stream.Send(&wire.Beacon{Unfit: rsm.EncodeError(rsm.Errorf(rsm.ErrLimit,
			"a connection is limited to %d streams of beacons; one is enough", maxWatches))})
	}
	return s.host.Follow(stream.Context(), r, stream.Send)
}
