package raftnode_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// seeded runs a random test once for each of a number of seeds, which is in the
// name of each run.
func seeded(t *testing.T, short, long int, test func(*testing.T, cluster, *rand.Rand)) {
	t.Helper()
	if short = bubble.Size(short, 1); *soak {
		short = long
	}
	for seed := range uint64(short) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) { test(t, c, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

// variants returns the cases of a test, or under the race detector only the first. It is for cases
// that differ in their input, and run the same goroutines.
func variants[T any](cases ...T) []T { return cases[:bubble.Size(len(cases), 1)] }

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// Two nodes are scaled down to one and, after a delay, up to three. The delays tried are one
// message latency apart, so the second request interrupts every step of the first. Without -soak,
// each case tries only every third delay.
func TestScaleDownOvertakenByScaleUpEndsAtThreeVoters(t *testing.T) {
	var seen sync.Map
	t.Cleanup(func() {
		for _, phase := range []string{"a b", "joint a b", "a"} {
			if _, ok := seen.Load(phase); !ok {
				t.Errorf("the scale-down was never overtaken at %q", phase)
			}
		}
	})
	stride := 3
	if *soak {
		stride = 1
	}
	for i, leader := range []string{"a", "b"} {
		for j, restarted := range []bool{false, true} {
			if j != bubble.Size(j, i) {
				continue
			}
			for moment := (i + j) % stride; moment < 20; moment += stride {
				t.Run(fmt.Sprintf("leader=%s/restarted=%t/moment=%d", leader, restarted, moment), func(t *testing.T) {
					run(t, func(t *testing.T, c cluster) {
						c.Found("a", "b")
						c.lead(leader)
						c.put("b", "k", "v")

						down := c.started(c.members("a").Set(c.ctx, []string{"a"}, nil))
						time.Sleep(time.Duration(moment) * ms / 2)
						seen.Store(c.stale("a"), true)
						if restarted {
							c.Restart("b")
						}
						up := c.started(c.members("a").Set(c.ctx, []string{"a", "b", "c"}, nil))
						c.Start("c")

						check(t, up.Wait(c.ctx))
						if state := c.status(down).State; state == membership.Running {
							t.Fatalf("the scale-down is still %s", state)
						}
						c.wantRoster("a b c")
						for _, host := range c.Running() {
							c.wantValue(host, "k", "v")
						}
					})
				})
			}
		}
	}
}

// Each run replaces a voter ten times, killing the leader, the old node or the
// newcomer at a random moment of each.
func TestReplacementsFinishWhoeverIsKilled(t *testing.T) {
	seeded(t, 2, 100, func(t *testing.T, c cluster, random *rand.Rand) {
		voters := []string{"a", "b", "c"}
		c.Found(voters...)
		client := c.Client("operator").Members()
		load := c.write(25 * ms)
		for round := range bubble.Size(10, 4) {
			i := random.IntN(len(voters))
			old, newcomer := voters[i], fmt.Sprint("n", round)
			replaceUnderFire(t, c, client, random, old, newcomer)
			voters[i] = newcomer
			c.Kill(old)
			c.wantRoster(strings.Join(slices.Sorted(slices.Values(voters)), " "))
			c.Ready(voters...)
		}
		load.verify(voters...)
	})
}

func replaceUnderFire(t *testing.T, c cluster, client *membership.Manager, random *rand.Rand, old, newcomer string) {
	t.Helper()
	leader := c.Leader()
	startsFirst := random.IntN(2) == 0
	if random.IntN(3) == 0 { // The newcomer takes the old node's address.
		c.Crash(old)
		c.Swap(old, newcomer)
	}
	if startsFirst {
		c.Start(newcomer)
	}
	op := c.started(client.Replace(c.ctx, strings.ToUpper(old), newcomer))
	if !startsFirst {
		time.Sleep(time.Duration(random.IntN(300)) * ms)
		if status := c.status(op); status.State != membership.Running || !strings.Contains(status.WaitingFor, newcomer) {
			t.Fatalf("with the newcomer not started, the operation is %+v", status)
		}
		c.Start(newcomer)
	}

	time.Sleep(time.Duration(random.IntN(25_000)) * time.Microsecond)
	if victim := pick(random, leader, old, newcomer); slices.Contains(c.Running(), victim) {
		end := pick(random, c.Kill, c.Crash)
		synctest.Wait() // The cluster must not change between the check and the kill.
		state := c.Node(newcomer).Status().State
		end(victim)
		time.Sleep(time.Duration(random.IntN(1500)) * ms)
		if victim == newcomer && state != raftnode.Follower && state != raftnode.Leader {
			if status, err := op.Status(within(t, time.Second)); err == nil && status.State != membership.Running {
				t.Fatalf("the newcomer never knew that it had a vote, and the operation is %s", status.State)
			}
		}
		c.Start(victim)
	}
	check(t, op.Wait(c.ctx))
}

// A voter loses its disk. The leader, or the node on the new disk, is killed at a random moment
// while that node rejoins.
func TestSuccessionsFinishWhoeverIsKilled(t *testing.T) {
	seeded(t, 1, 40, func(_ *testing.T, c cluster, random *rand.Rand) {
		voters := []string{"a", "b", "c"}
		c.Found(voters...)
		load := c.write(25 * ms)
		for range bubble.Size(5, 2) {
			leader, wiped := c.Leader(), pick(random, voters...)
			c.Wipe(wiped)
			c.Start(wiped)
			time.Sleep(time.Duration(random.IntN(40_000)) * time.Microsecond)
			victim := pick(random, leader, wiped)
			pick(random, c.Kill, c.Crash)(victim)
			time.Sleep(time.Duration(random.IntN(1500)) * ms)
			c.Start(victim)
			c.Ready(voters...)
			c.awaitRoster("a b c")
		}
		load.verify(voters...)
	})
}
