package raftnodetest

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
)

// The leases of v0.1.0 have a record each. Those granted after the raise are in blocks, with a journal of renewals.
func TestOldAndNewLeasesKeepTheirRenewalsThroughRestartsSnapshotsAndBackups(t *testing.T) {
	runOnFirstRelease(t, func(t *testing.T, c *Cluster, r release) {
		ctx := patient(t)
		sure(c.Restore("a", sure(r.files.Open("backup")), raftnode.RestoreConfig{SameCluster: true}))
		c.hosts["a"].pretend = func(e *env.Env) { e.Protocol = 1 }
		leases := c.Start("a", placed("a")).Leases()
		renewed := []lease.ID{sure(c.Node("a").KV().Get(ctx, "leased")).Lease, sure(leases.Grant(ctx, time.Hour)).ID}
		c.Stop("a")
		c.hosts["a"].pretend = nil
		node := c.Start("a", placed("a"))
		c.Eventually("the protocol to be raised", func() bool { return sure(node.Members().List(ctx)).Protocol > 1 })
		granted := sure(node.Leases().GrantMany(ctx, slices.Repeat([]time.Duration{time.Hour}, 1000)))
		for i := 0; i < len(granted); i += 100 {
			renewed = append(renewed, granted[i].ID)
		}
		time.Sleep(10 * time.Second)
		sure(node.Leases().RenewMany(ctx, renewed))

		// leads returns how much later than an unrenewed lease each renewed one ends.
		leads := func(node *raftnode.Node) (all []time.Duration) {
			remaining := map[lease.ID]time.Duration{}
			for l, err := range node.Leases().List(ctx, 0) {
				remaining[sure(l, err).ID] = l.Remaining
			}
			for _, id := range renewed {
				all = append(all, remaining[id]-remaining[granted[1].ID])
			}
			return all
		}
		want := leads(node)
		if slices.Min(want) < 9*time.Second {
			t.Fatalf("the renewals gained %v", want)
		}
		check := func(after string, node *raftnode.Node) {
			if got := leads(node); !slices.Equal(got, want) {
				t.Errorf("after %s the renewals have gained %v, want %v", after, got, want)
			}
		}
		c.Stop("a")
		node = c.Start("a", placed("a"))
		check("a restart", node)

		added := sure(node.Members().Add(ctx, "e"))
		c.Start("e")
		sure(0, added.Wait(ctx))
		check("a snapshot", c.Node("e"))

		var backup bytes.Buffer
		sure(c.Node("e").Backup(ctx, &backup))
		c.Kill("a")
		c.Kill("e")
		sure(c.Restore("f", &backup, raftnode.RestoreConfig{NewCluster: "copy"}))
		check("a restore", c.Start("f"))
	})
}
