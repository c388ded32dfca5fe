package etcdapi

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/front"
	"github.com/quorate/quorate/transport"
)

const (
	// maxMessageBytes is etcd's limit. It leaves room to refuse a request that is a little too large with
	// etcd's own error.
	maxMessageBytes = kvproto.MaxEtcdRequestBytes + 512<<10
	// stopGrace is how long each stage of a server's stop waits for the calls under way.
	stopGrace = time.Second
	// leaderlessTimeouts is for how many election timeouts a stream that requires a leader lasts without one, as
	// in etcd. It must outlast an ordinary election: kube-apiserver lists every object again when its watches end.
	leaderlessTimeouts = 3
)

// grpcServer serves gRPC for one period in which the node can serve.
type grpcServer struct {
	*server
	inner *grpc.Server
	inbox *inbox
	// open ends when the server begins to stop, which ends its streams. Patient ends when it has waited long
	// enough for its other calls.
	open, patient context.Context //nolint:containedctx // They are the server's lifetime.
	end, giveUp   context.CancelCauseFunc
	running       sync.WaitGroup
}

func (s *server) startGRPC() *grpcServer {
	g := &grpcServer{server: s, inbox: newInbox()}
	g.open, g.end = context.WithCancelCause(context.Background())
	g.patient, g.giveUp = context.WithCancelCause(context.Background())
	g.inner = grpc.NewServer(append(transport.PortOptions(),
		grpc.MaxConcurrentStreams(maxHTTP2Streams),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxSendMsgSize(math.MaxInt32),
		grpc.UnaryInterceptor(g.interceptCall),
		grpc.StreamInterceptor(g.interceptStream),
		grpc.UnknownServiceHandler(refuseUnknown),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Minute, Timeout: 20 * time.Second}),
	)...)
	healthpb.RegisterHealthServer(g.inner, health.NewServer())
	pb.RegisterClusterServer(g.inner, clusterService{server: s})
	pb.RegisterMaintenanceServer(g.inner, maintenanceService{server: s})
	pb.RegisterKVServer(g.inner, kvService{server: s})
	pb.RegisterWatchServer(g.inner, watchService{server: s})
	pb.RegisterLeaseServer(g.inner, leaseService{server: s})
	g.running.Go(func() { _ = g.inner.Serve(g.inbox) }) // An inbox fails only when it is closed.
	return g
}

// stop tells the clients to make no more calls here, and waits a little for those under way. It then ends
// those calls before it closes their connections, so that a write can report that its outcome is unknown: a
// client takes a closed connection as Unavailable.
func (g *grpcServer) stop() {
	g.end(rpctypes.ErrGRPCStopped)
	stopping, stopped := context.WithCancel(context.Background())
	g.running.Go(func() {
		rsm.Sleep(stopping, stopGrace)
		g.giveUp(rsm.ErrClosed)
		if rsm.Sleep(stopping, stopGrace) {
			g.inner.Stop()
		}
	})
	g.inner.GracefulStop()
	stopped()
	g.running.Wait()
}

// needsLeader reports whether the caller has asked for its call to fail while the node has no leader.
func needsLeader(ctx context.Context) bool {
	return slices.Contains(metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader)
}

// run runs a handler, and gives its error etcd's form. It turns a panic into an error, so that no request
// can end the process.
func (g *grpcServer) run(method string, handle func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("quorate: the server panicked: %v", p)
		}
	}()
	if err := refusalOf(method); err != nil {
		return err
	}
	return etcdError(handle())
}

func (g *grpcServer) interceptCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	transport.GrowStack()
	ctx, release := rsm.Within(ctx, g.patient)
	defer release()
	c := clientOf(ctx)
	if err := c.limits.beginCall(ctx); err != nil {
		return nil, err
	}
	defer c.limits.endCall()
	if info.FullMethod != pb.KV_Range_FullMethodName && info.FullMethod != pb.Lease_LeaseLeases_FullMethodName { // Those have that long for each page.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.requestTimeout())
		defer cancel()
	}
	err = g.run(info.FullMethod, func() error {
		if needsLeader(ctx) && !g.front.Condition().HasLeader {
			return rpctypes.ErrGRPCNoLeader
		}
		reply, err = handle(ctx, request)
		return err
	})
	if message, ok := reply.(proto.Message); ok && err == nil {
		return c.caller.Reply(message), nil
	}
	return nil, err
}

// interceptStream gives a stream a context that also ends when the server stops, or when a leader that the
// caller requires has been missing for long. A handler must return once that context ends,
// even if it is waiting for a request: see [requestsOf].
func (g *grpcServer) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	limits := clientOf(stream.Context()).limits
	if err := limits.beginStream(); err != nil {
		return err
	}
	defer limits.endStream()
	ctx, release := rsm.Within(stream.Context(), g.open)
	defer release()
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	if needsLeader(ctx) {
		// The clients of a leader that has died arrive as the election begins. etcd admits them, since it
		// takes an election timeout to miss its leader.
		if g.front.Condition().CutOff {
			return rpctypes.ErrGRPCNoLeader
		}
		watching.Go(func() {
			if g.awaitLeaderless(ctx) {
				end(rpctypes.ErrGRPCNoLeader)
			}
		})
	}
	return g.run(info.FullMethod, func() error {
		err := handle(service, boundedStream{stream, ctx})
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	})
}

// awaitLeaderless waits until the node has had no leader for leaderlessTimeouts. It reports false if ctx has ended.
func (g *grpcServer) awaitLeaderless(ctx context.Context) bool {
	for g.await(ctx, func(c front.Condition) bool { return c.CutOff }) { // That takes the first timeout.
		rest, cancel := context.WithTimeout(ctx, (leaderlessTimeouts-1)*g.front.ElectionTimeout)
		found := g.await(rest, func(c front.Condition) bool { return !c.CutOff })
		if cancel(); !found {
			return ctx.Err() == nil
		}
	}
	return false
}

type boundedStream struct {
	grpc.ServerStream
	ctx context.Context //nolint:containedctx // It is the stream's.
}

func (s boundedStream) Context() context.Context { return s.ctx }

// requestsOf receives a stream's requests on a goroutine, which gRPC ends when the handler returns. The
// channel is closed when receiving fails, and cause then says why: it is [io.EOF] if the caller has only
// finished sending.
func requestsOf[Request, Response any](stream grpc.BidiStreamingServer[Request, Response]) (requests <-chan *Request, cause func() error) {
	received := make(chan *Request)
	var err error
	go func() {
		defer close(received)
		for err == nil {
			var request *Request
			if request, err = stream.Recv(); err != nil {
				return
			}
			select {
			case received <- request:
			case <-stream.Context().Done():
				err = context.Cause(stream.Context())
			}
		}
	}()
	return received, func() error { return err }
}
