package etcdapi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
	"github.com/quorate/quorate/transport/auth"
)

var everyKey = []byte{0}

func put(ctx context.Context, keys pb.KVClient, key, value string) (revision int64) {
	return must(keys.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})).GetHeader().GetRevision()
}

func names(kvs []*mvccpb.KeyValue) (all string) {
	for _, kv := range kvs {
		all += string(kv.GetKey())
	}
	return all
}

func opPut(r *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
}

func opRange(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

// fill puts n keys of size bytes each, through the Go API.
func fill(ctx context.Context, node *raftnode.Node, n, size int) {
	for i := 0; i < n; {
		var txn kv.Txn
		for ; i < n && len(txn.Then) < min(kv.MaxTxnOps, 3<<20/size); i++ {
			txn.Then = append(txn.Then, kv.Put{Key: fmt.Sprintf("k%06d", i), Value: make([]byte, size)})
		}
		must(node.KV().Txn(ctx, txn))
	}
}

func TestBothAPIsSeeTheSameKeysAndAnEmptyClusterHasARevision(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		empty := must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("k")})).GetHeader()
		if empty.GetRevision() == 0 || empty.GetClusterId() == 0 || empty.GetMemberId() == 0 || empty.GetRaftTerm() == 0 {
			t.Fatalf("an empty cluster's header is %v", empty)
		}
		first, second := put(ctx, keys, "k", "1"), must(node.KV().Put(ctx, "k", []byte("2")))
		got := must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("k")})).GetKvs()[0]
		if string(got.GetValue()) != "2" || got.GetCreateRevision() != first || got.GetModRevision() != int64(second) || got.GetVersion() != 2 {
			t.Errorf("after puts at %d and %d: %v", first, second, got)
		}
		if then := must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Revision: empty.GetRevision()})); then.GetCount() != 0 {
			t.Errorf("the first revision has %v", then)
		}
	})
}

func TestRangeSortsAndFiltersBeforeItsLimit(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		put(ctx, keys, "d", "1")
		b := put(ctx, keys, "b", "3")
		a := put(ctx, keys, "a", "2")
		put(ctx, keys, "c", "2")
		put(ctx, keys, "b", "4")
		const up, down = pb.RangeRequest_ASCEND, pb.RangeRequest_DESCEND
		for _, c := range []struct {
			r    *pb.RangeRequest
			want string
			more bool
		}{
			{&pb.RangeRequest{Limit: 3}, "abc", true},
			{&pb.RangeRequest{Limit: 4}, "abcd", false},
			{&pb.RangeRequest{Limit: 2, SortOrder: down}, "dc", true},
			{&pb.RangeRequest{Limit: 1, SortOrder: up, SortTarget: pb.RangeRequest_CREATE}, "d", true},
			{&pb.RangeRequest{Limit: 1, SortTarget: pb.RangeRequest_CREATE}, "b", true},
			{&pb.RangeRequest{SortOrder: down, SortTarget: pb.RangeRequest_VALUE, KeysOnly: true}, "bacd", false},
			{&pb.RangeRequest{SortOrder: down, SortTarget: pb.RangeRequest_VERSION}, "bacd", false},
			{&pb.RangeRequest{SortOrder: up, SortTarget: pb.RangeRequest_MOD}, "dacb", false},
			{&pb.RangeRequest{Limit: 1, SortOrder: down, SortTarget: pb.RangeRequest_CREATE, MaxCreateRevision: b}, "b", true},
			{&pb.RangeRequest{MinModRevision: a, SortOrder: down}, "cba", false},
			{&pb.RangeRequest{MaxModRevision: -1}, "", false},
			{&pb.RangeRequest{CountOnly: true, Limit: 1}, "", false},
		} {
			c.r.Key, c.r.RangeEnd = everyKey, everyKey
			inWrite := must(keys.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{opRange(c.r)}, Failure: []*pb.RequestOp{opPut(&pb.PutRequest{Key: everyKey})}}))
			for _, got := range []*pb.RangeResponse{must(keys.Range(ctx, c.r)), inWrite.GetResponses()[0].GetResponseRange()} {
				if names(got.GetKvs()) != c.want || got.GetMore() != c.more || got.GetCount() != 4 {
					t.Errorf("%v gave %v", c.r, got)
				}
			}
		}
	})
}

func TestPagingKeepsItsCountWhileKeysChange(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		fill(ctx, node, 25, 1)
		r := &pb.RangeRequest{Key: everyKey, RangeEnd: everyKey, Limit: 10}
		for _, left := range []int64{25, 15, 5} {
			page := must(keys.Range(ctx, r))
			if page.GetCount() != left || page.GetMore() != (left > 10) {
				t.Fatalf("with %d keys left, the count is %d and more is %v", left, page.GetCount(), page.GetMore())
			}
			if r.Key = append(page.GetKvs()[len(page.GetKvs())-1].GetKey(), 0); r.GetRevision() == 0 {
				r.Revision = page.GetHeader().GetRevision()
			}
			put(ctx, keys, fmt.Sprint("z", left), "")
		}
	})
}

func TestWhatEtcdAcceptsIsAcceptedPastTheGoAPIsLimits(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		const n = kv.MaxDeletedKeys + 1
		fill(ctx, node, n, 1)
		for _, key := range []string{"x", "y", "z"} {
			put(ctx, keys, key, strings.Repeat("v", 3<<19-100))
		}
		_, err := keys.Put(ctx, &pb.PutRequest{Key: []byte("w"), Value: make([]byte, 3<<19)})
		wantError(t, err, rpctypes.ErrGRPCRequestTooLarge)

		for _, limit := range []int64{0, n + 2} {
			all := must(keys.Range(ctx, &pb.RangeRequest{Key: everyKey, RangeEnd: everyKey, Limit: limit}))
			if want := n + 3 - min(int(limit), 1); len(all.GetKvs()) != want || all.GetCount() != n+3 || all.GetMore() != (limit > 0) {
				t.Errorf("limit %d gave %d of %d keys, and more %v", limit, len(all.GetKvs()), all.GetCount(), all.GetMore())
			}
		}
		if long := must(keys.Range(ctx, &pb.RangeRequest{Key: make([]byte, 10_000)})); long.GetCount() != 0 {
			t.Errorf("a key that is too long to store was found: %v", long)
		}
		deleted := must(keys.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: everyKey, RangeEnd: everyKey, PrevKv: true}))
		if deleted.GetDeleted() != n+3 || len(deleted.GetPrevKvs()) != n+3 {
			t.Errorf("deleted %d keys, and returned %d", deleted.GetDeleted(), len(deleted.GetPrevKvs()))
		}
	})
}

func TestPutKeepsAValueOrALease(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys, key := t.Context(), pb.NewKVClient(conn), []byte("k")
		_, err := keys.Put(ctx, &pb.PutRequest{Key: key, IgnoreValue: true})
		wantError(t, err, rpctypes.ErrGRPCKeyNotFound)
		granted := must(node.Leases().Grant(ctx, time.Minute))
		put(ctx, keys, "k", "1")
		must(keys.Put(ctx, &pb.PutRequest{Key: key, IgnoreValue: true, Lease: int64(granted.ID)}))
		previous := must(keys.Put(ctx, &pb.PutRequest{Key: key, Value: []byte("2"), IgnoreLease: true, PrevKv: true})).GetPrevKv()
		if got := must(node.KV().Get(ctx, "k")); string(previous.GetValue()) != "1" || string(got.Value) != "2" || got.Lease != granted.ID {
			t.Errorf("%v became %+v", previous, got)
		}
	})
}

func TestAComparisonOfAnUnknownKindIsRefused(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		for _, c := range []*pb.Compare{{Key: everyKey, Target: 5}, {Key: everyKey, Target: -1}, {Key: everyKey, Result: 4}} {
			_, err := pb.NewKVClient(conn).Txn(t.Context(), &pb.TxnRequest{Compare: []*pb.Compare{c}})
			wantError(t, err, errUnknownCompare)
		}
	})
}

func TestCompactionHasEtcdsErrors(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		put(ctx, keys, "k", "1")
		at, latest := put(ctx, keys, "k", "2"), put(ctx, keys, "k", "3")
		must(keys.Compact(ctx, &pb.CompactionRequest{Revision: at}))
		for revision, want := range map[int64]error{at: rpctypes.ErrGRPCCompacted, 0: rpctypes.ErrGRPCCompacted, latest + 1: rpctypes.ErrGRPCFutureRev} {
			_, err := keys.Compact(ctx, &pb.CompactionRequest{Revision: revision})
			wantError(t, err, want)
		}
		for revision, want := range map[int64]error{at - 1: rpctypes.ErrGRPCCompacted, at: nil, latest + 1: rpctypes.ErrGRPCFutureRev} {
			_, err := keys.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Revision: revision})
			wantError(t, err, want)
		}
	})
}

func TestALaggingNodeServesASerializableReadOfAnotherNodesRevision(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		leader, lagging := c.Leader(), "a"
		if lagging == leader {
			lagging = "b"
		}
		ctx, keys := t.Context(), pb.NewKVClient(dial(t, serve(t, c.Node(lagging))))
		put(ctx, keys, "k", "1")
		c.Delay(lagging, 50*time.Millisecond)
		r := &pb.RangeRequest{Key: []byte("k"), Serializable: true}
		r.Revision = int64(must(c.Node(leader).KV().Put(ctx, "k", []byte("2"))))
		if got := must(keys.Range(ctx, r)).GetKvs()[0]; string(got.GetValue()) != "2" {
			t.Errorf("a range found %v", got)
		}
		r.Revision = int64(must(c.Node(leader).KV().Put(ctx, "k", []byte("3"))))
		must(keys.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{opRange(r)}}))
		r.Revision++
		_, err := keys.Range(ctx, r)
		wantError(t, err, rpctypes.ErrGRPCFutureRev)
	})
}

func TestAWriteOfUnknownOutcomeIsNotReportedAsSafeToRepeat(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		leader := c.Leader()
		ctx, keys := t.Context(), pb.NewKVClient(dial(t, serve(t, c.Node(leader))))
		put(ctx, keys, "k", "1")
		c.Isolate(leader)
		_, err := keys.Put(ctx, &pb.PutRequest{Key: []byte("k")})
		if status.Code(err) != codes.DataLoss || !errors.Is(rpctypes.Error(err), rpctypes.ErrTimeout) {
			t.Errorf("a write that reached the log failed with %v", err)
		}
		_, err = keys.Range(ctx, &pb.RangeRequest{Key: []byte("k")})
		wantError(t, err, rpctypes.ErrGRPCTimeout)
		must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Serializable: true}))
		_, err = keys.Put(metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader), &pb.PutRequest{Key: []byte("k")})
		wantError(t, err, rpctypes.ErrGRPCNoLeader)
		c.Heal()
	})
}

func TestAuthorizeIsAskedAboutEveryKeyThatAnAnswerDependsOn(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		node := c.Start("a", func(config *raftnode.Config) {
			config.Seeds = nil
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Key == "secret" || r.Action == auth.ChangeMembers {
					return errors.New("no")
				}
				return nil
			}
		})
		c.Ready("a")
		ctx, keys := t.Context(), pb.NewKVClient(dial(t, serve(t, node)))
		must(node.KV().Put(ctx, "secret", nil))
		revision := put(ctx, keys, "a", "")
		denied := func(_ any, err error) { t.Helper(); wantError(t, err, rpctypes.ErrGRPCPermissionDenied) }
		denied(keys.Put(ctx, &pb.PutRequest{Key: []byte("secret")}))
		denied(keys.Range(ctx, &pb.RangeRequest{Key: []byte("secret")}))
		denied(keys.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: everyKey, RangeEnd: everyKey}))
		denied(keys.Compact(ctx, &pb.CompactionRequest{Revision: revision}))
		for _, r := range []*pb.RangeRequest{{}, {Limit: 1}, {CountOnly: true}, {MinModRevision: revision}} {
			r.Key, r.RangeEnd = everyKey, everyKey
			denied(keys.Range(ctx, r))
			denied(keys.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{opRange(r), opPut(&pb.PutRequest{Key: []byte("a")})}}))
		}
	})
}

// clientv3 resumes a watch that has had no event at the revision of its creation.
func TestAWatchCanStartAtTheLatestRevisionHoweverOld(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		if err := node.KV().SetRetention(ctx, kv.Retention{Age: time.Second}); err != nil {
			t.Fatal(err)
		}
		old, latest := put(ctx, keys, "k", "1"), put(ctx, keys, "k", "2")
		time.Sleep(10 * time.Second)
		for start, kept := range map[int64]bool{old: false, latest: true} {
			stream := must(pb.NewWatchClient(conn).Watch(ctx))
			_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
				CreateRequest: &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: start},
			}})
			must(stream.Recv()) // It has been created.
			if got := must(stream.Recv()); got.GetCanceled() == kept || kept && len(got.GetEvents()) != 1 {
				t.Errorf("a watch from %d, where the latest is %d, got %v", start, latest, got)
			}
		}
	})
}
