package raftnodetest

import (
	"errors"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
)

// These tests begin the history on the data of v0.1.0, which has none.

func runOnFirstRelease(t *testing.T, test func(*testing.T, *Cluster, release)) {
	defer failIfUnsure(t)
	all := releases(t)
	r := all[slices.IndexFunc(all, func(r release) bool { return r.version == "v0.1.0" })]
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		c.UseMachine(newShelf)
		test(t, c, r)
	})
}

func wantKeys(t *testing.T, keys *kv.Manager, revision uint64, want []kv.Entry) {
	t.Helper()
	if got := sure(keys.List(patient(t), "", kv.AtRevision(revision))); !reflect.DeepEqual(got, want) {
		t.Fatalf("at revision %d the keys are\n%+v, want\n%+v", revision, got, want)
	}
}

func without(entries []kv.Entry, keys ...string) []kv.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e kv.Entry) bool { return slices.Contains(keys, e.Key) })
}

func TestOldKeysEnterTheHistoryAndKeepFollowingTheirLeases(t *testing.T) {
	runOnFirstRelease(t, func(t *testing.T, c *Cluster, r release) {
		ctx, node := patient(t), r.startOn(c, "a", "a")
		r.startOn(c, "b", "b")
		c.Ready("a")
		keys := node.KV()
		leased, other := sure(keys.Get(ctx, "leased")), sure(keys.Get(ctx, "first epoch"))
		sure(keys.Put(ctx, "remote", nil, kv.WithLease(other.Lease)))
		latest := sure(keys.Put(ctx, "fenced", nil, kv.WithLease(leased.Lease)))
		old := sure(keys.List(ctx, ""))
		for _, e := range old {
			if e.Created != e.Revision || e.Version != 1 {
				t.Errorf("an old key is %+v", e)
			}
		}
		// The learner d was last seen with v0.1.0.
		if _, _, err := keys.DeleteRange(ctx, kv.Prefix("")); !errors.Is(err, raftnode.ErrIncompatible) || !errors.Is(err, raftnode.ErrNotApplied) {
			t.Fatalf("a transaction before the upgrade: %v", err)
		}
		if _, err := keys.Get(ctx, "leased", kv.AtRevision(leased.Revision)); !errors.Is(err, kv.ErrHistoryGone) {
			t.Errorf("a read of the past before the upgrade: %v", err)
		}
		sure(0, sure(node.Members().Remove(ctx, "d")).Wait(ctx))
		c.Eventually("the protocol to be raised", func() bool { return sure(node.Members().List(ctx)).Protocol > 1 })

		// The end of a lease is the history's first change.
		sure(0, node.Leases().Revoke(ctx, leased.Lease))
		wantKeys(t, keys, 0, without(old, "leased", "fenced"))
		result := sure(keys.Txn(ctx, kv.Txn{
			If:   []kv.Condition{kv.Key(other.Key).Created(kv.Equal, other.Revision), kv.Key(other.Key).Version(kv.Equal, 1)},
			Then: []kv.Op{kv.Put{Key: other.Key}},
		}))
		sure(0, node.Leases().Revoke(ctx, other.Lease))
		if got := sure(keys.Get(ctx, other.Key)); got.Revision != result.Revision || got.Created != other.Revision || got.Version != 2 {
			t.Errorf("an old key that was taken off its lease is %+v", got)
		}
		if _, err := keys.Get(ctx, "remote"); !errors.Is(err, kv.ErrNotFound) {
			t.Errorf("a key has outlived its lease: %v", err)
		}
		wantKeys(t, c.Node("b").KV(), latest, old)
	})
}

func TestACrashAsTheHistoryBeginsLosesNothing(t *testing.T) {
	runOnFirstRelease(t, func(t *testing.T, c *Cluster, r release) {
		sure(c.Restore("a", sure(r.files.Open("backup")), raftnode.RestoreConfig{SameCluster: true}))
		c.hosts["a"].pretend = func(e *env.Env) { e.Protocol = 1 }
		ctx, keys := patient(t), c.Start("a", placed("a")).KV()
		old, latest := sure(keys.List(ctx, "")), sure(keys.History(ctx)).Latest
		c.Stop("a")

		type crash struct {
			disk         *disk
			acknowledged bool
		}
		var (
			mu           sync.Mutex
			crashes      []crash
			acknowledged bool
		)
		live := c.hosts["a"].disk
		record := func() {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, crash{live.synced(), acknowledged})
		}
		c.hosts["a"].pretend = func(e *env.Env) {
			e.FS = errorfs.Wrap(e.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData { // Nothing else changes what a crash leaves.
					record()
				}
				return nil
			}))
		}
		first := kv.Txn{Then: []kv.Op{kv.Delete{Keys: kv.Key("remote")}, kv.Delete{Keys: kv.Key("first epoch")}}}
		keys = c.Start("a").KV()
		c.Ready("a")
		sure(keys.Txn(ctx, first))
		mu.Lock()
		acknowledged = true
		mu.Unlock()
		c.Stop("a") // This flushes the state.
		record()

		c.hosts["a"].pretend = nil
		applied := map[bool]int{}
		for _, crash := range crashes {
			c.setDisk("a", crash.disk)
			ctx, node := patient(t), c.Start("a")
			_, err := node.KV().Get(ctx, "remote")
			want, done := old, errors.Is(err, kv.ErrNotFound)
			if applied[done]++; done || crash.acknowledged {
				want = without(old, "remote", "first epoch")
			}
			c.Ready("a")
			wantKeys(t, node.KV(), 0, want)
			sure(node.KV().Txn(ctx, first))
			sure(0, node.Leases().Revoke(ctx, sure(node.KV().Get(ctx, "leased")).Lease))
			wantKeys(t, node.KV(), 0, without(old, "remote", "first epoch", "leased"))
			wantKeys(t, node.KV(), latest, old)
			c.Kill("a")
		}
		if applied[false] == 0 || applied[true] == 0 {
			t.Errorf("%d crashes came before the first change, and %d after", applied[false], applied[true])
		}
		t.Logf("%d crashes", len(crashes))
	})
}
