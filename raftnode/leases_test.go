package raftnode_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

func (c cluster) grant(host string, ttl time.Duration) lease.Lease {
	c.t.Helper()
	l, err := c.Node(host).Leases().Grant(c.ctx, ttl)
	check(c.t, err)
	return l
}

// grantMany grants n leases through a host, many at once.
func (c cluster) grantMany(host string, n int, ttl time.Duration) {
	c.t.Helper()
	const callers = 1000
	leases := c.Node(host).Leases()
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range n / callers {
				if _, err := leases.Grant(c.ctx, ttl); err != nil {
					c.t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if got := c.Node(host).Status().Leases; got != n {
		c.t.Fatalf("there are %d leases, want %d", got, n)
	}
}

// awaitEnd waits until a lease has ended, and returns when that was.
func (c cluster) awaitEnd(host string, id lease.ID) time.Time {
	c.t.Helper()
	c.Eventually("the lease to end", func() bool {
		return errors.Is(errorOf(c.Node(host).Leases().Lookup(c.ctx, id)), lease.ErrNotFound)
	})
	return time.Now()
}

func (c cluster) awaitNoLeases() {
	c.t.Helper()
	for _, host := range c.Running() {
		c.Eventually(host+" to have no lease", func() bool { return c.Node(host).Status().Leases == 0 })
	}
}

func TestLeaseLivesWhileRenewedAndTakesItsKeysWhenItEnds(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		l := c.grant("a", 3*time.Second)
		check(t, errorOf(c.Node("b").KV().Put(c.ctx, "k", []byte("v"), kv.WithLease(l.ID))))
		var err error
		for range 3 {
			time.Sleep(2 * time.Second)
			l, err = c.Node("c").Leases().Renew(c.ctx, l.ID)
			check(t, err)
		}
		c.wantValue("a", "k", "v")

		if late := c.awaitEnd("a", l.ID).Sub(l.Deadline); late < 0 || late > 100*ms {
			t.Fatalf("the lease ended %v after its holder's deadline", late)
		}
		wantError(t, errorOf(c.Node("b").KV().Get(c.ctx, "k")), kv.ErrNotFound)
		wantError(t, errorOf(c.Node("b").Leases().Renew(c.ctx, l.ID)), lease.ErrNotFound)
	})
}

func TestHundredThousandLeasesDueTogetherAreReapedWithoutSlowingWrites(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		began, term := time.Now(), c.Node("a").Status().Term
		c.grantMany("a", 100_000, 3*time.Second)
		if took := time.Since(began); took > time.Second {
			t.Fatalf("the deadlines are spread over %v", took)
		}
		time.Sleep(2500 * ms)

		load := c.write(5*ms, "a", "b")
		c.awaitNoLeases()
		load.verifyUndisturbed(10*ms, "c")
		if now := c.Node("a").Status().Term; now != term {
			t.Fatalf("the term went from %d to %d", term, now)
		}
	})
}

func TestLeaderThatDiesWhileReapingLeavesNoLeaseBehind(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const n = 10_000
		c.Found("a", "b", "c")
		c.lead("a")
		c.grantMany("a", n, 2*time.Second)
		for c.Node("a").Status().Leases == n {
			time.Sleep(ms)
		}
		c.Crash("a")
		if left := c.Node("b").Status().Leases; left == 0 {
			t.Fatal("the reaping was over before the crash")
		}
		c.Start("a")
		c.Ready("a")
		c.awaitNoLeases()
	})
}

func TestLeasesKeepTheirTimeThroughAnOutageLongerThanTheirTTL(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		hosts := []string{"a", "b", "c"}
		c.Found(hosts...)
		id := c.grant("a", 10*time.Second).ID
		time.Sleep(4 * time.Second)
		for _, host := range hosts {
			c.Crash(host)
		}
		time.Sleep(2 * time.Minute)
		for _, host := range hosts {
			c.Start(host)
		}

		back := time.Now()
		if left := c.awaitEnd("b", id).Sub(back); left < 6*time.Second || left > 7*time.Second {
			t.Fatalf("the lease had 6s left before the outage, and lasted %v after it", left)
		}
	})
}

func TestIdleClusterWithNoLeasesWritesNothing(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.awaitEnd("a", c.grant("a", time.Second).ID)
		time.Sleep(time.Second)
		before := fmt.Sprint(c.Node("a").Status())
		time.Sleep(20 * time.Second)
		if after := fmt.Sprint(c.Node("a").Status()); after != before {
			t.Fatalf("the status went from %s to %s", before, after)
		}
	})
}
