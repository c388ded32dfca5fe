package etcdapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
	"github.com/quorate/quorate/transport/auth"
)

func grantLease(ctx context.Context, conn *grpc.ClientConn, id, ttl int64) *pb.LeaseGrantResponse {
	return must(pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl}))
}

func describeLease(ctx context.Context, conn *grpc.ClientConn, id int64) string {
	r := must(pb.NewLeaseClient(conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: true}))
	return fmt.Sprintf("%d of %d %s", r.GetTTL(), r.GetGrantedTTL(), r.GetKeys())
}

func putOnLease(ctx context.Context, conn *grpc.ClientConn, key string, id int64) (*pb.PutResponse, error) {
	return pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte(key), Lease: id})
}

// keepAlive sends requests on a stream that it then half-closes, and returns the TTLs and how the stream ended.
func keepAlive(ctx context.Context, conn *grpc.ClientConn, ids ...int64) (ttls []int64, _ error) {
	stream := must(pb.NewLeaseClient(conn).LeaseKeepAlive(ctx))
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for _, id := range ids {
			_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: id})
		}
		_ = stream.CloseSend()
	})
	for {
		switch r, err := stream.Recv(); {
		case errors.Is(err, io.EOF):
			return ttls, nil
		case err != nil:
			return ttls, err
		case r.GetID() != ids[len(ttls)]:
			panic("the answers are out of order")
		default:
			ttls = append(ttls, r.GetTTL())
		}
	}
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if g, w := fmt.Sprint(got), fmt.Sprint(want); g != w {
		t.Errorf("got %.300s, want %.300s", g, w)
	}
}

func TestChosenIDNamesALeaseUntilItEnds(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, leases, keys := t.Context(), pb.NewLeaseClient(conn), pb.NewKVClient(conn)
		for i, id := range []int64{math.MaxInt64, -5, 77} {
			wantSame(t, grantLease(ctx, conn, id, 10).GetID(), id)
			_, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: 10})
			wantError(t, err, rpctypes.ErrGRPCLeaseExist)
			own := lease.ID(i + 1)
			_, err = putOnLease(ctx, conn, "a", int64(own))
			wantError(t, err, rpctypes.ErrGRPCLeaseNotFound)
			if _, err := node.KV().Put(ctx, "a", nil, kv.WithLease(lease.ID(id))); !errors.Is(err, lease.ErrNotFound) {
				t.Errorf("a put on lease %d through the Go API gives %v", id, err)
			}
			must(putOnLease(ctx, conn, "a", id))
			must(keys.Put(ctx, &pb.PutRequest{Key: []byte("a"), IgnoreLease: true}))
			must(node.KV().Put(ctx, "b", nil, kv.WithLease(own)))
			wantSame(t, describeLease(ctx, conn, id), "9 of 10 [a b]")
			compared := must(keys.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{
				{Key: everyKey, RangeEnd: everyKey, Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: id}},
			}}))
			wantSame(t, compared.GetSucceeded(), true)

			before := compared.GetHeader().GetRevision()
			wantSame(t, must(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})).GetHeader().GetRevision() > before, true)
			wantSame(t, describeLease(ctx, conn, id), "-1 of 0 []")
			wantSame(t, must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("b"), Revision: before})).GetKvs()[0].GetLease(), id)
			_, err = leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
			wantError(t, err, rpctypes.ErrGRPCLeaseNotFound)
		}
		wantSame(t, grantLease(ctx, conn, 0, 10).GetID(), 4)
	})
}

func TestTTLsAreEtcds(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, leases := t.Context(), pb.NewLeaseClient(conn)
		_, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 9e9 + 1})
		wantError(t, err, rpctypes.ErrGRPCLeaseTTLTooLarge)
		longest, shortest := grantLease(ctx, conn, 0, 9e9).GetID(), grantLease(ctx, conn, 50, math.MinInt64)
		wantSame(t, shortest.GetTTL(), 2)
		brief := int64(must(node.Leases().Grant(ctx, time.Second/2)).ID)
		wantSame(t, must(keepAlive(ctx, conn, longest, 0, 50, brief, 51)), []int64{9e9, 0, 2, 1, 0})
		var listed []int64
		for _, l := range must(leases.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})).GetLeases() {
			listed = append(listed, l.GetID())
		}
		wantSame(t, listed, []int64{brief, 50, longest})
		time.Sleep(5*time.Second/2 + time.Millisecond)
		wantSame(t, describeLease(ctx, conn, longest), "8999999997 of 9000000000 []")
		wantSame(t, describeLease(ctx, conn, 50), "-1 of 0 []")
	})
}

func TestAliasesSurviveABackup(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		ctx, conn := t.Context(), dial(t, serve(t, c.Node("a")))
		must(putOnLease(ctx, conn, "k", grantLease(ctx, conn, -9, 60).GetID()))
		var backup bytes.Buffer
		must(c.Node("a").Backup(ctx, &backup))
		must(c.Restore("b", &backup, raftnode.RestoreConfig{NewCluster: "copy"}))
		conn = dial(t, serve(t, c.Start("b")))
		wantSame(t, must(keepAlive(ctx, conn, -9)), []int64{60})
		wantSame(t, describeLease(ctx, conn, -9), "59 of 60 [k]")
	})
}

func TestOneStreamRenewsManyLeasesInFewRoundTripsThroughAChangeOfLeader(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		leader := c.Leader()
		follower := slices.DeleteFunc(c.Running(), func(name string) bool { return name == leader })[0]
		ctx, conn := t.Context(), dial(t, serve(t, c.Node(follower)))
		var ids []int64
		for _, l := range must(c.Node(leader).Leases().GrantMany(ctx, slices.Repeat([]time.Duration{time.Minute}, 6000))) {
			ids = append(ids, int64(l.ID))
		}
		wantSame(t, len(must(pb.NewLeaseClient(conn).LeaseLeases(ctx, &pb.LeaseLeasesRequest{})).GetLeases()), len(ids))

		const delay = 10 * time.Millisecond
		c.Delay(leader, delay)
		began := time.Now()
		wantSame(t, slices.Compact(must(keepAlive(ctx, conn, ids...))), []int64{60})
		if took := time.Since(began); took > 16*delay {
			t.Errorf("the renewals took %v", took)
		}
		c.Isolate(leader)
		wantSame(t, must(keepAlive(ctx, conn, ids[:3]...)), []int64{60, 60, 60})
		c.Isolate(follower)
		_, err := keepAlive(ctx, conn, ids[0])
		wantError(t, err, rpctypes.ErrGRPCTimeout)
		c.Heal()
	})
}

func TestAuthorizeHoldsForChosenIDs(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		node := c.Start("a", func(config *raftnode.Config) {
			config.Seeds = nil
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Key == "secret" {
					return errors.New("no")
				}
				return nil
			}
		})
		c.Ready("a")
		ctx, conn := t.Context(), dial(t, serve(t, node))
		must((*leaseproto.Client)(node.Leases()).GrantForEtcd(ctx, -1, time.Minute))
		grantLease(ctx, conn, 1, 60)
		must(node.KV().Put(ctx, "secret", nil, kv.WithLease(1))) // That is the lease with the alias -1.
		denied := func(_ any, err error) { t.Helper(); wantError(t, err, rpctypes.ErrGRPCPermissionDenied) }
		denied(pb.NewLeaseClient(conn).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: -1}))
		denied(pb.NewLeaseClient(conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: -1, Keys: true}))
		denied(putOnLease(ctx, conn, "a", -1))
		must(putOnLease(ctx, conn, "a", 1))
		ttls, err := keepAlive(ctx, conn, 1, 1, 9, 1, -1, 1)
		denied(nil, err)
		wantSame(t, ttls, []int64{60, 60, 0, 60})
	})
}
