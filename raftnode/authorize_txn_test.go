package raftnode_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// wantTxnsDenied tries each condition and operation alone, beside a write, and nested.
func (c tenants) wantTxnsDenied(caller *client.Client, conditions []kv.Condition, ops ...kv.Op) {
	c.t.Helper()
	for _, condition := range conditions {
		ops = append(ops, kv.Txn{If: []kv.Condition{condition}})
	}
	for i, op := range ops {
		for j, txn := range []kv.Txn{
			{Then: []kv.Op{op}},
			{Then: []kv.Op{op, kv.Put{Key: "bob/log"}}},
			{If: []kv.Condition{kv.Key("bob/none").Exists()}, Else: []kv.Op{kv.Txn{Then: []kv.Op{op}}}},
		} {
			c.wantDenied(fmt.Sprintf("case %d, form %d", i, j), failure(caller.KV().Txn(c.ctx, txn)))
		}
	}
}

func TestDocumentedHookProtectsKeysFromTransactionsAndRanges(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		alice, bob := c.tenant("alice"), c.tenant("bob")
		id, key := c.grant(alice, "alice/secret"), kv.Key("alice/1")
		revision := c.put("a", "alice/1", "v")
		c.wantTxnsDenied(bob, []kv.Condition{key.Absent(), kv.Prefix("").Exists()},
			kv.Put{Key: "alice/1"}, kv.Put{Key: "bob/1", Lease: id}, kv.Delete{Keys: key}, kv.Delete{Keys: kv.Between("alice/", "bob/z")},
			kv.Range{Keys: key, Revision: revision}, kv.Range{Keys: kv.From("bob/")}, kv.Count{Keys: kv.Prefix("bob")},
			kv.Txn{Else: []kv.Op{kv.Delete{Keys: key}}})
		c.wantDenied("batches", failure(bob.KV().DeleteInBatches(c.ctx, kv.Prefix(""))))
		c.wantDenied("the past", failure(bob.KV().Get(c.ctx, "alice/1", kv.AtRevision(revision))))
		c.wantDenied("the retention", bob.KV().TrimHistory(c.ctx, revision))

		own := kv.Prefix("bob/")
		check(t, failure(bob.KV().Txn(c.ctx, kv.Txn{If: []kv.Condition{own.Absent()}, Then: []kv.Op{kv.Put{Key: "bob/1"}, kv.Put{Key: "bob/2"}, kv.Range{Keys: own}}})))
		if n, err := bob.KV().Count(c.ctx, kv.Between("bob/1", "bob0")); n != 2 || err != nil {
			t.Errorf("bob has %d keys, %v", n, err)
		}
		if n, _, err := bob.KV().DeleteRange(c.ctx, own); n != 2 || err != nil {
			t.Errorf("bob deleted %d keys, %v", n, err)
		}
	})
}

func TestHookIsAskedAboutEachKeyThatARangeFinds(t *testing.T) {
	var asked func()
	hook := func(r auth.Request) error {
		if r.Key == "r/1" && r.Action == auth.WriteKey && asked != nil {
			asked()
		}
		if r.Key == "k/secret" || r.Action == auth.WriteKey && r.Key == "r/secret" {
			return fmt.Errorf("%s is private", r.Key)
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		bob, all := c.tenant("bob"), kv.Prefix("k/")
		c.put("a", "k/1", "v")
		before := c.put("a", "k/secret", "v")
		c.wantTxnsDenied(bob, []kv.Condition{all.Value(kv.Equal, []byte("v"))},
			kv.Range{Keys: all}, kv.Range{Keys: all, Limit: 1, Reverse: true}, kv.Count{Keys: all}, kv.Delete{Keys: all},
			kv.Txn{Then: []kv.Op{kv.Delete{Keys: kv.Key("k/1")}, kv.Range{Keys: all, Limit: 1}}})
		check(t, failure(bob.KV().Txn(c.ctx, kv.Txn{Then: []kv.Op{kv.Range{Keys: all, Limit: 1}, kv.Put{Key: "bob/log"}}})))

		check(t, failure(c.Node("a").KV().Delete(c.ctx, "k/secret")))
		c.wantTxnsDenied(bob, nil, kv.Range{Keys: all, Revision: before}, kv.Count{Keys: all, Revision: before})

		c.put("a", "r/1", "v")
		asked = func() { // The key appears after the range has been authorized.
			asked = nil
			c.put("a", "r/secret", "v")
			time.Sleep(time.Second)
		}
		_, _, err := bob.KV().DeleteRange(c.ctx, kv.Prefix("r/"))
		c.wantDenied("a key that came late", err)
		if n, err := bob.KV().Count(c.ctx, kv.Prefix("r/")); n != 2 || err != nil {
			t.Errorf("%d keys are left, %v", n, err)
		}
	})
}
