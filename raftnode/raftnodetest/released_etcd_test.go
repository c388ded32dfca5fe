package raftnodetest

import (
	"context"
	"net"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/etcdapi"
)

// This file has the part of the story that goes through etcd's API, and the check of what that part stores.

const chosenLeaseID = -4711

var etcdKey = []byte("etcd")

// throughEtcd serves etcd's API for a node while use runs.
func throughEtcd(t *testing.T, node *raftnode.Node, use func(context.Context, pb.KVClient, pb.LeaseClient)) {
	ctx, stop := context.WithCancel(patient(t))
	listener, served := bufconn.Listen(64<<10), make(chan error)
	go func() { served <- etcdapi.Serve(ctx, node, listener) }()
	conn := sure(grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))
	defer func() {
		sure(0, conn.Close())
		stop()
		sure(0, <-served)
	}()
	use(ctx, pb.NewKVClient(conn), pb.NewLeaseClient(conn))
}

func (s story) useEtcd() {
	oldest := int64(sure(s.Node("a").KV().History(patient(s.t))).Oldest)
	throughEtcd(s.t, s.Node("a"), func(ctx context.Context, keys pb.KVClient, leases pb.LeaseClient) {
		sure(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: chosenLeaseID, TTL: 5 * 3600}))
		sure(keys.Put(ctx, &pb.PutRequest{Key: etcdKey, Value: []byte("on a chosen lease"), Lease: chosenLeaseID}))
		sure(keys.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{
			{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: etcdKey, IgnoreValue: true, IgnoreLease: true}}},
			{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{
				Key: etcdKey, Limit: 1, SortTarget: pb.RangeRequest_VERSION, SortOrder: pb.RangeRequest_DESCEND,
				MinModRevision: 1, MaxModRevision: 2, MinCreateRevision: 3, MaxCreateRevision: 4,
			}}},
			{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: etcdKey, Limit: 1, SortTarget: pb.RangeRequest_VALUE}}},
		}}))
		sure(keys.Compact(ctx, &pb.CompactionRequest{Revision: oldest + 1}))
	})
}

// wantChosenLease checks that etcd's clients still know their lease by the ID that they chose, and revokes it.
func wantChosenLease(t *testing.T, node *raftnode.Node) {
	t.Helper()
	throughEtcd(t, node, func(ctx context.Context, keys pb.KVClient, leases pb.LeaseClient) {
		got := sure(keys.Range(ctx, &pb.RangeRequest{Key: etcdKey})).GetKvs()
		if len(got) != 1 || got[0].GetLease() != chosenLeaseID || got[0].GetVersion() != 2 || string(got[0].GetValue()) != "on a chosen lease" {
			t.Errorf("the key that etcd's client put is %v", got)
		}
		sure(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: chosenLeaseID}))
	})
}
