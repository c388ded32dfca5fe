package etcdapi

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// sourceAt opens a listener as an import's second endpoint. Edit sees each request, and then its answer.
func sourceAt(t *testing.T, listener *bufconn.Listener, edit func(message any)) *source {
	t.Helper()
	from := must(openSource(t.Context(), ImportConfig{Endpoints: []string{"down", "up"}},
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			if address == "down" {
				return nil, net.ErrClosed
			}
			return listener.DialContext(ctx)
		}),
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			edit(request)
			defer edit(reply)
			return invoke(ctx, method, request, reply, conn, options...)
		})))
	t.Cleanup(func() { _ = from.conn.Close() })
	return from
}

func TestImportBringsKeysAndLeasesWithTheirNumbers(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		listener := serve(t, c.Node("a"))
		ctx, conn := t.Context(), dial(t, listener)
		keys, plain := pb.NewKVClient(conn), grantLease(ctx, conn, 0, 9e9).GetID()
		for i := range int64(leasesAtOnce + 2) {
			must(putOnLease(ctx, conn, fmt.Sprint("\xff/", i), grantLease(ctx, conn, math.MaxInt64-1+i, 10).GetID()))
		}
		grantLease(ctx, conn, -1, 20)
		for _, key := range []string{"b", "\x00", "b", "a"} {
			must(putOnLease(ctx, conn, key, plain))
		}
		put(ctx, keys, "large", strings.Repeat("v", 5<<18))
		put(ctx, keys, "busy", "")

		// The source is far ahead of any clock, and has a key whose next version sets every skip.
		const ahead, version = 1 << 60, 1<<32 + 1
		shift := func(message any) {
			if r, ok := message.(*pb.RangeRequest); ok {
				r.Revision = 0
			}
			if r, ok := message.(*pb.RangeResponse); ok && len(r.GetKvs()) > 0 {
				if i := slices.IndexFunc(r.GetKvs(), func(kv *mvccpb.KeyValue) bool { return string(kv.GetKey()) == "busy" }); i >= 0 {
					r.Kvs[i].Version, r.Kvs[i].CreateRevision, r.Kvs[i].ModRevision = version, 2, ahead
				}
			}
		}
		all := &pb.RangeRequest{Key: everyKey, RangeEnd: everyKey}
		want := must(keys.Range(ctx, all))
		shift(want)
		var backup bytes.Buffer
		from := sourceAt(t, listener, shift)
		from.revision = ahead
		wantSame(t, must(importFrom(ctx, &backup, from)), ImportInfo{Revision: ahead, Keys: leasesAtOnce + 7, Leases: leasesAtOnce + 4})

		must(c.Restore("b", &backup, raftnode.RestoreConfig{NewCluster: "new"}))
		conn = dial(t, serve(t, c.Start("b")))
		keys = pb.NewKVClient(conn)
		got := must(keys.Range(ctx, all))
		if began := got.GetHeader().GetRevision(); began <= ahead || !slices.EqualFunc(got.GetKvs(), want.GetKvs(), func(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) }) {
			t.Fatalf("at revision %d the keys are %q, or their numbers differ", began, names(got.GetKvs()))
		}
		// The source has no event at that revision, so it can be read and not watched.
		must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("a"), Revision: ahead}))
		_, err := keys.Range(ctx, &pb.RangeRequest{Key: []byte("a"), Revision: ahead - 1})
		wantError(t, err, rpctypes.ErrGRPCCompacted)
		watch := must(pb.NewWatchClient(conn).Watch(ctx))
		_ = watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("a"), StartRevision: ahead}}})
		must(watch.Recv())
		wantSame(t, must(watch.Recv()).GetCompactRevision(), ahead+1)

		revisions := []int64{got.GetHeader().GetRevision()}
		for range 20 {
			revisions = append(revisions, put(ctx, keys, "busy", ""))
		}
		for i, revision := range revisions {
			wantSame(t, must(keys.Range(ctx, &pb.RangeRequest{Key: []byte("busy"), Revision: revision})).GetKvs()[0].GetVersion(), version+int64(i))
		}

		wantSame(t, describeLease(ctx, conn, plain), "8999999999 of 9000000000 [\x00 a b]")
		time.Sleep(9 * time.Second)
		wantSame(t, must(keepAlive(ctx, conn, math.MinInt64)), []int64{10})
		time.Sleep(3*time.Second + time.Second/2)
		wantSame(t, names(must(keys.Range(ctx, all)).GetKvs()), "\x00abbusylarge\xff/2")
		wantSame(t, must(keepAlive(ctx, conn, -1, math.MaxInt64)), []int64{20, 0})
	})
}

func TestAnImportsHistoryIsTrimmedAndEndsWithItsEpoch(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		ctx, listener := t.Context(), serve(t, c.Node("a"))
		latest := put(ctx, pb.NewKVClient(dial(t, listener)), "k", "v")
		var backup bytes.Buffer
		must(importFrom(ctx, &backup, sourceAt(t, listener, func(any) {})))
		isKept := func(name string) bool {
			watch := must(pb.NewWatchClient(dial(t, serve(t, c.Node(name)))).Watch(ctx))
			_ = watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: latest}}})
			must(watch.Recv())
			return len(must(watch.Recv()).GetEvents()) == 1
		}
		must(c.Restore("b", &backup, raftnode.RestoreConfig{NewCluster: "imported"}))
		imported := c.Start("b")
		wantSame(t, isKept("b"), true)

		backup.Reset()
		must(imported.Backup(ctx, &backup))
		must(c.Restore("c", &backup, raftnode.RestoreConfig{NewCluster: "restored"}))
		c.Start("c")
		wantSame(t, isKept("c"), false)

		if err := imported.KV().SetRetention(ctx, kv.Retention{Age: time.Minute}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(70 * time.Second)
		wantSame(t, isKept("b"), false)
		wantSame(t, must(imported.KV().History(ctx)).Bytes, 0)
	})
}

func TestImportFailsAndSaysWhy(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		listener := serve(t, c.Node("a"))
		ctx, conn := t.Context(), dial(t, listener)
		grantLease(ctx, conn, 7, 60)
		must(putOnLease(ctx, conn, "k", grantLease(ctx, conn, 255, 60).GetID()))
		onKey := func(edit func(*mvccpb.KeyValue)) func(any) {
			return func(reply any) {
				if r, ok := reply.(*pb.RangeResponse); ok && len(r.GetKvs()) > 0 {
					edit(r.GetKvs()[0])
				}
			}
		}
		revoke := func(*mvccpb.KeyValue) { must(pb.NewLeaseClient(conn).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 8})) }
		for _, test := range []struct {
			want string
			edit func(any)
		}{
			{"its revision went from", onKey(func(*mvccpb.KeyValue) { must(putOnLease(ctx, conn, "k", 255)) })},
			{"lease 8 (8 in hexadecimal) was granted", onKey(func(*mvccpb.KeyValue) { grantLease(ctx, conn, 8, 60) })},
			{"lease 8 (8 in hexadecimal) ended", onKey(revoke)},
			{`key "k": the value has 2097152 bytes`, onKey(func(kv *mvccpb.KeyValue) { kv.Value = make([]byte, 2<<20) })},
			{`kkk"...: the key has 5000 bytes`, onKey(func(kv *mvccpb.KeyValue) { kv.Key = bytes.Repeat(kv.GetKey(), 5000) })},
			{`key "k": it is on lease 9`, onKey(func(kv *mvccpb.KeyValue) { kv.Lease = 9 })},
			{`key "k": it cannot have version 0`, onKey(func(kv *mvccpb.KeyValue) { kv.Version = 0 })},
			{"lease 255 (ff in hexadecimal) lists other keys", onKey(func(kv *mvccpb.KeyValue) { kv.Lease = 0 })},
			{"lease 7 (7 in hexadecimal): it has 10001 keys", func(reply any) {
				if r, ok := reply.(*pb.LeaseTimeToLiveResponse); ok {
					r.Keys = make([][]byte, 10_001)
				}
			}},
		} {
			var backup bytes.Buffer
			if _, err := importFrom(ctx, &backup, sourceAt(t, listener, test.edit)); !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("got the error %v, want %q", err, test.want)
			}
			if _, err := c.Restore("b", &backup, raftnode.RestoreConfig{NewCluster: "new"}); err == nil {
				t.Fatalf("%s: the output can be restored", test.want)
			}
		}
	})
}

// pageThrough reads sorted keys as an import does. It returns them, and how many keys etcd would have counted.
func pageThrough(keys []string, limit int64) (read []string, counted int) {
	p := newPager()
	for p.limit = min(p.limit, limit); !p.done; p.limit = min(p.limit, limit) {
		r := p.request(1)
		from, _ := slices.BinarySearch(keys, string(r.GetKey()))
		to, _ := slices.BinarySearch(keys, string(r.GetRangeEnd()))
		if bytes.Equal(r.GetRangeEnd(), everyKey) {
			to = len(keys)
		}
		page := &pb.RangeResponse{More: to-from > int(r.GetLimit())}
		for _, key := range keys[from:min(to, from+int(r.GetLimit()))] {
			page.Kvs, read = append(page.Kvs, &mvccpb.KeyValue{Key: []byte(key)}), append(read, key)
		}
		counted += to - from
		p.advance(page)
	}
	return read, counted
}

func TestPagerReadsEveryKeyOnce(t *testing.T) {
	key := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 0xfe, 0xff}), 1, 5), func(key []byte) string { return string(key) })
	rapid.Check(t, func(t *rapid.T) {
		keys := slices.Compact(slices.Sorted(slices.Values(rapid.SliceOfN(key, 0, 80).Draw(t, "keys"))))
		if read, _ := pageThrough(keys, rapid.Int64Range(1, 4).Draw(t, "limit")); !slices.Equal(read, keys) {
			t.Fatalf("read %q of %q", read, keys)
		}
	})
}

func TestPagerDoesNotMakeEtcdCountTheRestForEachPage(t *testing.T) {
	keys := make([]string, 50_000)
	for i := range keys {
		keys[i] = fmt.Sprintf("/registry/pods/%06d/status", i)
	}
	// Ranges with no end would count each key 1,250 times.
	if _, counted := pageThrough(keys, 20); counted > 50*len(keys) {
		t.Errorf("each key is counted %d times", counted/len(keys))
	}
}
