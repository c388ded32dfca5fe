package leasesvc

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// prompt is how late a lease may end on a cluster that commits in a millisecond.
const prompt = 30 * time.Millisecond

// checkEndedOnce checks that each lease ended once, within slack of its deadline.
func checkEndedOnce(t *testing.T, r *replica, deadlines map[lease.ID]rsm.Time, slack time.Duration) {
	t.Helper()
	times := map[lease.ID]int{}
	for _, end := range r.released() {
		times[end.id]++
		if late := end.at.Sub(deadlines[end.id]); late < 0 || late > slack {
			t.Fatalf("lease %v ended %v after its deadline", end.id, late)
		}
	}
	for id := range deadlines {
		if times[id] != 1 {
			t.Fatalf("lease %v ended %d times", id, times[id])
		}
	}
}

func TestLeaseEndsPromptlyAfterItsDeadline(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, 1)
		defer c.lead(0)()
		deadlines := map[lease.ID]rsm.Time{}
		// The longest TTL comes first, so each later lease moves the reaper's ClockDue earlier.
		for _, ttl := range []time.Duration{3 * time.Minute, 10 * time.Second, 1500 * time.Millisecond, lease.MinTTL} {
			id, deadline := c.grantWatched(ttl)
			deadlines[id] = deadline
			time.Sleep(7 * time.Millisecond)
		}
		time.Sleep(4 * time.Minute)
		checkEndedOnce(t, c.replicas[0], deadlines, prompt)
	})
}

func TestRenewedLeaseIsNeverProposed(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, 1)
		defer c.lead(0)()
		r := c.replicas[0]
		id, _ := c.grantWatched(time.Second)
		for range 20 {
			time.Sleep(time.Second - 1)
			_, err := r.Renew(t.Context(), id)
			must(t, err)
		}
		deadline := r.log.Now().Add(time.Second)
		time.Sleep(2 * time.Second)
		checkEndedOnce(t, r, map[lease.ID]rsm.Time{id: deadline}, prompt)
		if got := c.seen().reaped; got != 1 {
			t.Errorf("the lease was proposed %d times", got)
		}
	})
}

func TestLeaderTicksOnlyWhileLeasesExistAndNothingElseCommits(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, 1)
		defer c.lead(0)()
		r := c.replicas[0]
		if time.Sleep(time.Minute); r.log.Index() != 0 {
			t.Fatalf("%d entries with no lease", r.log.Index())
		}

		id := c.grant(1, lease.MaxTTL)
		for range 20 {
			before := c.seen().ticks
			time.Sleep(electionTimeout / 2)
			if ticks := c.seen().ticks - before; ticks < 1 || ticks > 2 {
				t.Fatalf("%d ticks in half an election timeout", ticks)
			}
		}

		synctest.Wait()
		before := c.seen().ticks
		for range 100 {
			r.log.Commit()
			time.Sleep(electionTimeout / 10)
		}
		if ticks := c.seen().ticks - before; ticks > 0 {
			t.Fatalf("%d ticks although other entries moved the clock", ticks)
		}

		must(t, r.Revoke(t.Context(), id))
		last := r.log.Index()
		if time.Sleep(time.Minute); r.log.Index() != last {
			t.Fatalf("%d entries after the last lease ended", r.log.Index()-last)
		}
	})
}

func TestEveryLeaseEndsOnceThroughLostBatchesAndNewTerms(t *testing.T) {
	for seed := range uint64(6) {
		bubble.Run(t, func(t *testing.T) {
			t.Logf("seed %d", seed)
			random, losses := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
			c := newCluster(t, 2)
			c.latency = 10 * time.Millisecond
			c.lose = func() bool { return losses.IntN(4) == 0 }

			deadlines := map[lease.ID]rsm.Time{}
			for range 12 {
				ttl := lease.MinTTL + time.Duration(random.IntN(400))*time.Millisecond
				c.grant(random.IntN(400)+1, ttl)
				id, deadline := c.grantWatched(ttl)
				deadlines[id] = deadline

				leader := random.IntN(2)
				if r := c.replicas[leader]; random.IntN(4) == 0 {
					r.reload()
					r.warmWholly()
				}
				depose := c.lead(leader)
				time.Sleep(time.Duration(random.IntN(120)) * time.Millisecond)
				depose()
			}
			defer c.lead(random.IntN(2))()
			time.Sleep(5 * time.Second)

			for _, r := range c.replicas {
				checkEndedOnce(t, r, deadlines, 2*time.Second)
				if r.service.Counts().Total != 0 {
					t.Errorf("%d leases are left", r.service.Counts().Total)
				}
			}
			if s := c.seen(); s.lost == 0 || s.doubled > 0 || s.mostFlying > 1 {
				t.Errorf("want some batches lost, no ID in two at once, and one in flight: %+v", s)
			}
		})
	}
}

func TestNextTermFindsTheBatchesOfTheLast(t *testing.T) {
	for name, next := range map[string]int{"on the same node": 0, "on another": 1} {
		t.Run(name, func(t *testing.T) {
			bubble.Run(t, func(t *testing.T) {
				const leases = 4 * batchSize
				c := newCluster(t, 2)
				c.grant(leases, time.Second)
				c.latency = time.Minute
				c.lose = func() bool { return true }
				depose := c.lead(0)
				time.Sleep(2 * time.Second)
				c.each(func(r *replica) { r.log.Commit() })
				synctest.Wait()
				depose()
				if s := c.seen(); s.mostFlying != 1 || s.reaped != 0 {
					t.Fatalf("the term should have ended with a batch in flight: %+v", s)
				}

				c.latency, c.lose = time.Millisecond, nil
				defer c.lead(next)()
				time.Sleep(2 * prompt)
				if left, proposed := c.replicas[0].service.Counts().Total, c.seen().reaped; left != 0 || proposed != leases {
					t.Errorf("%d leases are left, and %d were proposed, of %d", left, proposed, leases)
				}
			})
		})
	}
}

func TestBatchesAreSizedByAttachments(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, 1)
		r := c.replicas[0]
		for _, id := range idRange(c.grant(8, time.Second), 8) {
			must(t, r.attach(id, refs(batchAttachments/2)...))
		}
		defer c.lead(0)()
		time.Sleep(time.Second + prompt)
		if s := c.seen(); s.batches != 4 || s.reaped != 8 || r.service.Counts().Total != 0 {
			t.Errorf("want 4 batches of 2, got %+v, with %d leases left", s, r.service.Counts().Total)
		}
	})
}

func TestBacklogAfterARestartDoesNotDelayAShortLease(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const leases = 30_000
		c := newCluster(t, 1)
		c.latency = 5 * time.Millisecond
		r := c.replicas[0]
		c.grant(leases, lease.MinTTL)
		time.Sleep(time.Minute)
		r.log.Commit()
		r.restart()

		id, deadline := c.grantWatched(lease.MinTTL)
		defer c.lead(0)()
		for r.warm() {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(deadline.Sub(r.log.Now()) + 2*prompt)
		checkEndedOnce(t, r, map[lease.ID]rsm.Time{id: deadline}, 2*prompt)
		if left := r.service.Counts().Total; left < leases/4 {
			t.Fatalf("only %d leases are left: the reaper is not paced", left)
		}

		time.Sleep(time.Second)
		if left, proposed := r.service.Counts().Total, c.seen().reaped; left != 0 || proposed != leases+1 {
			t.Errorf("%d leases are left, and %d were proposed, of %d", left, proposed, leases+1)
		}
	})
}

func TestFollowerDropsEndedLeases(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, 2)
		c.grant(1, lease.MaxTTL)
		c.grant(8*sweepSlack, time.Second)
		for range 8 {
			ids := idRange(c.grant(leaseproto.MaxPerRequest, lease.MaxTTL), leaseproto.MaxPerRequest)
			c.each(func(r *replica) { r.apply(commandOf(kindRevoke, ids...)) })
		}
		depose := c.lead(0)
		time.Sleep(2 * time.Second)
		depose()
		for i, r := range c.replicas {
			if x := &r.service.index; x.table.len != 1 || x.table.overdue != 0 || x.filed() > sweepSlack+1 {
				t.Errorf("replica %d files %d IDs for %d leases, %d overdue", i, x.filed(), x.table.len, x.table.overdue)
			}
		}
		c.each(func(r *replica) {
			must(t, r.Revoke(t.Context(), 1))
			if x := &r.service.index; x.filed() != 0 || len(x.table.pages) != 0 {
				t.Errorf("with no lease left, %d IDs are filed and %d pages kept", x.filed(), len(x.table.pages))
			}
		})
	})
}

func TestGrantsThroughAFollowerCannotOutrunTheReaper(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const backlog = maxOverdue + 8000
		c := newCluster(t, 2)
		c.latency = 50 * time.Millisecond // The reaper manages 4,000 leases a second.
		c.grant(backlog, lease.MinTTL)
		time.Sleep(time.Second)
		defer c.lead(0)()
		follower := c.replicas[1].service
		for range backlog / firedPerCommit {
			c.each(func(r *replica) { r.log.Commit() })
		}

		// The throttle first admits a thousand grants, so the backlog is
		// only sure to shrink over some two dozen batches.
		ctx, cancel := context.WithTimeout(t.Context(), 1800*time.Millisecond)
		defer cancel()
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() { // Unchecked, these would grant 64,000 a second.
				for ctx.Err() == nil && pass(ctx, follower, grantOf(32, lease.MinTTL)) == nil {
					c.grant(32, lease.MinTTL)
					time.Sleep(2 * time.Millisecond)
				}
			})
		}
		callers.Wait()
		left := follower.Counts().Total
		if granted := left + c.seen().reaped - backlog; left >= backlog || granted < 2000 {
			t.Errorf("%d leases were granted and %d are left of %d: want both to make progress", granted, left, backlog)
		}
	})
}

// pass waits for the throttle, as a replica does for a caller.
func pass(ctx context.Context, s *Service, command []byte) error {
	if inspection, _ := s.Inspect(command); inspection.Held != nil {
		select {
		case <-inspection.Held:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func TestThrottleHoldsOnlyGrantsAndOnlyUnderABacklog(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s := New()
		throttle := func(command []byte) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return pass(ctx, s, command)
		}
		grant := grantOf(1, time.Hour)

		s.throttle.update(maxOverdue, 1_000_000, 0)
		must(t, throttle(grant))
		s.throttle.update(maxOverdue+1, maxDebt, 0)
		must(t, throttle(commandOf(kindRenew, 1)))
		must(t, throttle(commandOf(kindRevoke, 1)))
		if err := throttle(grant); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a grant under the throttle: %v", err)
		}

		waited := make(chan error)
		go func() { waited <- throttle(grant) }()
		synctest.Wait()
		must(t, s.Load(rsm.NewView(newReplica(t).log.State(), rsm.Leases, 0)))
		must(t, <-waited)
	})
}

func TestReapersStepAfterACommitAllocatesNothing(t *testing.T) {
	r := newReplica(t)
	r.grant(10, time.Hour)
	task := r.service.Lead(rsm.Leadership{})[0]
	if n := testing.AllocsPerRun(10, func() { _, _ = task.Step(rsm.Moment{}, rsm.StateChanged{}) }); n > 0 {
		t.Errorf("a step makes %v allocations", n)
	}
}

func TestTickOfAnOldLeaderApplies(t *testing.T) { newReplica(t).apply(commandOf(kindTick)) }
