package leasesvc

import (
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

func (r *replica) requests() *leaseproto.Client { return (*leaseproto.Client)(r.Manager) }

func aliasedGrantOf(aliases ...int64) []byte {
	return rsm.Encode(&wire.LeaseCommand{Kind: kindGrant, Etcd: true, Aliases: aliases, TtlMillis: slices.Repeat([]uint64{1000}, len(aliases))})
}

func etcdCommandOf(kind wire.LeaseCommand_Kind, etcdID int64) []byte {
	return rsm.Encode(&wire.LeaseCommand{Kind: kind, Etcd: true, Ids: []uint64{uint64(etcdID)}})
}

// aliasTrial checks one replica against a map from etcd IDs to leases, whose TTLs are all a second.
type aliasTrial struct {
	*replica
	leases map[int64]modelAlias
	lastID lease.ID
}

type modelAlias struct {
	id       lease.ID
	deadline rsm.Time
}

// drawEtcdID mostly draws a number that the counter has just passed or will soon reach.
func (tr *aliasTrial) drawEtcdID(t *rapid.T) int64 {
	near := rapid.Map(rapid.Int64Range(-4, 8), func(n int64) int64 { return max(int64(tr.lastID)+n, 1) })
	known := rapid.SampledFrom(append(slices.Sorted(maps.Keys(tr.leases)), -1, math.MinInt64, math.MaxInt64))
	return rapid.OneOf(near, known).Draw(t, "etcd ID")
}

func (tr *aliasTrial) add(etcdID int64, id lease.ID) {
	tr.leases[etcdID], tr.lastID = modelAlias{id, tr.log.Now().Add(time.Second)}, id
}

func (tr *aliasTrial) choose(t *rapid.T) {
	aliases := []int64{tr.drawEtcdID(t), tr.drawEtcdID(t)}
	for i, status := range tr.apply(aliasedGrantOf(aliases...)).GetStatuses() {
		if _, taken := tr.leases[aliases[i]]; taken == (status == statusOK) {
			t.Fatalf("choosing %d gives %v among %v", aliases[i], status, tr.leases)
		} else if !taken {
			tr.add(aliases[i], tr.lastID+1)
		}
	}
}

func (tr *aliasTrial) grantPlain(t *rapid.T) {
	n := rapid.IntRange(1, 3).Draw(t, "leases")
	ids, next := idRange(tr.grant(n, time.Second), n), idRange(tr.lastID+1, n)
	taken := func(id lease.ID) bool { return tr.leases[int64(id)].id != 0 }
	if ids[0] < next[0] || slices.ContainsFunc(ids, taken) || ids[0] > next[0] && !slices.ContainsFunc(next, taken) {
		t.Fatalf("granted %v after %v, among %v", ids, tr.lastID, tr.leases)
	}
	for _, id := range ids {
		tr.add(int64(id), id)
	}
}

func (tr *aliasTrial) renew(t *rapid.T) {
	etcdID, want := tr.drawEtcdID(t), time.Duration(0)
	if l := tr.leases[etcdID]; l.deadline > tr.log.Now() {
		want, tr.leases[etcdID] = time.Second, modelAlias{l.id, tr.log.Now().Add(time.Second)}
	} else {
		delete(tr.leases, etcdID)
	}
	if got, err := tr.requests().RenewForEtcd(t.Context(), []int64{etcdID}); err != nil || got[0] != want {
		t.Fatalf("renewing %d gives %v and %v, want %v", etcdID, got, err, want)
	}
}

func (tr *aliasTrial) revoke(t *rapid.T) {
	etcdID := tr.drawEtcdID(t)
	if err := tr.requests().RevokeForEtcd(t.Context(), etcdID); errors.Is(err, lease.ErrNotFound) != (tr.leases[etcdID].id == 0) {
		t.Fatalf("revoking %d gives %v among %v", etcdID, err, tr.leases)
	}
	delete(tr.leases, etcdID)
}

func (tr *aliasTrial) endByID(t *rapid.T) {
	id, kind := lease.ID(tr.drawEtcdID(t)), rapid.SampledFrom([]wire.LeaseCommand_Kind{kindRevoke, kindReap}).Draw(t, "kind")
	tr.apply(commandOf(kind, id))
	maps.DeleteFunc(tr.leases, func(_ int64, l modelAlias) bool {
		return l.id == id && (kind == kindRevoke || l.deadline <= tr.log.Now())
	})
}

func (tr *aliasTrial) undo(t *rapid.T) {
	etcdID := tr.drawEtcdID(t)
	body := rapid.SampledFrom([][]byte{aliasedGrantOf(etcdID), etcdCommandOf(kindRevoke, etcdID), grantOf(2, time.Second)}).Draw(t, "command")
	tr.log.Commit(rsmtest.Step{Service: rsm.Leases, Apply: func(tx *rsm.Tx) ([]byte, error) {
		_, err := tr.service.Apply(tx, body)
		must(t, err)
		return nil, rsm.Reject(errors.New("undone"))
	}})
}

func (tr *aliasTrial) check(t *rapid.T) {
	page, err := tr.requests().Query(t.Context(), &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LIST, Etcd: true})
	must(t, err)
	view := rsm.NewView(tr.log.State(), rsm.Leases, 0)
	for i, etcdID := range page.GetEtcdIds() {
		if id := lease.ID(page.GetIds()[i]); id != tr.leases[etcdID].id || id != ResolveIn(view, etcdID) {
			t.Fatalf("lease %v is listed as %d, which resolves to %v, among %v", id, etcdID, ResolveIn(view, etcdID), tr.leases)
		}
	}
	n := tr.service.overlay.counters
	if records := tr.log.State().Len(); len(page.GetIds()) != len(tr.leases) || n != readCounters(view) || n.lastID != tr.lastID ||
		tr.lastID > 0 && records != 2+n.blocks+2*n.aliases {
		t.Fatalf("%v are listed, and the state has %d records and %+v, for %v", page.GetEtcdIds(), records, n, tr.leases)
	}
}

func TestAliasesAgreeWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			tr := &aliasTrial{replica: newReplica(t), leases: map[int64]modelAlias{}}
			t.Repeat(map[string]func(*rapid.T){
				"choose": tr.choose, "grant": tr.grantPlain, "renew": tr.renew, "revoke": tr.revoke, "end by ID": tr.endByID, "undo": tr.undo,
				"wait":    func(*rapid.T) { time.Sleep(time.Second / 2) },
				"restart": func(*rapid.T) { tr.restart() },
				"":        tr.check,
			})
		})
	})
}

func TestCounterPassesAliasesThatAreSetToTrapIt(t *testing.T) {
	r := newReplica(t)
	const traps = 70
	var aliases []int64
	for alias, stride := int64(traps+1), int64(1); len(aliases) < traps; alias, stride = alias+stride, min(2*stride, maxStride) {
		aliases = append(aliases, alias)
	}
	r.apply(aliasedGrantOf(aliases...))
	if id := r.grant(1, time.Hour); int64(id) <= aliases[traps-1] || id > traps*maxStride {
		t.Errorf("the next lease is %v, and the last alias %d", id, aliases[traps-1])
	}
	r.restart()
	for steps := 0; r.warm(); steps++ {
		if steps == 3 {
			t.Fatal("loading the leases scans the IDs that were skipped")
		}
	}
	if got := r.service.Counts(); got.Total != traps+1 || got.Unloaded != 0 {
		t.Errorf("the counts are %+v", got)
	}
}

func TestDeadlineOfTheLongestTTLDoesNotOverflow(t *testing.T) {
	if now := rsm.Time(100 * lease.MaxTTL); deadlineAfter(now, leaseproto.MaxEtcdTTL) != rsm.Never {
		t.Errorf("the deadline is %d", deadlineAfter(now, leaseproto.MaxEtcdTTL))
	}
}

func TestAliasedLeaseHasAnOwner(t *testing.T) {
	r := newReplica(t)
	r.as("alice", func(tx *rsm.Tx) error {
		_, err := r.service.Apply(tx.As(rsm.Leases), aliasedGrantOf(-7))
		return err
	})
	asked := func(caller string) []rsm.Reference {
		return slices.Collect(r.service.Affects(rsm.NewView(r.log.State(), rsm.Leases, 0), etcdCommandOf(kindRevoke, -7), []byte(caller)))
	}
	if want := []rsm.Reference{{Service: rsm.KV, Name: "quorate/lease/1"}}; !slices.Equal(asked("bob"), want) || asked("alice") != nil {
		t.Errorf("bob is asked about %v, and alice about %v", asked("bob"), asked("alice"))
	}
}

func TestRenewalForEtcdEndsOverdueLeasesWithinTheBudget(t *testing.T) {
	r := newReplica(t)
	first := r.grant(3, lease.MinTTL)
	for _, id := range idRange(first, 3) {
		must(t, r.attach(id, refs(attachmentBudget)...))
	}
	r.log.Commit(rsmtest.Step{Service: rsm.Leases, Apply: func(tx *rsm.Tx) ([]byte, error) {
		for _, id := range idRange(first, 3) {
			l, _ := r.service.read(tx, id)
			l.deadline = 0
			r.service.write(tx, id, l)
		}
		return nil, r.service.AttachForEtcd(tx.As(attacher), first, []byte("late"))
	}})
	r.apply(rsm.Encode(&wire.LeaseCommand{Kind: kindRenew, Etcd: true, Ids: []uint64{1, 2, 3}}))
	if got := len(r.released()); got != attachmentBudget+1 {
		t.Errorf("one command released %d references", got)
	}
	ttls, err := r.requests().RenewForEtcd(t.Context(), []int64{1, 2, 3})
	if counts := r.service.Counts(); err != nil || slices.Max(ttls) != 0 || counts.Total != 0 || counts.Reaped != 3 {
		t.Errorf("got %v and %v, and the counts are %+v", ttls, err, counts)
	}
}
