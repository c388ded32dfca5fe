package raftnode_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

func TestClusterGrowsAndShrinksUnderLoad(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		load := c.write(2*ms, "b", "c")
		c.Start("d")
		c.Start("e")
		c.done(c.members("b").Set(c.ctx, []string{"a", "b", "c", "d", "e"}, nil))
		c.wantRoster("a b c d e")
		c.done(c.members("e").Demote(c.ctx, "D"))
		c.wantRoster("a b c (d) e")
		c.awaitState("d", raftnode.Learner)
		c.done(c.members("d").Promote(c.ctx, c.member("d").ID.String()))
		c.done(c.members("b").Set(c.ctx, []string{"b", "c", "e"}, []string{"d"}))
		c.wantRoster("b c (d) e")
		load.verifyUndisturbed(50*ms, "b", "c", "d", "e")
	})
}

func TestAddThatTimedOutAfterCommittingIsTheSameOperationWhenRetried(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.put("b", "warm", "")
		c.Start("d")
		c.Cut("a", "b")
		_, err := c.members("b").Add(within(t, 300*ms), "d", membership.WithKey("ticket"))
		wantError(t, err, raftnode.ErrOutcomeUnknown)
		c.started(c.members("a").Operation(c.ctx, "ticket"))

		c.Heal()
		c.done(c.members("b").Add(c.ctx, "D", membership.WithKey("ticket")))
		c.wantRoster("a b c d")
		if ops, err := c.members("c").Operations(c.ctx); err != nil || len(ops) != 1 {
			t.Fatalf("the operations are %+v, %v; want one", ops, err)
		}
	})
}

func TestAddRetriedAfterTheMemberWasRemovedLeavesItRemoved(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.Start("d")
		c.done(c.members("a").Add(c.ctx, "d", membership.WithKey("ticket")))
		c.done(c.members("a").Remove(c.ctx, "d"))
		for _, host := range []string{"a", "b", "c"} {
			c.Restart(host)
		}
		c.done(c.members("b").Add(c.ctx, "d", membership.WithKey("ticket")))
		time.Sleep(3 * time.Second)
		c.wantRoster("a b c")
		c.awaitState("d", raftnode.Removed)
	})
}

func TestSecondReplaceTakesOverFromADeadNewcomer(t *testing.T) {
	for _, replaced := range []string{"c", "d"} {
		t.Run(replaced, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.lead("a")
				c.Start("d")
				c.Delay("d", 50*ms)
				first := c.started(c.members("a").Replace(c.ctx, "c", "d"))
				c.awaitRoster("a b c (d)")
				c.Crash("d")
				c.blocked(first, `"d"`)

				c.Start("e")
				c.done(c.members("b").Replace(c.ctx, replaced, "e"))
				wantError(t, first.Wait(c.ctx), membership.ErrSuperseded)
				c.awaitRoster("a b e")
			})
		})
	}
}

func TestReplaceIsNotDoneUntilTheNewcomerKnowsItVotesAndCanStillBeRedirected(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Start("d")
		c.Delay("d", 20*ms)
		first := c.started(c.members("a").Replace(c.ctx, "c", "d"))
		c.Eventually("d to be given the vote", func() bool { return slices.Contains(strings.Fields(c.stale("a")), "d") })
		c.Crash("d")
		c.blocked(first, `"d"`)

		c.Start("e")
		c.done(c.members("b").Replace(c.ctx, "c", "e"))
		wantError(t, first.Wait(c.ctx), membership.ErrSuperseded)
		c.wantRoster("a b e")
	})
}

func TestSimultaneousRequestsFromTwoNodesBothFinish(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.Start("d")
		c.Start("e")
		var wg sync.WaitGroup
		for _, request := range []func() (*membership.Operation, error){
			func() (*membership.Operation, error) { return c.members("a").Add(c.ctx, "d") },
			func() (*membership.Operation, error) { return c.members("b").Replace(c.ctx, "c", "e") },
		} {
			wg.Go(func() {
				op, err := request()
				if err == nil {
					err = op.Wait(c.ctx)
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		c.wantRoster("a b d e")
	})
}

// stale returns what a host has applied of the roster.
func (c cluster) stale(host string) string {
	roster, _ := c.members(host).List(c.ctx, membership.Stale())
	return sketch(roster)
}

// The network takes half a millisecond each way, so stopping the leader at every
// half millisecond of a replace stops it between any two of its messages.
func TestNextLeaderFinishesAJointChangeWhereverTheLastDied(t *testing.T) {
	var seen sync.Map
	t.Cleanup(func() {
		for _, phase := range []string{"a b c (d)", "joint a b c d", "a b (c) d", "a b d"} {
			if _, ok := seen.Load(phase); !ok {
				t.Errorf("the leader never died with the roster at %q", phase)
			}
		}
	})
	for moment := range 14 {
		t.Run("", func(t *testing.T) {
			run(t, func(_ *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.lead("a")
				c.Start("d")
				c.done(c.members("a").Add(c.ctx, "d", membership.AsLearner()))
				load := c.write(10*ms, "b")
				time.Sleep(20 * ms)

				c.started(c.members("a").Replace(c.ctx, "c", "d", membership.WithKey("swap")))
				time.Sleep(time.Duration(moment) * ms / 2)
				seen.Store(c.stale("a"), true)
				c.Crash("a")
				// The steps that needed a healthy majority now proceed without a.
				c.done(c.members("b").Operation(c.ctx, "swap"))
				c.wantRoster("a b d")
				load.verify("b", "d")
			})
		})
	}
}

func TestRemovedLeaderHandsOverAndDisturbsNoElection(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		term := c.Node("a").Status().Term
		load := c.write(ms, "b", "c")
		c.done(c.members("a").Remove(c.ctx, "a"))
		load.verifyUndisturbed(30*ms, "b", "c")

		time.Sleep(10 * time.Second)
		c.wantRoster("b c")
		c.awaitState("a", raftnode.Removed)
		if now := c.Node("b").Status().Term; now != term+1 {
			t.Fatalf("the term went from %d to %d; a handover takes one", term, now)
		}
	})
}

func TestOnlyVoterIsReplacedThroughItself(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a")
		c.put("a", "k", "v")
		c.Start("b")
		c.done(c.members("a").Replace(c.ctx, "a", "b"))
		c.Crash("a")
		c.wantRoster("b")
		c.wantValue("b", "k", "v")
	})
}

func TestRequestThatMakesNoSenseIsRefusedAndChangesNothing(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		m := c.members("a")
		c.done(m.Add(c.ctx, "a", membership.WithKey("used")))
		before := c.roster()
		for _, refusal := range []struct{ got, want error }{
			{errorOf(m.Remove(c.ctx, "a")), membership.ErrNoVoter},
			{errorOf(m.Demote(c.ctx, "A")), membership.ErrNoVoter},
			{errorOf(m.Set(c.ctx, nil, []string{"a"})), membership.ErrNoVoter},
			{errorOf(m.Remove(c.ctx, "stranger")), membership.ErrUnknownMember},
			{errorOf(m.Replace(c.ctx, "stranger", "b")), membership.ErrUnknownMember},
			{errorOf(m.Add(c.ctx, "b", membership.WithKey("used"))), membership.ErrKeyReused},
			{errorOf(m.Add(c.ctx, "b,c")), membership.ErrBadName},
			{errorOf(m.Cancel(c.ctx, "unused")), membership.ErrUnknownOperation},
		} {
			wantError(t, refusal.got, refusal.want, raftnode.ErrNotApplied)
		}
		if after := c.roster(); after.Version != before.Version || len(after.Goal) != 1 {
			t.Fatalf("the roster went from %+v to %+v", before, after)
		}
	})
}

func TestVoterThatNeverStartsHoldsUpNothingAndCanBeCancelled(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		load := c.write(50*ms, "a")
		op := c.started(c.members("a").Add(c.ctx, "ghost"))
		c.blocked(op, `"ghost"`)
		c.started(c.members("a").Cancel(c.ctx, op.Key))
		wantError(t, op.Wait(c.ctx), membership.ErrCancelled)
		load.verifyUndisturbed(ms, "a")

		c.Start("ghost")
		wantError(t, c.Node("ghost").Ready(within(t, 5*time.Second)), raftnode.ErrNotMember)
		c.wantRoster("a")
	})
}

func TestHealthyVoterIsNotRemovedWhileAnotherIsDead(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Crash("c") // The leader has not noticed yet, since no connection closed.
		op := c.started(c.members("a").Remove(c.ctx, "b"))
		c.blocked(op, `"c"`)
		c.wantRoster("a b c")
		if safe, reason, err := c.members("b").CanStop(c.ctx, "b"); safe || err != nil {
			t.Fatalf("stopping b is called safe: %s, %v", reason, err)
		}

		c.done(c.members("a").Remove(c.ctx, "c"))
		check(t, op.Wait(c.ctx))
		c.wantRoster("a")
	})
}

func TestRemovedNodeIsToldWhoWhenAndWhy(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.Stop("c")
		date := time.Now().UTC().Format(time.DateOnly)
		ops := c.Client("ops")
		c.done(ops.Members().Remove(c.ctx, "c", membership.WithReason("rack retired")))
		check(t, ops.Close())
		c.Stop("a")
		c.Stop("b")
		time.Sleep(30 * 24 * time.Hour)
		c.ctx = within(t, time.Minute)
		for _, host := range []string{"a", "b", "c"} {
			c.Start(host)
		}

		c.awaitState("c", raftnode.Removed)
		_, err := c.Node("c").KV().Put(c.ctx, "k", nil)
		wantError(t, err, raftnode.ErrRemoved, raftnode.ErrNotApplied)
		wantWords(t, err.Error(), "ops", date, "rack retired")
		wantWords(t, c.Node("c").Status().WaitingFor, "ops", date, "rack retired")

		c.Isolate("c")
		c.Kill("c")
		c.Start("c", func(config *raftnode.Config) { config.StopWhenRemoved = true })
		wantError(t, c.awaitStop("c"), raftnode.ErrRemoved)

		c.Heal()
		op := c.started(c.members("a").Add(c.ctx, "c"))
		c.Start("c")
		check(t, op.Wait(c.ctx))
	})
}

func TestRemovedNodeRejoinsWhenAddedAndKeepsItsOldDataUntilPurged(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		id := c.member("c").ID
		c.done(c.members("c").Remove(c.ctx, "c"))
		c.awaitState("c", raftnode.Removed)
		c.put("a", "k", "v")
		time.Sleep(7 * time.Second)

		began := time.Now()
		c.done(c.members("a").Add(c.ctx, "C"))
		if took := time.Since(began); took > 100*ms {
			t.Fatalf("rejoining took %v of fake time; a waiting node is told at once", took)
		}
		c.wantValue("c", "k", "v")
		status := c.Node("c").Status()
		if status.ID != id || len(status.SetAside) != 1 || status.SetAside[0].Bytes == 0 {
			t.Fatalf("the status is %+v; want ID %s and one lot of data set aside", status, id)
		}
		check(t, c.Node("c").PurgeSetAside())
		if left := c.Node("c").Status().SetAside; len(left) != 0 {
			t.Fatalf("%+v is left after the purge", left)
		}
	})
}

func TestNodeThatSleptThroughEveryReplacementFindsItsWay(t *testing.T) {
	for _, removed := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			run(t, func(_ *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.Crash("c")
				c.Move("c")
				c.Start("d")
				c.Start("e")
				c.done(c.members("a").Set(c.ctx, []string{"c", "d", "e"}, nil))
				c.Crash("a")
				c.Crash("b")
				c.put("d", "k", "v")
				if removed {
					c.done(c.members("d").Remove(c.ctx, "c"))
				}

				c.Start("c")
				if removed {
					c.awaitState("c", raftnode.Removed)
				} else {
					c.Ready("c")
					c.wantValue("c", "k", "v")
				}
			})
		})
	}
}

func TestWatchReportsEveryChangeOfTheRoster(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		ctx, stop := context.WithCancel(c.ctx)
		var (
			wg     sync.WaitGroup
			events []string
		)
		wg.Go(func() {
			for event, err := range c.members("b").Watch(ctx) {
				if err != nil && !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
				if event.Member.Name != "" && event.Type != membership.EventHealth {
					events = append(events, string(event.Type)+" "+event.Member.Name+" "+event.Member.Role.String())
				}
			}
		})
		time.Sleep(10 * ms)
		c.Start("d")
		c.done(c.members("a").Replace(c.ctx, "a", "d"))
		time.Sleep(time.Second)
		stop()
		wg.Wait()

		want := []string{"joined d learner", "changed d voter", "changed a learner", "left a learner"}
		if !slices.Equal(events, want) {
			t.Fatalf("the events were %q, want %q", events, want)
		}
	})
}

func TestPolicyAdmitsSpreadsVotersAndReplacesTheDead(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		check(t, c.members("a").SetPolicy(c.ctx, membership.Policy{
			Open: true, Voters: 3, DeadAfter: 5 * time.Second, RemoveAfter: 20 * time.Second,
		}))
		zones := map[string]string{"b": "east", "c": "east", "d": "west"}
		for _, host := range []string{"b", "c", "d"} {
			c.Start(host, func(config *raftnode.Config) { config.Zone = zones[host] })
			c.Ready(host)
		}
		c.Eventually("one voter in each zone", func() bool {
			return slices.Contains([]string{"a b (c) d", "a (b) c d"}, sketch(c.roster()))
		})

		c.Crash("d")
		c.awaitRoster("a b c (d)")
		c.awaitRoster("a b c")
		c.Start("d")
		c.awaitState("d", raftnode.Removed)
		time.Sleep(5 * time.Second)
		c.wantRoster("a b c")
	})
}
