package raftnode_test

import (
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

func freshLease(config *client.Config) { config.FreshLease = true }

func TestSuccessorIsReadyOnlyOnceTheOldSessionHasRunOut(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"))
		old := c.sessionOf(first)
		c.register(first, "svc/o")
		events := c.logObservers(c.members("a"))
		c.Isolate("one")

		// The old process's TTL is the one that counts.
		next := c.sessionOf(c.observe("two", observerNamed("o"), observerTTL(time.Second)))
		if late := time.Since(old.Deadline()); old.State() == lease.Live || late > time.Second || next.ID() != old.ID() {
			t.Fatalf("the successor was ready on lease %v, %v after the deadline of the session on lease %v", next.ID(), late, old.ID())
		}
		c.wantValue("a", "svc/o", "here")
		events.want()
	})
}

func TestFreshLeaseDoesNotPassOnTheLockOfAProcessThatIsCutOff(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"))
		old, err := lock.NewMutex(first.KV(), "m").Lock(c.ctx, c.sessionOf(first))
		check(t, err)
		c.Isolate("one")
		c.Observer("two", observerNamed("o"), freshLease)

		third := c.observe("third")
		_, err = lock.NewMutex(third.KV(), "m").Lock(within(t, 11*time.Second), c.sessionOf(third))
		if err != nil || old.Context().Err() == nil {
			t.Fatalf("the third process's hold: %v; the first's: %v", err, old.Context().Err())
		}
	})
}

func TestHolderThatReturnsWithinItsTTLKeepsItsName(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"), observerTTL(20*time.Second))
		session := c.sessionOf(first)
		c.Isolate("one")
		second := c.Observer("two", observerNamed("o"))
		time.Sleep(6 * time.Second)
		c.Heal()
		wantError(t, second.Ready(c.ctx), membership.ErrNameTaken)
		if session.State() != lease.Live {
			t.Fatalf("the holder's session is %s", session.State())
		}
	})
}

func TestPutOfAnEarlierProcessCannotLandOnItsSuccessorsLease(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		only := func(config *client.Config) { config.SeedsOnly = true }
		first := c.observe("one", observerNamed("o"), observerTTL(time.Second), c.clientSeeds("c"), only)
		id := c.sessionOf(first).ID()
		c.Isolate("one")
		put := make(chan error)
		go func() { put <- failure(first.KV().Put(c.ctx, "quorate/lock/m/late", nil, kv.WithLease(id))) }()
		second := c.observe("two", observerNamed("o"), c.clientSeeds("a"))
		c.Heal()

		if err := <-put; err == nil {
			t.Error("the displaced process put a key on its successor's lease")
		}
		check(t, failure(lock.NewMutex(second.KV(), "m").TryLock(c.ctx, c.sessionOf(second))))
	})
}
