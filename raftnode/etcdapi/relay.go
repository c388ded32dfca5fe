package etcdapi

import (
	"context"
	"math"
	"net"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// relayWindow is small, so that the events that an HTTP client has not read stay in the gRPC server, where they
// count against that client.
const relayWindow = 64 << 10

// relay is the gRPC connection, in memory, over which the gateway makes one HTTP connection's calls. The gRPC
// server takes it for that connection's client, so the calls have its role and its limits.
type relay struct {
	to   *grpcServer
	conn *grpc.ClientConn
}

// relayTo makes sure that the connection has a relay to g.
func (c *httpConn) relayTo(g *grpcServer) error {
	if c.relay != nil && c.relay.to == g {
		return nil
	}
	dial := func(context.Context, string) (net.Conn, error) {
		near, far := net.Pipe()
		if !g.inbox.deliver(clientConn{far, c.client}) {
			return nil, net.ErrClosed
		}
		return near, nil
	}
	conn, err := grpc.NewClient("passthrough:///gateway",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(relayWindow), grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(4<<10),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
	if err != nil {
		return err
	}
	c.relay.close()
	c.relay = &relay{g, conn}
	return nil
}

// close does nothing if r is nil.
func (r *relay) close() {
	if r != nil {
		_ = r.conn.Close()
	}
}

// relays is a [grpc.ClientConnInterface] that sends each call over the relay of the request in its context.
type relays struct{}

// writes lists the methods that are not safe to repeat.
var writes = []string{
	pb.KV_Put_FullMethodName, pb.KV_DeleteRange_FullMethodName, pb.KV_Txn_FullMethodName, pb.KV_Compact_FullMethodName,
	pb.Lease_LeaseGrant_FullMethodName, pb.Lease_LeaseRevoke_FullMethodName,
}

func (relays) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	var sentTo peer.Peer
	err := httpConnOf(ctx).relay.conn.Invoke(ctx, method, request, reply, append(options, grpc.Peer(&sentTo))...)
	if sentTo.Addr != nil && slices.Contains(writes, method) && isUnanswered(err) {
		return errOutcomeUnknown
	}
	return err
}

// isUnanswered reports whether err is gRPC's own, for a call that ended before the server had answered it.
// The gateway would make it a 503, a 504 or a 499, after which HTTP clients and proxies try again.
func isUnanswered(err error) bool {
	s := status.Convert(err)
	return slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled}, s.Code()) &&
		!strings.HasPrefix(s.Message(), "etcdserver: ")
}

func (relays) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return httpConnOf(ctx).relay.conn.NewStream(ctx, desc, method, options...)
}
