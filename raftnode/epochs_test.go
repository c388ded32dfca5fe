package raftnode_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func (c cluster) backup(host string) *bytes.Buffer {
	c.t.Helper()
	var backup bytes.Buffer
	info, err := c.Node(host).Backup(c.ctx, &backup)
	check(c.t, err)
	if info.Bytes != int64(backup.Len()) || info.Index == 0 {
		c.t.Fatalf("a backup of %d bytes is described as %+v", backup.Len(), info)
	}
	return &backup
}

// restore restores a backup on a host, and waits until its node is ready.
func (c cluster) restore(host string, backup *bytes.Buffer, config raftnode.RestoreConfig, edits ...func(*raftnode.Config)) raftnode.NewEpoch {
	c.t.Helper()
	epoch, err := c.Restore(host, bytes.NewReader(backup.Bytes()), config)
	check(c.t, err)
	c.Start(host, edits...)
	c.Ready(host)
	return epoch
}

// recover recovers a host's stopped node, and waits until it is ready.
func (c cluster) recover(host string) raftnode.NewEpoch {
	c.t.Helper()
	epoch, err := c.Recover(host)
	check(c.t, err)
	c.Start(host)
	c.Ready(host)
	return epoch
}

func (c cluster) wantNoKey(host, key string) {
	c.t.Helper()
	_, err := c.Node(host).KV().Get(c.ctx, key)
	wantError(c.t, err, kv.ErrNotFound)
}

// pastEveryTimeout outlasts the longest wait between epochs, which is ten election timeouts.
var pastEveryTimeout = time.Duration(bubble.Size(30, 12)) * time.Second

var sameCluster = raftnode.RestoreConfig{SameCluster: true}

func TestBackupFromALaggingFollowerHasEveryAcknowledgedWrite(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Delay("c", 100*time.Millisecond)
		c.put("a", "latest", "write")
		backup := c.backup("c")

		c.restore("copy", backup, raftnode.RestoreConfig{NewCluster: "copy"})
		c.wantValue("copy", "latest", "write")

		c.Isolate("c")
		_, err := c.Node("c").Backup(within(t, 3*time.Second), new(bytes.Buffer))
		wantWords(t, fmt.Sprint(err), "no leader is known")
	})
}

func TestStalledBackupsHoldUpNoWriteAndAreBounded(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.put("a", "k", "before")
		var first io.Reader
		for range 4 {
			r, w := io.Pipe()
			defer r.Close()
			go func() { w.CloseWithError(errorOf(c.Node("a").Backup(c.ctx, w))) }()
			first = cmp.Or[io.Reader](first, r)
		}
		time.Sleep(time.Second)
		wantError(t, errorOf(c.Client("app").Backup(c.ctx, io.Discard)), raftnode.ErrLimit)
		c.put("a", "k", "after")

		var backup bytes.Buffer
		check(t, errorOf(backup.ReadFrom(first)))
		c.restore("copy", &backup, raftnode.RestoreConfig{NewCluster: "copy"})
		c.wantValue("copy", "k", "before")
		c.backup("a")
	})
}

func TestRestoredClusterGivesOutNoNumberTwice(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		old, before := c.Node("a"), c.Node("a").Status()
		kept, err := old.Leases().Grant(c.ctx, 5*time.Second)
		check(t, err)
		saved, err := old.KV().Put(c.ctx, "leased", nil, kv.WithLease(kept.ID))
		check(t, err)
		backup := c.backup("b")
		lost, err := old.Leases().Grant(c.ctx, time.Hour)
		check(t, err)
		seen := c.put("a", "lost", "write")
		for _, host := range c.Running() {
			c.Wipe(host)
		}

		epoch := c.restore("a", backup, sameCluster)
		node := c.Node("a")
		if s := node.Status(); s.ClusterID != before.ClusterID || s.ID != before.ID || s.Epoch != epoch.Epoch || s.Epoch <= before.Epoch {
			t.Fatalf("%+v was restored as %+v, and is now %+v", before, epoch, s)
		}
		c.wantRoster("a")
		c.wantNoKey("a", "lost")
		// A watcher may have seen the lost write, wherever it resumes from.
		for _, revision := range []uint64{saved, seen} {
			for _, err := range node.KV().Watch(c.ctx, "", kv.After(revision)) {
				wantError(t, err, kv.ErrHistoryGone)
			}
		}
		if revision := c.put("a", "new", "write"); revision <= seen+1000 {
			t.Fatalf("revision %d follows %d", revision, seen)
		}
		fresh, err := node.Leases().Grant(c.ctx, time.Hour)
		if check(t, err); fresh.ID <= lost.ID {
			t.Fatalf("lease %v follows %v", fresh.ID, lost.ID)
		}
		_, err = node.Leases().Renew(c.ctx, lost.ID)
		wantError(t, err, lease.ErrNotFound)

		// The old lease has an ID from before the new epoch's jump in IDs, and still expires.
		c.Restart("a")
		c.wantValue("a", "leased", "")
		c.Eventually("the restored lease to run out", func() bool { return c.Node("a").Status().Leases == 1 })
		c.wantNoKey("a", "leased")
		if got := c.Node("a").Status().Epoch; got != epoch.Epoch {
			t.Fatalf("a restart went from epoch %d to %d", epoch.Epoch, got)
		}

		c.join("b", "c")
		c.wantValue("c", "new", "write")
	})
}

func TestForcedRecoveryLeavesNothingOfTheOldMembership(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Start("l")
		c.done(c.members("a").Add(c.ctx, "l", membership.AsLearner()))
		check(t, c.members("a").SetPolicy(c.ctx, membership.Policy{Open: true}))
		c.put("a", "k", "v")

		// The others are lost once the survivor has entered a joint configuration.
		c.SlowDisk("b", 50*time.Millisecond)
		c.SlowDisk("c", 50*time.Millisecond)
		c.Start("d")
		c.started(c.members("a").Replace(c.ctx, "c", "d", membership.WithKey("swap")))
		c.Eventually("a joint configuration", func() bool {
			roster, err := c.members("a").List(c.ctx, membership.Stale())
			return err == nil && roster.Joint
		})
		c.Isolate("a")
		// This reaches the survivor's log, and no other.
		_, err := c.members("a").Add(within(t, 10*time.Millisecond), "e", membership.WithKey("unapplied"))
		wantError(t, err, raftnode.ErrOutcomeUnknown)
		for _, host := range c.Running() {
			c.Crash(host)
		}
		c.Heal()

		c.recover("a")
		roster := c.roster()
		if sketch(roster) != "a" || len(roster.Goal) != 1 {
			t.Fatalf("the roster is %+v", roster)
		}
		operations, err := c.members("a").Operations(c.ctx)
		check(t, err)
		states := map[string]membership.State{}
		for _, op := range operations {
			states[op.Key] = op.State
		}
		if states["swap"] != membership.Cancelled || states["unapplied"] != membership.Cancelled {
			t.Fatalf("the operations are %+v", operations)
		}
		for key, state := range states {
			if state == membership.Running {
				t.Fatalf("%q is still running", key)
			}
		}
		if policy, err := c.members("a").Policy(c.ctx); err != nil || policy != (membership.Policy{}) {
			t.Fatalf("the policy is %+v, %v", policy, err)
		}
		c.wantValue("a", "k", "v")
		c.Start("e")
		c.awaitWaiting("e", "has not been added")
	})
}

func TestForcedRecoveryKeepsEntriesThatItDidNotKnowToBeCommitted(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Crash("c")
		// The write is acknowledged, but b never learns that it was committed.
		c.Delay("b", 20*time.Millisecond)
		time.Sleep(time.Second)
		c.put("a", "acknowledged", "write")
		c.Crash("b")
		c.Wipe("a")

		b, err := c.Inspect("b")
		check(t, err)
		behind, err := c.Inspect("c")
		check(t, err)
		if b.Commit >= b.LastIndex || behind.LastIndex >= b.LastIndex || len(b.Servers) != 3 {
			t.Fatalf("b holds %+v, and c %+v", b, behind)
		}
		if epoch := c.recover("b"); epoch.Index != b.LastIndex {
			t.Fatalf("%+v was recovered as %+v", b, epoch)
		}
		c.wantValue("b", "acknowledged", "write")
	})
}

func TestOldVoterDoesNoHarmAndKeepsItsDataUntilItIsAdded(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("b")
		member := c.Node("b").Status().ID
		c.Crash("a")
		c.put("b", "only in the old epoch", "write")
		c.Crash("c")
		c.Crash("b")

		epoch := c.recover("a")
		term := c.Node("a").Status().Term
		writes := c.write(100*time.Millisecond, "a")
		c.Start("b")
		c.awaitWaiting("b", "restored or recovered", "new epoch", `add "b"`)
		time.Sleep(pastEveryTimeout)
		if s := c.Node("b").Status(); s.Epoch != 1 || len(s.SetAside) > 0 {
			t.Fatalf("b is %+v", s)
		}
		c.wantRoster("a")

		c.done(c.members("a").Add(c.ctx, "b"))
		writes.verifyUndisturbed(100*time.Millisecond, "a", "b")
		c.wantNoKey("b", "only in the old epoch")
		if a, b := c.Node("a").Status(), c.Node("b").Status(); a.Term != term || b.ID != member || b.Epoch != epoch.Epoch || len(b.SetAside) != 1 {
			t.Fatalf("a is %+v, from term %d; b is %+v, and was %v", a, term, b, member)
		}
	})
}

// mistakes lists ways to wrongly prepare a new epoch on a host while the cluster of a, b and c
// works.
var mistakes = map[string]func(c cluster) (host string){
	"recover": func(c cluster) string {
		c.Stop("a")
		check(c.t, errorOf(c.Recover("a")))
		return "a"
	},
	"restore": func(c cluster) string {
		check(c.t, errorOf(c.Restore("x", c.backup("a"), sameCluster)))
		c.Stop("a")
		return "x"
	},
}

// outage takes c down for longer than any timeout, which leaves b with no leader.
func (c cluster) outage() {
	c.Stop("c")
	time.Sleep(pastEveryTimeout)
	c.Start("c")
}

func (c cluster) wantLivingCluster() {
	c.t.Helper()
	for _, host := range []string{"b", "c"} {
		c.wantValue(host, "k", "new")
		if s := c.Node(host).Status(); s.Epoch != 1 || len(s.SetAside) > 0 {
			c.t.Fatalf("%s is %+v", host, s)
		}
	}
}

func TestNewEpochDoesNotBeginBesideAClusterThatWorks(t *testing.T) {
	for name, mistake := range mistakes {
		for lead, edit := range map[string]func(*raftnode.Config){"seeds": func(*raftnode.Config) {}, "the roster": seeds()} {
			t.Run(name+", found through "+lead, func(t *testing.T) {
				run(t, func(t *testing.T, c cluster) {
					c.Found("a", "b", "c")
					c.put("a", "k", "old")
					host := mistake(c)
					c.put("b", "k", "new")
					c.Start(host, edit)
					c.awaitWaiting(host, "has had a leader", "move this directory away")
					c.outage()
					c.wantLivingCluster()
					if entry, err := c.Node(host).KV().Get(within(t, time.Second), "k", kv.Stale()); err == nil {
						t.Fatalf("%s serves %q", host, entry.Value)
					}

					// Stopping every node of the old cluster is how an operator confirms that it is
					// to be replaced.
					c.Stop("b")
					c.Stop("c")
					c.wantValue(host, "k", "old")
				})
			})
		}
	}
}

func TestNewEpochDoesNotBeginDuringTheOldOnesElection(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Cut("b", "c")
		c.Cut("c", "b")
		c.Crash("a")
		time.Sleep(3 * time.Second)
		check(t, errorOf(c.Recover("a")))
		c.Start("a")
		time.Sleep(time.Second)
		c.Heal()
		c.awaitWaiting("a", "has had a leader")
	})
}

func TestRecoveredNodeRemembersAcrossARestartThatTheOldEpochWorked(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		mistakes["recover"](c)
		c.put("b", "k", "new")
		c.Start("a")
		c.awaitWaiting("a", "has had a leader")
		c.Stop("c")
		time.Sleep(3 * time.Second)
		c.Crash("a")
		c.Start("a")
		time.Sleep(pastEveryTimeout)
		c.awaitWaiting("a", "has had a leader")
		c.Start("c")
		c.wantLivingCluster()
	})
}

func TestOnlyVoterOfANewEpochStopsWhenTheOldEpochWorksAgain(t *testing.T) {
	for name, mistake := range mistakes {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				pinned := c.Node("a").Status().ClusterID.String()
				host := mistake(c)
				c.Stop("b")
				c.Stop("c")
				c.Start(host, func(config *raftnode.Config) { config.ClusterID = pinned })
				c.put(host, "k", "recovered")
				c.Start("b")
				c.Start("c")
				err := c.awaitStop(host)
				wantError(t, err, raftnode.ErrSecondCluster)
				wantWords(t, err.Error(), "epoch 1", "move this directory away", "quorate recover")
				wantError(t, errorOf(c.TryStart(host)), raftnode.ErrSecondCluster)
				c.put("b", "k", "new")
				c.wantLivingCluster()

				// The operator keeps the new epoch after all.
				c.Stop("b")
				c.Stop("c")
				c.recover(host)
				c.wantValue(host, "k", "recovered")
			})
		})
	}
}

func TestEpochThatBeganOutOfSightTakesNoNodeFromAClusterThatWorks(t *testing.T) {
	for name, mistake := range mistakes {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				host := mistake(c)
				// The new epoch gains a second voter, since an only voter would stop.
				c.Start("y", seeds(c.Address(host)))
				c.Isolate(host, "y")
				c.Start(host)
				c.done(c.members(host).Add(c.ctx, "y"))
				c.Heal()
				c.put("b", "k", "new")
				c.outage()
				c.wantLivingCluster()

				// Adding b to the new epoch does not make it leave a cluster that still accepts
				// writes.
				c.started(c.members(host).Add(c.ctx, "b"))
				c.outage()
				c.wantLivingCluster()
			})
		})
	}
}

func TestEpochThatFailsToBeginTakesNoNodeFromTheOld(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		c.lead("a")
		c.put("a", "k", "v")
		// Only a's log has this, and replaying it takes longer than b's timeout.
		c.Isolate("a")
		wantError(t, errorOf(c.Node("a").Propose(within(t, 10*ms), []byte("sleep 15000; nonsense"))), raftnode.ErrOutcomeUnknown)
		c.Crash("a")
		c.Wipe("c")
		c.Heal()

		check(t, errorOf(c.Recover("a")))
		c.Start("a")
		wantError(t, c.awaitStop("a"), errBroken)
		c.Stop("b")
		c.recover("b")
		c.wantValue("b", "k", "v")
	})
}

func TestNodesThatTheBackupNeverKnewFollowItsEpochAsBlankDisks(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		backup := c.backup("a")
		c.join("late", "removed")
		c.put("a", "lost", "write")
		c.done(c.members("a").Remove(c.ctx, "removed"))
		c.awaitState("removed", raftnode.Removed)
		session, err := c.Node("late").Leases().NewSession(c.ctx, time.Hour)
		check(t, err)
		c.Wipe("a")

		c.restore("a", backup, sameCluster)
		c.done(c.members("a").Set(c.ctx, []string{"a", "late", "removed"}, nil))
		for _, host := range []string{"late", "removed"} {
			c.Ready(host)
			c.wantNoKey(host, "lost")
			if s := c.Node(host).Status(); len(s.SetAside) != 1 {
				t.Fatalf("%s is %+v", host, s)
			}
		}
		wantError(t, session.Err(), raftnode.ErrNewEpoch)
	})
}

func TestDrillBesideALiveClusterGoesUnnoticed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		live := c.Client("app")
		session, err := live.Leases().NewSession(c.ctx, 3*time.Second)
		check(t, err)
		_, err = live.KV().Put(c.ctx, "k", []byte("live"), kv.WithLease(session.ID()))
		check(t, err)
		observer := c.Observer("o")
		observing, err := observer.Session(c.ctx)
		check(t, err)
		writes, before := c.write(100*time.Millisecond, "a", "b", "c"), c.Node("a").Status()

		var backup bytes.Buffer
		_, err = live.Backup(c.ctx, &backup)
		check(t, err)
		// The restored copy has a member's name, and shares the live cluster's DNS name.
		c.restore("drill", &backup, raftnode.RestoreConfig{NewCluster: "drill"}, func(config *raftnode.Config) {
			config.Name, config.Seeds = "a", nil
		})
		c.wantValue("drill", "k", "live")
		c.put("drill", "k", "drill")
		time.Sleep(3 * time.Second)
		writes.verifyUndisturbed(100*time.Millisecond, "a", "b", "c")
		drill, after := c.Node("drill").Status(), c.Node("a").Status()
		if drill.ClusterID == before.ClusterID || drill.Cluster != "drill" || drill.Leases != 1 || after.Term != before.Term {
			t.Fatalf("the drill is %+v; the live cluster went from %+v to %+v", drill, before, after)
		}

		// Even when the live cluster loses its quorum, nobody switches to the copy.
		c.Kill("b")
		c.Kill("c")
		_, err = live.KV().Get(within(t, 15*time.Second), "k")
		if s := c.Node("a").Status(); err == nil || errors.Is(err, kv.ErrNotFound) || s.Epoch != before.Epoch || len(s.SetAside) > 0 {
			t.Fatalf("a read gave %v, and a is %+v", err, s)
		}
		c.Start("b")
		if entry, err := live.KV().Get(c.ctx, "k"); err != nil || string(entry.Value) != "live" || session.Err() != nil {
			t.Fatalf("the client reads %q, %v; its session has %v", entry.Value, err, session.Err())
		}
		if check(t, observer.Ready(c.ctx)); observing.Err() != nil {
			t.Fatalf("the observer's session has %v", observing.Err())
		}
		roster, err := c.members("drill").List(c.ctx)
		if err != nil || sketch(roster) != "a (o)" || roster.Members[0].Address != c.Address("drill") || roster.Members[1].Healthy {
			t.Fatalf("the drill's roster is %+v, %v", roster, err)
		}
	})
}

func TestClientsAndObserversFollowANewerEpochAndLoseTheirSessions(t *testing.T) {
	for name, disaster := range map[string]func(c cluster, backup *bytes.Buffer){
		"restore": func(c cluster, backup *bytes.Buffer) {
			c.Wipe("a")
			c.Wipe("b")
			c.restore("new", backup, sameCluster)
		},
		"recover": func(c cluster, _ *bytes.Buffer) {
			c.Crash("a")
			c.Wipe("b")
			c.recover("a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) { followAfter(t, c, disaster) })
		})
	}
}

func followAfter(t *testing.T, c cluster, disaster func(cluster, *bytes.Buffer)) {
	c.Found("a", "b")
	app, observer := c.Client("app"), c.Observer("o")
	session, err := app.Leases().NewSession(c.ctx, 20*time.Second)
	check(t, err)
	observing, err := observer.Session(c.ctx)
	check(t, err)
	check(t, errorOf(observer.KV().Put(c.ctx, "svc/o", nil, kv.WithLease(observing.ID()))))
	id, backup := observer.Status().ID, c.backup("a")

	// What follows is not in the backup.
	late := c.Observer("late")
	check(t, late.Ready(c.ctx))
	held, err := lock.NewMutex(app.KV(), "job").Lock(c.ctx, session)
	check(t, err)
	keysEnded := make(chan error, 1)
	go func() {
		for _, err := range app.KV().Watch(c.ctx, "") {
			if err != nil {
				keysEnded <- err
			}
		}
	}()
	var watched atomic.Pointer[membership.Roster]
	go func() {
		for event, err := range app.Members().Watch(c.ctx) {
			if err == nil && event.Type == membership.EventRoster {
				watched.Store(&event.Roster)
			}
		}
	}()
	time.Sleep(100 * time.Millisecond)

	began := time.Now()
	disaster(c, backup)
	leader := c.Leader()
	check(t, errorOf(app.KV().Put(c.ctx, "after", nil)))
	if took := time.Since(began); took < 10*time.Second || took > 15*time.Second {
		t.Fatalf("the client followed after %v, want ten election timeouts", took)
	}
	c.wantValue(leader, "after", "")
	for _, s := range []*lease.Session{session, observing} {
		<-s.Done()
		wantError(t, s.Err(), client.ErrNewEpoch)
	}
	wantError(t, <-keysEnded, kv.ErrHistoryGone)
	c.Eventually("the watcher to be told the new roster", func() bool { return len(watched.Load().Goal) == 1 })

	check(t, errors.Join(observer.Ready(c.ctx), late.Ready(c.ctx)))
	if o := c.member("o"); !o.Healthy || o.ID != id || o.Lease == observing.ID() || !c.member("late").Healthy {
		t.Fatalf("the roster is %+v", c.roster())
	}
	c.wantNoKey(leader, "svc/o")

	fresh, err := app.Leases().NewSession(c.ctx, time.Minute)
	check(t, err)
	next, err := lock.NewMutex(app.KV(), "job").Lock(c.ctx, fresh)
	if check(t, err); next.Fence().Token <= held.Fence().Token {
		t.Fatalf("the fencing token %d follows %d", next.Fence().Token, held.Fence().Token)
	}
}
