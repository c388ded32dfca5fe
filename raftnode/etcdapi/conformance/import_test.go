package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/servetest"
)

// These tests run "quorate import etcd", which is etcdapi.Import piped into a restore.

func importEtcd(t *testing.T, args ...string) *clientv3.Client {
	t.Helper()
	c, err := servetest.Import(t, quorate, "a", args...)
	check(t, err)
	return connect(t, c.Endpoints("a"))
}

func failure[Answer any](_ Answer, err error) error { return err }

func commit(t *testing.T, client *clientv3.Client, ops ...clientv3.Op) (revision int64) {
	t.Helper()
	r, err := client.Txn(t.Context()).Then(ops...).Commit()
	check(t, err)
	return r.Header.Revision
}

// contents returns the keys at a revision, and the leases, in a form that two servers must agree on.
func contents(t *testing.T, client *clientv3.Client, revision int64) (all []proto.Message) {
	t.Helper()
	keys, err := client.Get(t.Context(), "", clientv3.WithFromKey(), clientv3.WithRev(revision))
	check(t, err)
	for _, kv := range keys.Kvs {
		all = append(all, kv)
	}
	leases := pb.NewLeaseClient(client.ActiveConnection())
	list, err := leases.LeaseLeases(t.Context(), new(pb.LeaseLeasesRequest))
	check(t, err)
	blur(list)
	for _, l := range list.GetLeases() {
		described, err := leases.LeaseTimeToLive(t.Context(), &pb.LeaseTimeToLiveRequest{ID: l.GetID(), Keys: true})
		check(t, err)
		blur(described)
		described.Header = nil
		all = append(all, described)
	}
	return all
}

// firstEvents returns the first n events of a watch of every key, or the error that ends it.
func firstEvents(t *testing.T, client *clientv3.Client, from int64, n int) (events []proto.Message, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), servetest.Patience)
	defer cancel()
	for r := range client.Watch(ctx, "", clientv3.WithFromKey(), clientv3.WithRev(from)) {
		for _, event := range r.Events {
			events = append(events, event)
		}
		if r.Err() != nil || len(events) >= n {
			return events[:min(n, len(events))], r.Err()
		}
	}
	return nil, ctx.Err()
}

func wantEqual(t *testing.T, what string, ours, etcds []proto.Message) {
	t.Helper()
	if len(ours) != len(etcds) || len(etcds) == 0 {
		t.Fatalf("%s: etcd has %d, and we have %d", what, len(etcds), len(ours))
	}
	for i := range etcds {
		if !proto.Equal(ours[i], etcds[i]) {
			t.Fatalf("%s:\netcd: %s\nours: %s", what, show(etcds[i]), show(ours[i]))
		}
	}
}

// populate gives an etcd several pages of keys, with many versions, and leases of every kind of ID.
func populate(t *testing.T, etcd *clientv3.Client) {
	leases := []clientv3.LeaseID{clientv3.NoLease}
	for _, id := range []int64{0, 0, 1, -5, math.MaxInt64, math.MinInt64, 77} {
		granted, err := pb.NewLeaseClient(etcd.ActiveConnection()).LeaseGrant(t.Context(), &pb.LeaseGrantRequest{ID: id, TTL: 3600 + int64(len(leases))})
		check(t, err)
		leases = append(leases, clientv3.LeaseID(granted.GetID()))
	}
	for round := range 60 {
		ops := []clientv3.Op{clientv3.OpPut(keys[round%len(keys)], "")}
		for i := range 100 {
			n := (round*100 + i) * 7 % 2503
			if key := fmt.Sprint("k/", n); (round+i)%11 == 0 {
				ops = append(ops, clientv3.OpDelete(key))
			} else { // The last lease gets no key.
				ops = append(ops, clientv3.OpPut(key, fmt.Sprint(round), clientv3.WithLease(leases[(n+round)%(len(leases)-1)])))
			}
		}
		commit(t, etcd, ops...)
	}
	commit(t, etcd, clientv3.OpPut("large", strings.Repeat("v", 1500<<10)))
}

func TestAClientOfEtcdGoesOnWhereItWasAfterAnImport(t *testing.T) {
	t.Parallel()
	endpoint := startEtcd(t)
	etcd := connect(t, []string{endpoint})
	populate(t, etcd)
	latest := commit(t, etcd, clientv3.OpPut("z", "new"), clientv3.OpDelete("b"), clientv3.OpPut("a", "changed", clientv3.WithLease(-5)))
	ours, want := importEtcd(t, endpoint), contents(t, etcd, 0)
	wantEqual(t, "the keys and leases", contents(t, ours, 0), want)

	wantEvents, err := firstEvents(t, etcd, latest, 3)
	check(t, err)
	wantLatest := func() {
		t.Helper()
		events, err := firstEvents(t, ours, latest, 3)
		check(t, err)
		wantEqual(t, "the events of the latest revision", events, wantEvents)
		wantEqual(t, "the latest revision", contents(t, ours, latest), want)
	}
	wantLatest()
	resumed := ours.Watch(t.Context(), "", clientv3.WithFromKey(), clientv3.WithRev(latest+1), clientv3.WithPrevKV(), clientv3.WithCreatedNotify())
	<-resumed
	next, err := ours.Txn(t.Context()).If(clientv3.Compare(clientv3.ModRevision("a"), "=", latest)).
		Then(clientv3.OpPut("a", "again", clientv3.WithIgnoreLease()), clientv3.OpDelete("z"), clientv3.OpPut("b", "back")).Commit()
	if check(t, err); !next.Succeeded || next.Header.Revision <= latest {
		t.Fatalf("a write that is conditional on revision %d got %v", latest, next)
	}
	r := <-resumed
	if check(t, r.Err()); len(r.Events) != 3 || r.Events[0].PrevKv.GetModRevision() != latest || r.Events[0].Kv.GetVersion() != r.Events[0].PrevKv.GetVersion()+1 {
		t.Errorf("a watch from after revision %d has %v", latest, r.Events)
	}
	wantLatest()

	_, readErr := ours.Get(t.Context(), "a", clientv3.WithRev(latest-1))
	_, watchErr := firstEvents(t, ours, latest-1, 1)
	if !errors.Is(readErr, rpctypes.ErrCompacted) || !errors.Is(watchErr, rpctypes.ErrCompacted) {
		t.Errorf("of an older revision, a read got %v and a watch %v", readErr, watchErr)
	}
}

func TestImportOfAnEmptyEtcd(t *testing.T) {
	t.Parallel()
	ours := importEtcd(t, startEtcd(t))
	commit(t, ours, clientv3.OpPut("k", "v"))
	_, err := firstEvents(t, ours, 1, 1)
	check(t, err)
}

func TestImportOfACompactedEtcdThatWantsAPassword(t *testing.T) {
	t.Parallel()
	ctx, endpoint := t.Context(), startEtcd(t)
	etcd := connect(t, []string{endpoint})
	commit(t, etcd, clientv3.OpPut("kept", "1"), clientv3.OpPut("deleted", "2"))
	latest := commit(t, etcd, clientv3.OpDelete("deleted"))
	_, err := etcd.Compact(ctx, latest, clientv3.WithCompactPhysical())
	check(t, err)
	want := contents(t, etcd, 0)
	wantEvents, err := firstEvents(t, etcd, latest, 1)
	check(t, err)
	check(t, errors.Join(failure(etcd.UserAdd(ctx, "root", "secret")), failure(etcd.RoleAdd(ctx, "root")),
		failure(etcd.UserGrantRole(ctx, "root", "root")), failure(etcd.AuthEnable(ctx))))

	if _, err := servetest.Import(t, quorate, "a", endpoint); !strings.Contains(fmt.Sprint(err), "give a user and a password") {
		t.Errorf("with no password, the import got %v", err)
	}
	ours := importEtcd(t, endpoint, "--user", "root:secret")
	wantEqual(t, "the keys", contents(t, ours, 0), want)
	events, err := firstEvents(t, ours, latest, 1)
	check(t, err)
	wantEqual(t, "the events of the latest revision", events, wantEvents)
}

func TestImportRefusesAnEtcdThatChanges(t *testing.T) {
	t.Parallel()
	// etcd runs the change when the import asks for its first page of keys.
	changes := make(chan func() error, 1)
	endpoint := startEtcd(t, grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if r, ok := request.(*pb.RangeRequest); ok && !r.GetCountOnly() && len(changes) > 0 {
			if err := (<-changes)(); err != nil {
				return nil, err
			}
		}
		return handle(ctx, request)
	}))
	ctx, etcd := t.Context(), connect(t, []string{endpoint})
	leases := pb.NewLeaseClient(etcd.ActiveConnection())
	commit(t, etcd, clientv3.OpPut("k", "1"))
	for _, test := range []struct {
		want   string
		change func() error
	}{
		{"its revision went from 2 to 3", func() error { return failure(etcd.Put(ctx, "k", "2")) }},
		{"lease 9 (9 in hexadecimal) was granted", func() error { return failure(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 9, TTL: 3600})) }},
		{"lease 9 (9 in hexadecimal) ended", func() error { return failure(etcd.Revoke(ctx, 9)) }},
	} {
		changes <- test.change
		if _, err := servetest.Import(t, quorate, "a", endpoint); !strings.Contains(fmt.Sprint(err), "changed while it was read: "+test.want) {
			t.Fatalf("got the error %v, want %q", err, test.want)
		}
	}
}
