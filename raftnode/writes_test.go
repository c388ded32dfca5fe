package raftnode_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

const ms = time.Millisecond

func TestWriteOnAnyNodeIsReadOnEveryNode(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		for _, writer := range c.Running() {
			c.put(writer, "k", writer)
			for _, reader := range c.Running() {
				c.wantValue(reader, "k", writer)
			}
		}
	})
}

func TestFoundingAndRestartWaitForNoElectionTimeout(t *testing.T) {
	for _, hosts := range [][]string{{"a"}, {"a", "b", "c"}} {
		t.Run(fmt.Sprint(len(hosts)), func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				began := time.Now()
				if len(hosts) == 1 {
					began = began.Add(2 * time.Second) // A lone founder first listens for former peers.
				}
				c.Found(hosts...)
				c.put("a", "k", "v")
				for _, host := range hosts {
					c.Crash(host)
				}
				for _, host := range hosts {
					c.Start(host)
				}
				c.wantValue("a", "k", "v")
				if took := time.Since(began); took > 200*ms {
					t.Fatalf("founding and restarting took %v of fake time", took)
				}
			})
		})
	}
}

func TestKilledLeaderIsReplacedAtOnce(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		leader, followers := c.Leader(), c.followers()
		load := c.write(ms, followers...)
		time.Sleep(50 * ms)
		c.Kill(leader)
		time.Sleep(100 * ms)
		load.verifyUndisturbed(100*ms, followers...)
	})
}

func TestSilentLeaderIsReplacedAndNoWriteIsLostOrRepeated(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		leader, followers := c.Leader(), c.followers()
		load := c.write(5*ms, followers...)
		time.Sleep(50 * ms)
		c.Crash(leader)
		time.Sleep(time.Second)
		c.Leader()
		c.Start(leader)
		load.verifyUndisturbed(5*time.Second, c.Running()...)
	})
}

func TestShutdownOfTheLeaderFailsNoWrite(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		leader, followers := c.Leader(), c.followers()
		load := c.write(ms, followers...)
		time.Sleep(50 * ms)
		own := make(chan error)
		go func() {
			_, err := c.Node(leader).KV().Put(c.ctx, "own", nil)
			own <- err
		}()
		time.Sleep(ms / 10)
		c.Stop(leader)
		check(t, <-own)
		time.Sleep(50 * ms)
		load.verifyUndisturbed(30*ms, followers...)
	})
}

func TestCutOffLeaderNeitherWritesNorReads(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		old := c.Leader()
		c.put(old, "k", "old")
		c.Isolate(old)
		_, err := c.Node(old).KV().Get(within(t, 200*ms), "k")
		wantError(t, err, context.DeadlineExceeded)
		_, err = c.Node(old).KV().Put(within(t, 200*ms), "k", []byte("lost"))
		wantError(t, err, context.DeadlineExceeded, raftnode.ErrOutcomeUnknown)

		c.put(c.Leader(), "k", "new")
		c.awaitWaiting(old, "a leader", "2 of the 3 voters")
		_, err = c.Node(old).KV().Put(within(t, 200*ms), "k", []byte("never sent"))
		wantError(t, err, context.DeadlineExceeded, raftnode.ErrNotApplied)
		wantWords(t, err.Error(), "no leader")
		if entry, err := c.Node(old).KV().Get(c.ctx, "k", kv.Stale()); err != nil || string(entry.Value) != "old" {
			t.Fatalf("a stale read gave %q, %v", entry.Value, err)
		}

		c.Heal()
		c.wantValue(old, "k", "new")
	})
}

func TestLoneVoterReadsItsLastWriteAfterLosingPower(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a")
		for i := range 20 {
			c.put("a", "k", fmt.Sprint(i))
			c.Crash("a")
			c.Start("a")
			c.wantValue("a", "k", fmt.Sprint(i))
		}
	})
}

func TestWholeClusterLosesPowerUnderLoad(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		load := c.write(2 * ms)
		for range 3 {
			time.Sleep(300 * ms)
			hosts := c.Running()
			for _, host := range hosts {
				c.Crash(host)
			}
			for _, host := range hosts {
				c.Start(host)
			}
		}
		load.verify(c.Running()...)
	})
}

// The proposer's command reaches the leader and commits, but the proposer hears nothing until the
// log has been truncated, and then catches up by snapshot.
func TestForwardedCommandHiddenBySnapshotIsAppliedOnce(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.put("b", "warm", "")
		c.Cut("a", "b")
		granted := make(chan error)
		go func() {
			_, err := c.Node("b").Leases().Grant(c.ctx, time.Hour)
			granted <- err
		}()
		c.Eventually("the grant to commit", func() bool { return c.Node("a").Status().Leases == 1 })
		c.Isolate("b")
		c.Crash("a") // What it had sent b is now lost for good.
		c.Start("a")
		for i := range 300 {
			c.put("a", "filler", fmt.Sprint(i))
		}
		time.Sleep(time.Second)

		c.Heal()
		err := <-granted
		wantError(t, err, raftnode.ErrOutcomeUnknown)
		wantWords(t, err.Error(), "snapshot")
		c.wantValue("b", "filler", "299")
		if leases := c.Node("b").Status().Leases; leases != 1 {
			t.Fatalf("one grant made %d leases", leases)
		}
	})
}

func TestClientWriteWhoseAnswerIsLostIsAppliedOnce(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		client := c.Client("client")
		status, err := client.NodeStatus(c.ctx)
		check(t, err)
		_, err = client.KV().Put(c.ctx, "warm", nil)
		check(t, err)
		for _, host := range c.Running() {
			c.Cut(host, "client")
		}
		granted := make(chan error)
		go func() {
			_, err := client.Leases().Grant(c.ctx, time.Hour)
			granted <- err
		}()
		c.Eventually("the grant to commit", func() bool { return c.Node(status.Name).Status().Leases == 1 })
		time.Sleep(10 * time.Second)
		c.Heal()
		check(t, <-granted)
		c.put("a", "after", "")
		if leases := c.Node("a").Status().Leases; leases != 1 {
			t.Fatalf("one grant made %d leases", leases)
		}
	})
}

func TestNewcomerCatchesUpOnALogThatWasCutBeforeItsAdmission(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		load := c.write(2*ms, "a", "b", "c")
		time.Sleep(time.Second)
		c.join("d")
		load.verifyUndisturbed(50*ms, "d")
	})
}

func TestLearnerCatchesUpThoughItsSnapshotOutlastsTheLog(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.KeepLog(20)
		c.foundLarge("a", "b", "c")
		for i := range 12 {
			c.put("a", fmt.Sprint("big/", i), strings.Repeat("x", kv.MaxValueBytes/2))
		}
		load := c.write(25*ms, "a")
		c.Start("d")
		c.Delay("d", 100*ms)

		began := time.Now()
		c.done(c.members("a").Add(c.ctx, "d"))
		// The log is truncated after 40 entries, which is a second of writes.
		if took := time.Since(began); took < 2*time.Second || took > 15*time.Second {
			t.Fatalf("catching up took %v of fake time; one snapshot takes a few seconds", took)
		}
		load.verifyUndisturbed(time.Second, "d")
	})
}

func TestInputPastALimitNeverReachesTheLog(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		node := c.Node("a")
		before := node.Status().Commit
		for name, call := range map[string]func() error{
			"key":       func() error { return errorOf(node.KV().Put(c.ctx, strings.Repeat("k", 4<<10+1), nil)) },
			"value":     func() error { return errorOf(node.KV().Put(c.ctx, "k", make([]byte, 1<<20+1))) },
			"short TTL": func() error { return errorOf(node.Leases().Grant(c.ctx, 99*ms)) },
			"long TTL":  func() error { return errorOf(node.Leases().Grant(c.ctx, 367*24*time.Hour)) },
			"name":      func() error { return errorOf(node.Members().Add(c.ctx, strings.Repeat("n", 254))) },
			"voters":    func() error { return errorOf(node.Members().Set(c.ctx, strings.Split("abcdefghij", ""), nil)) },
		} {
			t.Log(name)
			wantError(t, call(), raftnode.ErrLimit, raftnode.ErrNotApplied)
		}
		time.Sleep(time.Second)
		if after := node.Status().Commit; after != before {
			t.Fatalf("the log grew from %d to %d", before, after)
		}
		c.put("a", strings.Repeat("k", 4<<10), strings.Repeat("v", 1<<20))
	})
}

func errorOf[T any](_ T, err error) error { return err }
