package raftnode_test

import (
	"context"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

// process is a node or a client.
type process interface {
	Leases() *lease.Manager
	KV() *kv.Manager
	Close() error
}

// fromNodeAndClient runs a test on three voters that "a" leads: once with a process
// that is the node "c", and once with one that is a client.
func fromNodeAndClient(t *testing.T, test func(t *testing.T, c cluster, p process, host string)) {
	t.Helper()
	for _, host := range []string{"c", "client"} {
		t.Run("host="+host, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.lead("a")
				if host == "client" {
					test(t, c, c.Client(host), host)
				} else {
					test(t, c, c.Node(host), host)
				}
			})
		})
	}
}

func (c cluster) session(p process, ttl time.Duration) *lease.Session {
	c.t.Helper()
	s, err := p.Leases().NewSession(c.ctx, ttl)
	check(c.t, err)
	c.t.Cleanup(s.Abandon)
	return s
}

func TestSessionStaysLiveThroughTheCrashOfTheLeader(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, _ string) {
		live := c.session(p, 10*time.Second).Context()
		time.Sleep(3 * time.Second)
		c.Crash("a")
		time.Sleep(12 * time.Second)
		check(t, context.Cause(live))
	})
}

func TestSessionRecoversFromAnOutageLongerThanItsTTL(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, _ string) {
		s := c.session(p, 6*time.Second)
		check(t, errorOf(p.KV().Put(c.ctx, "k", []byte("v"), kv.WithLease(s.ID()))))
		live := s.Context()
		c.Crash("a")
		c.Crash("b")
		time.Sleep(20 * time.Second)
		wantError(t, context.Cause(live), lease.ErrInJeopardy)

		c.Start("b")
		check(t, errorOf(s.AwaitLive(c.ctx)))
		c.wantValue("b", "k", "v")
	})
}

func TestSessionThatIsCutOffIsInJeopardyBeforeItsLeaseEnds(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, host string) {
		s := c.session(p, 2*time.Second)
		c.Isolate(host)
		c.awaitEnd("a", s.ID())
		if state := s.State(); state != lease.InJeopardy {
			t.Fatalf("the lease has ended, and its session is %s", state)
		}
		c.Heal()
		wantError(t, errorOf(s.AwaitLive(c.ctx)), lease.ErrSessionLost, lease.ErrNotFound)
	})
}

func TestSessionEndsWithItsNodeOrClientAndLeavesItsLease(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, _ string) {
		s := c.session(p, 3*time.Second)
		check(t, p.Close())
		wantError(t, context.Cause(s.Context()), lease.ErrSessionLost, raftnode.ErrClosed)

		resumed, err := c.Node("b").Leases().ResumeSession(c.ctx, s.ID())
		check(t, err)
		check(t, resumed.Close(c.ctx))
		wantError(t, errorOf(c.Node("a").Leases().Lookup(c.ctx, s.ID())), lease.ErrNotFound)
	})
}
