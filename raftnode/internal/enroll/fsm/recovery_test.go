package fsm_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

var errDamage = errors.New("a bad checksum")

func TestLeaderlessMemberFindsAMovedPeerThroughItsSeeds(t *testing.T) {
	w := newWorld(t, 1)
	nodes := w.found(w.uuid(), 1, "a", "b", "c")
	a, b := nodes[0], nodes[1]
	nodes[2].crash()
	w.setLeader(a.cluster, 0)
	b.config.Claim.Address, a.config.Seeds = address("new"), addresses("new")
	b.boot().serve()
	job := a.boot().serve()
	w.run(timeout)
	a.wantWaiting(job, `no answer from "c"`)
	if !slices.Contains(a.greeted, fsm.Greet{Seat: 2, Address: address("new")}) {
		t.Fatalf("a greeted %v", a.greeted)
	}

	w.setLeader(a.cluster, 1)
	w.run(2 * timeout)
	calls := len(w.trace)
	if w.run(time.Minute); len(w.trace) > calls {
		t.Fatalf("with a leader, the members still make calls: %v", w.trace[calls])
	}
}

func TestDamagedDirectoryKeepsItsDataUntilTheOthersHaveALeader(t *testing.T) {
	w := newWorld(t, 1)
	c := w.found(w.uuid(), 1, "a", "b", "c")[2]
	c.damage = errDamage
	c.boot()
	w.setLeader(c.cluster, 0)
	c.wantEnd(c.start(fsm.CheckNotAlone{}), nil)
	job := c.start(fsm.ReplaceDamaged{})
	w.run(30 * timeout)
	if c.wantWaiting(job, errDamage.Error()); c.asides != 0 || c.fsm.ProbeAnswer().GetSeat() != 0 {
		t.Fatalf("it set its data aside %d times, and answers %v", c.asides, c.fsm.ProbeAnswer())
	}
	w.setLeader(c.cluster, 1)
	w.run(timeout)
	if c.wantEnd(job, nil); c.asides != 1 {
		t.Fatalf("it set its data aside %d times", c.asides)
	}
}

func TestDamagedOnlyMemberFailsAfterListening(t *testing.T) {
	w := newWorld(t, 1)
	a := w.found(w.uuid(), 1, "a")[0]
	a.damage = errDamage
	job := a.boot().start(fsm.CheckNotAlone{})
	w.run(1990 * ms)
	a.wantWaiting(job, "")
	w.run(20 * ms)
	a.wantEnd(job, errDamage)
}

func TestRemovedNodeStoresItsTombstoneAndKeepsItsData(t *testing.T) {
	w := newWorld(t, 1)
	a := w.found(w.uuid(), 1, "a")[0]
	job := a.boot().start(fsm.Removed{Tombstone: &wire.Tombstone{Seat: 1, Name: "a"}, AskOnce: true})
	w.run(timeout)
	if a.wantEnd(job, rsm.ErrRemoved); a.disk.Tombstone == nil || a.asides != 0 {
		t.Fatalf("it stored %+v, and set its data aside %d times", a.disk, a.asides)
	}
}

func TestWhenANewEpochBegins(t *testing.T) {
	// Node a is recovered from a cluster of five voters. The others all stop at the time gone.
	const gone = 30 * timeout
	for name, c := range map[string]struct {
		running int
		leader  rsm.Seat
		begins  time.Duration
	}{
		"no member":              {0, 0, 2 * timeout},
		"a minority":             {2, 0, 3 * timeout},
		"a majority":             {3, 0, gone + 10*timeout},
		"a member with a leader": {1, 2, gone + 10*timeout},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			nodes := w.found(w.uuid(), 1, "a", "b", "c", "d", "e")
			a := nodes[0]
			for _, n := range nodes[1+c.running:] {
				n.crash()
			}
			a.disk.Epoch, a.disk.EpochPending, a.disk.Founding = 2, true, nil
			a.boot()
			w.setLeader(a.cluster, c.leader)
			w.at(w.now.Add(gone), func() {
				for _, n := range nodes[1:] {
					n.crash()
				}
			})
			job := a.start(fsm.AwaitEpoch{})
			w.run(c.begins - 300*ms)
			if a.wantWaiting(job, "epoch"); a.fsm.ProbeAnswer().GetSeat() != 0 {
				t.Error("it advertises a seat before its epoch has begun")
			}
			w.run(600 * ms)
			a.wantEnd(job, nil)
		})
	}
}

// newerEpoch returns a member of an old epoch that still has a leader, with its Serve job, and the
// only member of a newer epoch that was created just now.
func (w *world) newerEpoch() (old *node, job *outcome, newer *node) {
	id := w.uuid()
	old = w.found(id, 1, "b")[0]
	newer = w.found(id, uint64(w.now.UnixMilli()), "a")[0]
	old.config.Seeds = addresses("a")
	return old, old.boot().serve(), newer
}

func TestMemberFollowsANewerEpochOnceAddedThereAndLeaderlessForLong(t *testing.T) {
	for _, addAfter := range []time.Duration{0, 30 * timeout} {
		w := newWorld(t, 1)
		b, job, a := w.newerEpoch()
		w.run(timeout)
		w.setLeader(b.cluster, 0)
		if addAfter == 0 {
			w.addName(a.cluster, "b")
			w.run(10 * timeout)
			b.wantWaiting(job, "for at most 10 election timeouts")
		} else {
			w.run(addAfter)
			b.wantWaiting(job, `add "b" there`)
			w.addName(a.cluster, "b")
		}
		w.run(timeout)
		newer, ok := errors.AsType[fsm.SupersededError](job.Err)
		if !ok {
			t.Fatalf("its job is %+v", *job)
		}

		b.serving = false
		job = b.start(fsm.Follow{Newer: newer})
		w.run(10 * ms)
		if b.wantEnd(job, nil); b.asides != 1 || b.disk.Epoch != a.disk.Epoch || b.disk.Seat != 0 {
			t.Fatalf("it set its data aside %d times, and stored %+v", b.asides, b.disk)
		}
	}
}

func TestMemberDoesNotFollowANewerEpochIfItsOwnWorkedSince(t *testing.T) {
	w := newWorld(t, 1)
	b, job, a := w.newerEpoch()
	w.addName(a.cluster, "b")
	w.run(11 * timeout)
	w.setLeader(b.cluster, 0)
	w.run(time.Minute)
	b.wantWaiting(job, "own epoch has worked since")
}

// recovered returns the nodes of a cluster of three that b leads, with a recovered and not yet started.
func (w *world) recovered() (a, b, c *node) {
	nodes := w.found(w.uuid(), 1, "a", "b", "c")
	a = nodes[0]
	a.disk.Epoch, a.disk.EpochPending, a.disk.Founding = 2, true, nil
	a.crash()
	w.setLeader(a.cluster, 2)
	return a, nodes[1], nodes[2]
}

func TestPendingEpochRemembersAcrossARestartThatTheOldOneWorked(t *testing.T) {
	for _, survivor := range []bool{true, false} {
		w := newWorld(t, 1)
		a, b, c := w.recovered()
		a.boot().start(fsm.AwaitEpoch{})
		w.run(timeout)
		c.crash()
		if w.setLeader(b.cluster, 0); !survivor {
			b.crash()
		}
		job := a.boot().start(fsm.AwaitEpoch{})
		w.run(10*timeout - 300*ms)
		a.wantWaiting(job, "has had a leader")
		if w.run(time.Minute); survivor {
			a.wantWaiting(job, "has had a leader")
		} else {
			a.wantEnd(job, nil)
		}
	}
}

func TestSuspendedReplicasDoNotHoldUpANewEpoch(t *testing.T) {
	w := newWorld(t, 1)
	a, b, _ := w.recovered()
	b.cluster.suspended = true
	job := a.boot().start(fsm.AwaitEpoch{})
	w.run(3 * timeout)
	a.wantEnd(job, nil)
}

func TestSuspendedMemberFollowsANewerEpochThoughItHasALeader(t *testing.T) {
	w := newWorld(t, 1)
	b, job, a := w.newerEpoch()
	w.addName(a.cluster, "b")
	w.run(11 * timeout)
	b.cluster.suspended = true
	w.setLeader(b.cluster, 1)
	w.run(11 * timeout)
	if _, ok := errors.AsType[fsm.SupersededError](job.Err); !ok {
		t.Fatalf("its job is %+v, and its report %+v", *job, b.fsm.Report())
	}
}

func TestWhenANewEpochStopsForAnOlderOne(t *testing.T) {
	for name, c := range map[string]struct {
		voters []string
		seeds  []string // With none, the old epoch dials the node.
		// after is applied to the old epoch half an election timeout after it gains a leader.
		after func(old *cluster)
		stops bool
	}{
		"it dials the node":        {[]string{"a"}, nil, func(*cluster) {}, true},
		"a seed is in it":          {[]string{"a"}, addresses("b"), func(*cluster) {}, true},
		"it loses its leader":      {[]string{"a"}, nil, func(old *cluster) { old.leader = 0 }, false},
		"it turns out to diverge":  {[]string{"a"}, nil, func(old *cluster) { old.suspended = true }, false},
		"the new one has 2 voters": {[]string{"a", "x"}, nil, func(*cluster) {}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			id := w.uuid()
			a := w.found(id, 2, c.voters...)[0]
			a.config.Seeds, a.config.ClusterID = c.seeds, id
			job := a.boot().serve()
			w.run(time.Minute)
			b := w.found(id, 1, "b", "c")[0]
			if c.seeds == nil {
				a.dial(b)
			}
			w.run(timeout / 2)
			c.after(b.cluster)
			if w.run(2 * timeout); c.stops {
				a.wantEnd(job, fsm.ErrSecondCluster)
				return
			}
			w.run(time.Minute)
			a.wantWaiting(job, "")
		})
	}
}
