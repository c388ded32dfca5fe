package etcdapi

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
	"github.com/quorate/quorate/transport/auth"
)

// watcher is a client's side of a stream of watches.
type watcher struct {
	pb.Watch_WatchClient
	t *testing.T
}

func newWatcher(t *testing.T, conn *grpc.ClientConn) watcher {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	t.Cleanup(cancel)
	return watcher{must(pb.NewWatchClient(conn).Watch(ctx)), t}
}

func createRequest(r *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: r}}
}

func cancelRequest(id int64) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}
}

var progressRequest = &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}

func (w watcher) send(r *pb.WatchRequest) {
	if err := w.Send(r); err != nil {
		w.t.Errorf("send %v: %v", r, err)
	}
}

// create asks for a watch, and returns the next response.
func (w watcher) create(r *pb.WatchCreateRequest) *pb.WatchResponse {
	w.send(createRequest(r))
	return must(w.Recv())
}

// drain asks for progress, and describes the events that come first, for each watch.
func (w watcher) drain() (events map[int64]string, through int64) {
	w.send(progressRequest)
	for events = map[int64]string{}; ; {
		r := must(w.Recv())
		if r.GetWatchId() == noWatch {
			return events, r.GetHeader().GetRevision()
		}
		for _, e := range r.GetEvents() {
			events[r.GetWatchId()] += describeEvent(e)
		}
	}
}

func (w watcher) want(events map[int64]string) {
	w.t.Helper()
	if got, _ := w.drain(); fmt.Sprint(got) != fmt.Sprint(events) {
		w.t.Errorf("the watches got %v, want %v", got, events)
	}
}

func describeEvent(e *mvccpb.Event) string {
	text := fmt.Sprintf("%s=%s", e.GetKv().GetKey(), e.GetKv().GetValue())
	if e.GetType() == mvccpb.Event_DELETE {
		text = "-" + string(e.GetKv().GetKey())
	}
	if e.GetPrevKv() != nil {
		text += fmt.Sprintf("(%s)", e.GetPrevKv().GetValue())
	}
	return text + ";"
}

// evictRecent pushes every change so far out of the nodes' memory.
func evictRecent(ctx context.Context, node *raftnode.Node) {
	for i := range 9 {
		must(node.KV().Put(ctx, fmt.Sprint("~", i), make([]byte, kv.MaxValueBytes)))
	}
}

func TestWatchesSelectTheSameEventsLiveFromMemoryAndFromDisk(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		open := func(start int64) watcher {
			w := newWatcher(t, conn)
			for _, r := range []*pb.WatchCreateRequest{
				{Key: []byte("b")},
				{Key: []byte("b"), RangeEnd: []byte("c"), PrevKv: true},
				{RangeEnd: []byte("bb")},
				{Key: []byte("bb"), RangeEnd: everyKey, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}},
				{Key: []byte("a"), RangeEnd: []byte("z"), Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NODELETE}},
				{Key: []byte(strings.Repeat("b", 2*kv.MaxKeyBytes))},
			} {
				r.StartRevision = start
				w.send(createRequest(r))
			}
			return w
		}
		want := map[int64]string{0: "b=1;b=4;-b;", 1: "b=1;bb=3;b=4(1);-b(4);-bb(3);", 2: "b=1;b=4;a=5;-b;", 3: "-bb;-c;", 4: "b=1;c=2;bb=3;b=4;a=5;"}
		live := open(0)
		live.want(nil)
		first, txn := put(ctx, keys, "b", "1"), &pb.TxnRequest{}
		for i, key := range []string{"c", "bb", "b", "a"} {
			txn.Success = append(txn.Success, opPut(&pb.PutRequest{Key: []byte(key), Value: fmt.Append(nil, i+2)}))
		}
		must(keys.Txn(ctx, txn))
		deleted := must(keys.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("b"), RangeEnd: everyKey})).GetHeader().GetRevision()
		live.want(want)
		open(first).want(want)
		evictRecent(ctx, node)
		open(first).want(want)

		w := newWatcher(t, conn)
		w.create(&pb.WatchCreateRequest{Key: []byte("c"), StartRevision: first})
		got := must(w.Recv()).GetEvents()
		if len(got) != 2 || !proto.Equal(got[1], &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte("c"), ModRevision: deleted}}) {
			t.Errorf("a put and a delete at %d came as %v", deleted, got)
		}
	})
}

func TestWatchIDsRefusalsAndCancellation(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys, w, k := t.Context(), pb.NewKVClient(conn), newWatcher(t, conn), []byte("k")
		for _, c := range []struct {
			request *pb.WatchCreateRequest
			id      int64
			reason  string
		}{
			{&pb.WatchCreateRequest{Key: k, WatchId: 1}, 1, ""},
			{&pb.WatchCreateRequest{Key: k}, 0, ""},
			{&pb.WatchCreateRequest{Key: k}, 2, ""},
			{&pb.WatchCreateRequest{Key: k, WatchId: 2}, noWatch, errDuplicateWatch.Error()},
			{&pb.WatchCreateRequest{Key: k, RangeEnd: k}, noWatch, errEmptyRange.Error()},
			{&pb.WatchCreateRequest{Key: k, StartRevision: -1}, noWatch, rpctypes.ErrCompacted.Error()},
		} {
			if r := w.create(c.request); !r.GetCreated() || r.GetWatchId() != c.id || r.GetCancelReason() != c.reason || r.GetCanceled() != (c.reason != "") {
				t.Errorf("%v got %v", c.request, r)
			}
		}
		w.send(cancelRequest(7))
		w.send(&pb.WatchRequest{})
		w.send(cancelRequest(1))
		if r := must(w.Recv()); !r.GetCanceled() || r.GetWatchId() != 1 {
			t.Errorf("cancelling got %v", r)
		}
		put(ctx, keys, "k", "1")
		w.want(map[int64]string{0: "k=1;", 2: "k=1;"})

		if err := w.CloseSend(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if revision, r := put(ctx, keys, "k", "2"), must(w.Recv()); len(r.GetEvents()) != 1 || r.GetHeader().GetRevision() != revision {
			t.Errorf("a half-closed stream got %v", r)
		}
	})
}

func TestWatchStartsAtTheCompactedRevisionAndNotBefore(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys, w, k := t.Context(), pb.NewKVClient(conn), newWatcher(t, conn), []byte("k")
		first, second, third := put(ctx, keys, "k", "1"), put(ctx, keys, "k", "2"), put(ctx, keys, "k", "3")
		refused := func(start, oldest int64) {
			t.Helper()
			created := w.create(&pb.WatchCreateRequest{Key: k, StartRevision: start})
			if r := must(w.Recv()); created.GetCanceled() || !r.GetCanceled() || r.GetCompactRevision() != oldest || r.GetWatchId() != created.GetWatchId() {
				t.Errorf("a watch from %d got %v and %v, want the compact revision %d", start, created, r, oldest)
			}
		}
		must(keys.Compact(ctx, &pb.CompactionRequest{Revision: second}))
		refused(first, second)
		w.create(&pb.WatchCreateRequest{Key: k, StartRevision: second, PrevKv: true})
		w.want(map[int64]string{1: "k=2;k=3(2);"})
		if err := node.KV().TrimHistory(ctx, uint64(third)); err != nil {
			t.Fatal(err)
		}
		refused(third, third+1)
	})
}

func TestProgressIsPromptAndNeverBeforeAWatchsStart(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		ctx, keys, w := t.Context(), pb.NewKVClient(conn), newWatcher(t, conn)
		w.create(&pb.WatchCreateRequest{Key: []byte("quiet"), ProgressNotify: true})
		latest, began := put(ctx, keys, "other", ""), time.Now()
		if _, through := w.drain(); through != latest || time.Since(began) > 0 {
			t.Errorf("progress is %d after %v, want %d at once", through, time.Since(began), latest)
		}
		latest = put(ctx, keys, "other", "")
		start := latest + 5
		w.create(&pb.WatchCreateRequest{Key: []byte("other"), ProgressNotify: true, StartRevision: start})
		w.send(progressRequest)
		for range 2 {
			if r := must(w.Recv()); r.GetWatchId() != 0 || r.GetHeader().GetRevision() != latest {
				t.Errorf("got %v, want only notifications of revision %d for the first watch", r, latest)
			}
		}
		for latest < start {
			latest = put(ctx, keys, "other", "")
		}
		if got := must(w.Recv()).GetEvents(); len(got) != 1 || got[0].GetKv().GetModRevision() != latest {
			t.Errorf("a watch from %d began with %v", start, got)
		}
	})
}

func TestLargeRevisionIsSplitOnlyIntoFragments(t *testing.T) {
	withNode(t, func(t *testing.T, node *raftnode.Node, conn *grpc.ClientConn) {
		const n = 20 // They weigh more than a connection's share of memory.
		ctx, keys := t.Context(), pb.NewKVClient(conn)
		fill(ctx, node, n, 900<<10)
		deleted := must(keys.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("k"), RangeEnd: []byte("l")})).GetHeader().GetRevision()
		for _, fragment := range []bool{false, true} {
			w := newWatcher(t, conn)
			w.create(&pb.WatchCreateRequest{Key: []byte("k"), RangeEnd: []byte("l"), StartRevision: deleted, PrevKv: true, Fragment: fragment})
			for got := 0; got < n; {
				r := must(w.Recv())
				if got += len(r.GetEvents()); r.GetFragment() != (got < n) || fragment != (proto.Size(r) < maxMessageBytes) {
					t.Fatalf("asking for fragments: %v; a response of %d bytes ends at event %d, and is a fragment: %v", fragment, proto.Size(r), got, r.GetFragment())
				}
			}
			put(ctx, keys, "a", "") // The next watch reads from the disk.
		}
	})
}

func TestWatchIsDeniedOnlyForItsOwnKeys(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		node := c.Start("a", func(config *raftnode.Config) {
			config.Seeds = nil
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Key == "k-secret" || r.Action == auth.ReadPrefix && r.Key != "k-" {
					return errors.New("no")
				}
				return nil
			}
		})
		c.Ready("a")
		w, denial := newWatcher(t, dial(t, serve(t, node))), rpctypes.ErrGRPCPermissionDenied.Error()
		for _, r := range []*pb.WatchCreateRequest{{Key: []byte("k-secret")}, {Key: []byte("k"), RangeEnd: []byte("l")}} {
			if got := w.create(r); !got.GetCreated() || !got.GetCanceled() || got.GetWatchId() != noWatch || got.GetCancelReason() != denial {
				t.Errorf("%v got %v", r, got)
			}
		}
		w.create(&pb.WatchCreateRequest{Key: []byte("k")})
		w.create(&pb.WatchCreateRequest{Key: []byte("k-"), RangeEnd: []byte("k.")})
		must(node.KV().Put(t.Context(), "k-secret", nil))
		if r := must(w.Recv()); r.GetWatchId() != 1 || !r.GetCanceled() || r.GetCancelReason() != denial || len(r.GetEvents()) > 0 {
			t.Errorf("a watch that met a secret got %v", r)
		}
		must(node.KV().Put(t.Context(), "k-open", nil))
		must(node.KV().Put(t.Context(), "k", nil))
		w.want(map[int64]string{0: "k=;"})
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // It takes two to empty the pools of buffers.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// createMany asks for n watches without waiting for the answers, and then checks those.
func (w watcher) createMany(n int, request func(i int) *pb.WatchCreateRequest) {
	w.t.Helper()
	go func() {
		for i := range n {
			w.send(createRequest(request(i)))
		}
	}()
	for i := range n {
		if r := must(w.Recv()); !r.GetCreated() || r.GetWatchId() != int64(i) {
			w.t.Fatalf("answer %d is %v", i, r)
		}
	}
}

func TestManyWatchesNeedNoQuorumAndLittleMemory(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		n, conn := bubble.Size(10_000, 1000), dial(t, serve(t, c.Node("a")))
		w := newWatcher(t, conn)
		c.Delay("a", 10*time.Millisecond)
		heap, goroutines, began := liveHeap(), runtime.NumGoroutine(), time.Now()
		w.createMany(n, func(i int) *pb.WatchCreateRequest { return &pb.WatchCreateRequest{Key: fmt.Append(nil, i)} })
		took, each := time.Since(began), (liveHeap()-heap)/n
		t.Logf("%d bytes for each watch", each)
		if took > 0 || each > 2<<10 || runtime.NumGoroutine() > goroutines+50 {
			t.Errorf("%d watches took %v, %d bytes each, and %d goroutines", n, took, each, runtime.NumGoroutine()-goroutines)
		}
		put(t.Context(), pb.NewKVClient(conn), "77", "v")
		w.want(map[int64]string{77: "77=v;"})
	})
}

func TestWatchesOfAConnectionAreLimited(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		long := &pb.WatchCreateRequest{Key: make([]byte, kv.MaxKeyBytes)}
		full, other := newWatcher(t, conn), newWatcher(t, conn)
		full.createMany(maxWatches/(1+2*kv.MaxKeyBytes/watchKeyBytes), func(int) *pb.WatchCreateRequest { return long })
		if r := other.create(long); r.GetCancelReason() != errTooManyWatches.Error() {
			t.Errorf("one too many got %v", r)
		}
		full.send(cancelRequest(0))
		must(full.Recv())
		if r := other.create(long); r.GetCanceled() {
			t.Errorf("after another was cancelled, it got %v", r)
		}
	})
}

func TestStalledStreamHoldsLittleAndDelaysNoOther(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		ctx, node := t.Context(), c.Node("a")
		listener, k := serve(t, node), []byte("k")
		stalled, other := newWatcher(t, dial(t, listener, grpc.WithStaticStreamWindowSize(64<<10))), newWatcher(t, dial(t, listener))
		stalled.createMany(1000, func(int) *pb.WatchCreateRequest { return &pb.WatchCreateRequest{Key: k} })
		other.create(&pb.WatchCreateRequest{Key: k})
		heap := liveHeap()
		for range 10 {
			revision, began := must(node.KV().Put(ctx, "k", make([]byte, 100<<10))), time.Now()
			if r := must(other.Recv()); r.GetHeader().GetRevision() != int64(revision) || time.Since(began) > 0 {
				t.Fatalf("revision %d came as %d, after %v", revision, r.GetHeader().GetRevision(), time.Since(began))
			}
		}
		time.Sleep(time.Minute)
		if grown := liveHeap() - heap; grown > 32<<20 {
			t.Errorf("a gigabyte of unread events takes %d MiB", grown>>20)
		}
		if r := must(stalled.Recv()); len(r.GetEvents()) != 1 {
			t.Errorf("the stalled stream goes on with %d events", len(r.GetEvents()))
		}
	})
}
