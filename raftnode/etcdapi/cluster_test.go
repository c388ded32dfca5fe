package etcdapi

import (
	"context"
	"math"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// serve serves etcd's API for a node, in memory, until the test ends.
func serve(t *testing.T, node *raftnode.Node) *bufconn.Listener {
	t.Helper()
	listener, served := bufconn.Listen(64<<10), make(chan error)
	go func() { served <- Serve(t.Context(), node, listener) }()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return listener
}

// dial returns a connection, without TLS unless options say otherwise, that is closed when the test ends.
func dial(t *testing.T, listener *bufconn.Listener, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///localhost", append([]grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// withNode runs a test on fake time, against a cluster of one node.
func withNode(t *testing.T, test func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn)) {
	t.Helper()
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		test(t, c.Node("a"), dial(t, serve(t, c.Node("a"))))
	})
}

// must returns a call's result, and panics if the call failed.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

// wantError fails the test unless got has the code and the text of want.
func wantError(t *testing.T, got, want error) {
	t.Helper()
	if g, w := status.Convert(got), status.Convert(want); g.Code() != w.Code() || g.Message() != w.Message() {
		t.Errorf("got the error %v, want %v", got, want)
	}
}
