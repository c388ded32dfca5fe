package etcdapi

import (
	"context"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/raftnode"
)

func TestAStreamForEachLeaseLeavesRoomForCalls(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for range bubble.Size(maxCalls+1, 100) { // The race detector allows too few goroutines.
			must(pb.NewLeaseClient(conn).LeaseKeepAlive(ctx))
		}
		put(ctx, pb.NewKVClient(conn), "k", "v")
	})
}

func TestPastItsLimitAStreamIsRefusedAndACallWaits(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		l := newCallLimits()
		for range maxStreams {
			wantError(t, l.beginStream(), nil)
		}
		wantError(t, l.beginStream(), errTooManyStreams)
		l.endStream()
		wantError(t, l.beginStream(), nil)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range maxCalls {
			wantError(t, l.beginCall(ctx), nil)
		}
		wantError(t, l.beginCall(ctx), rpctypes.ErrGRPCTimeout)
		time.AfterFunc(time.Second, l.endCall)
		wantError(t, l.beginCall(t.Context()), nil)
	})
}
