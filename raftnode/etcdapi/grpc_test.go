package etcdapi

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/quorate/quorate/raftnode/internal/front"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func TestAWatchThatRequiresALeaderOutlastsAnElection(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		name := "a"
		if name == c.Leader() {
			name = "b"
		}
		ctx := metadata.AppendToOutgoingContext(t.Context(), rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
		conn, node := dial(t, serve(t, c.Node(name))), &server{front: front.Of(c.Node(name))}
		open := func() (pb.Watch_WatchClient, error) {
			stream := must(pb.NewWatchClient(conn).Watch(ctx))
			_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("k")}}})
			_, err := stream.Recv()
			return stream, err
		}
		loseLeader := func() {
			c.Isolate(name)
			node.await(ctx, func(c front.Condition) bool { return !c.HasLeader })
		}
		before := must(open())
		loseLeader()
		during := must(open())
		time.Sleep(3 * node.front.ElectionTimeout / 2)
		_, err := open()
		wantError(t, err, rpctypes.ErrGRPCNoLeader)
		c.Heal()
		put(t.Context(), pb.NewKVClient(conn), "k", "v")
		wantSame(t, len(must(before.Recv()).GetEvents())+len(must(during.Recv()).GetEvents()), 2)

		loseLeader()
		lost := time.Now()
		_, err = before.Recv()
		wantError(t, err, rpctypes.ErrGRPCNoLeader)
		wantSame(t, time.Since(lost).Round(node.front.ElectionTimeout), 3*node.front.ElectionTimeout)
		c.Heal()
	})
}
