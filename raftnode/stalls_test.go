package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func TestLeaderWhoseDiskStallsIsReplaced(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		load := c.write(20*ms, "b", "c")
		release := c.StallDisk("a")
		c.Eventually("another leader", func() bool {
			leader := c.Node("b").Status().Leader
			return leader == "b" || leader == "c"
		})
		load.verifyUndisturbed(2*time.Second, "b")
		release()
		load.verify("a")
	})
}

// The leader can commit nothing, and its heartbeats would keep b from voting for c.
func TestLeaderThatCanCommitNothingStepsDown(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.put("b", "k", "before")
		c.StallDisk("a")
		c.Cut("a", "c")
		c.Cut("c", "a")
		check(t, errorOf(c.Node("b").KV().Put(within(t, 5*time.Second), "k", []byte("after"))))
		c.wantValue("c", "k", "after")
	})
}

// Nothing commits, so neither follower is behind the commit index, and both answer heartbeats.
func TestFollowersWhoseDisksHangAreNotReportedHealthy(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.put("a", "k", "before")
		for _, host := range []string{"b", "c"} {
			c.wantValue(host, "k", "before")
			c.StallDisk(host)
		}
		// The checks must come before a steps down, since no member is healthy without a leader.
		wantError(t, errorOf(c.Node("a").KV().Put(within(t, 2*time.Second), "k", nil)), raftnode.ErrOutcomeUnknown)

		ctx := within(t, 100*ms)
		roster, err := c.members("a").List(ctx)
		check(t, err)
		for _, m := range roster.Members {
			if m.Healthy != (m.Name == "a") {
				t.Errorf("only a can store a write, and the roster has %+v", m)
			}
		}
		if safe, reason, err := c.members("a").CanStop(ctx, "a"); safe || err != nil {
			t.Errorf("asked whether a can stop, it says %t: %s, %v", safe, reason, err)
		}
	})
}

func TestDisksThatHangInAnIdleClusterAreNoticed(t *testing.T) {
	for _, hung := range [][]string{{"a"}, {"b", "c"}} {
		t.Run(strings.Join(hung, ""), func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.lead("a")
				time.Sleep(time.Second)
				var releases []func()
				for _, host := range hung {
					releases = append(releases, c.StallDisk(host))
				}
				time.Sleep(3200 * ms)
				for _, m := range c.roster().Members {
					waiting := c.Node(m.Name).Status().WaitingFor
					if sound := !slices.Contains(hung, m.Name); m.Healthy != sound || strings.Contains(waiting, "its disk") == sound {
						t.Errorf("the roster has %+v, which waits for %q", m, waiting)
					}
				}
				for _, release := range releases {
					release()
				}
				c.Ready("a", "b", "c")
			})
		})
	}
}

func TestLeaderThatCommitsNothingIsNotReady(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.put("a", "k", "before")
		c.StallDisk("b")
		c.StallDisk("c")
		err := errorOf(c.Node("a").KV().Put(within(t, 5*time.Second), "k", nil))
		wantWords(t, fmt.Sprint(err), "a majority of the voters has not stored")
		wantWords(t, c.Node("a").Status().WaitingFor, "a majority of the voters to store")
		c.wantValue("a", "k", "before")
	})
}

func TestWaitsBehindHungFollowersAreShownUnderWay(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		underWay := func() (stages []string) {
			for _, l := range c.Node("a").Status().Latencies {
				if l.RunningSeconds > 0.5 {
					stages = append(stages, l.Stage+l.Of)
				}
			}
			return stages
		}
		releases := []func(){c.StallDisk("b"), c.StallDisk("c")}
		for range 3 { // The third waits for an entry.
			go func() { _, _ = c.Node("a").KV().Put(t.Context(), "k", nil) }()
			time.Sleep(time.Second)
		}
		if got := underWay(); !slices.Equal(got, []string{"write", "queue", "replicationb", "replicationc"}) {
			t.Errorf("under way: %q", got)
		}
		for _, release := range releases {
			release()
		}
		time.Sleep(2 * time.Second)
		if got := underWay(); got != nil {
			t.Errorf("still under way: %q", got)
		}
	})
}

func TestStoppedMembersLagSurvivesAChangeOfLeader(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		for range 50 {
			c.put("c", "k", "v")
		}
		time.Sleep(time.Second)
		c.Kill("c")
		for range 10 {
			c.put("a", "k", "v")
		}
		for i, leader := range []string{"b", "a"} {
			time.Sleep(time.Second)
			c.lead(leader)
			time.Sleep(time.Second)
			if got, want := c.member("c").Lag, uint64(10+1+i+1); got != want { // Each leader adds an entry, and the first also dates the history.
				t.Errorf("under %s, the lag is %d, want %d", leader, got, want)
			}
			if m := c.member("c"); m.LagIsLowerBound || !m.LastContactIsLowerBound {
				t.Errorf("under %s, only the contact should be a lower bound: %+v", leader, m)
			}
		}
		c.Restart("a")
		c.Restart("b")
		c.Ready("a", "b")
		if got := c.member("c").Lag; got == 0 || got > 20 {
			t.Errorf("after a restart of the others, the lag is %d", got)
		}
		for _, leader := range []string{"a", "b"} {
			time.Sleep(time.Second)
			c.lead(leader)
			time.Sleep(time.Second)
			for _, m := range c.roster().Members {
				if down := m.Name == "c"; m.LagIsLowerBound != down || m.LastContactIsLowerBound != down {
					t.Errorf("after a restart of the others, under %s: %+v", leader, m)
				}
			}
		}
	})
}

func TestClientLeavesAServerWhoseDiskHasStalled(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		store := c.Client("client", func(config *client.Config) { config.Seeds = []string{c.Address("b")} }).KV()
		check(t, errorOf(store.Put(c.ctx, "k", nil)))
		c.StallDisk("b")
		check(t, errorOf(store.Put(within(t, 5*time.Second), "k", nil)))
		c.awaitWaiting("b", "its disk")
	})
}

func TestCloseDoesNotHangWithTheDisk(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		node, release := c.Node("a"), c.StallDisk("a")
		failed := make(chan error)
		go func() { failed <- errorOf(node.KV().Put(c.ctx, "k", nil)) }()
		time.Sleep(time.Second)
		wantWords(t, fmt.Sprint(node.Shutdown(within(t, time.Second))), "writes under way", "the disk has not answered")
		wantError(t, <-failed, raftnode.ErrOutcomeUnknown, raftnode.ErrClosed)

		release()
		<-node.Done()
		c.Start("a")
		c.put("a", "k", "v")
	})
}

func TestEitherEndOfASnapshotCanBeClosedAndStartedAgain(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		for i := range 4 {
			c.put("a", fmt.Sprint(i), strings.Repeat("x", kv.MaxValueBytes))
		}
		c.Start("b")
		c.Delay("b", 100*ms)
		c.started(c.members("a").Add(c.ctx, "b"))
		for _, host := range []string{"b", "a"} {
			c.awaitWaiting("b", "snapshot")
			time.Sleep(time.Second)
			began := time.Now()
			check(t, c.Node(host).Close())
			if took, status := time.Since(began), c.Node("b").Status(); took > 0 || status.Applied != 0 {
				t.Fatalf("closing %s took %v, with b at %+v", host, took, status)
			}
			c.Start(host)
		}
		c.Ready("b")
	})
}

func TestSlowLinkIsNotBuriedInCopiesOfForwardedCommands(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundLarge("a", "b", "c")
		c.lead("a")
		c.Delay("b", 50*ms)
		c.put("b", "small", "")
		var wg sync.WaitGroup
		for i := range 128 {
			wg.Go(func() {
				if _, err := c.Node("b").KV().Put(c.ctx, fmt.Sprint(i), make([]byte, 64<<10)); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		check(t, errorOf(c.Node("b").KV().Put(within(t, 500*ms), "small", nil)))
	})
}

func TestJoinersFirstWriteWaitsForItsSnapshot(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.started(c.members("a").Add(c.ctx, "d"))
		c.Start("d")
		c.put("d", "k", "v")
	})
}

func TestLeaderAndItsHeirCanShutDownTogether(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c", "d", "e")
		c.lead("a")
		time.Sleep(time.Second)
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { c.Stop("b") })
		wg.Go(func() { c.Stop("a") })
		time.Sleep(ms / 4)
		check(t, errorOf(c.Node("e").KV().Put(within(t, 200*ms), "k", nil)))
	})
}

func TestWaitOnARemovedNodeGoesOnUntilTheNodeIsClosed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		op := c.started(c.members("c").Add(c.ctx, "ghost"))
		ended := make(chan error, 1)
		go func() { ended <- op.Wait(c.ctx) }()
		c.done(c.members("a").Remove(c.ctx, "c"))
		time.Sleep(12 * time.Second)
		if len(ended) > 0 {
			t.Fatalf("the wait ended with the seat: %v", <-ended)
		}
		check(t, c.Node("c").Close())
		wantError(t, <-ended, raftnode.ErrClosed)
	})
}

func TestWatchesPastAConnectionsLimitAreRefusedAndTheRestServed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		members := c.Client("client").Members()
		ctx, cancel := context.WithCancel(c.ctx)
		var (
			wg              sync.WaitGroup
			served, refused atomic.Int64
		)
		for range 1010 {
			wg.Go(func() {
				for _, err := range members.Watch(ctx) {
					if err == nil {
						served.Add(1)
					} else if errors.Is(err, raftnode.ErrLimit) {
						refused.Add(1)
					}
				}
			})
		}
		time.Sleep(200 * ms)
		check(t, errorOf(members.List(c.ctx)))
		cancel()
		wg.Wait()
		if served.Load() != 1000 || refused.Load() != 10 {
			t.Fatalf("%d watches were served, and %d refused", served.Load(), refused.Load())
		}
	})
}
