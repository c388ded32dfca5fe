package fsm_test

import (
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/transport"
)

// answering returns the health that a leader reports when only the given seats answer it.
func answering(seats ...rsm.Seat) rsm.Health {
	health := rsm.Health{Leader: seats[0], Seats: map[rsm.Seat]rsm.Progress{}}
	for _, seat := range seats {
		health.Seats[seat] = rsm.Progress{Answering: true}
	}
	return health
}

func TestHeldClaimIsAdmittedAsSoonAsItsNameIsAdded(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.found(w.uuid(), 1, "a")[0], w.add("b", "a")
	job := b.seek()
	w.run(5*timeout + 100*ms)
	if b.wantWaiting(job, "has not been added"); !b.fsm.Report().Unwanted {
		t.Fatal("the report does not say that the node is unwanted")
	}
	w.addName(a.cluster, "b")
	w.run(10 * ms)
	if b.wantEnd(job, nil); b.disk.Seat != 2 || b.disk.ClusterID != a.disk.ClusterID {
		t.Fatalf("b stored %+v", b.disk)
	}
}

func TestClaimWaitsForAnAddressThatWorks(t *testing.T) {
	for waiting, spoil := range map[string]func(*node){
		"dialling back, no answer": func(n *node) { n.unreachable = true },
		"reached another node":     func(n *node) { n.config.Claim.Address = address("x") },
		"is on loopback":           func(n *node) { n.config.Claim.Address = "127.0.0.1:7400" },
	} {
		w := newWorld(t, 1)
		w.addName(w.found(w.uuid(), 1, "a", "x")[0].cluster, "b")
		b := w.add("b", "a")
		spoil(b)
		job := b.seek()
		w.run(10 * timeout)
		b.wantWaiting(job, waiting)
	}
}

func TestBlankDiskReplacesAMemberOnlyOnceNobodyHearsFromIt(t *testing.T) {
	w := newWorld(t, 1)
	old := w.found(w.uuid(), 1, "a", "b", "c")
	c := old[0].cluster
	twin := w.add("c", "a")
	twin.config.Claim.Address = address("twin")

	c.health = answering(1, 2) // The leader has lost c, but a probe reaches it.
	job := twin.seek()
	w.run(timeout)
	twin.wantEnd(job, membership.ErrNameTaken)

	c.health, old[2].unreachable = answering(1, 2, 3), true // Now it is the other way round.
	job = twin.seek()
	w.run(20 * timeout)
	twin.wantWaiting(job, "to stop answering the leader")

	c.health = rsm.Health{} // No report from a leader is not evidence of silence.
	w.run(20 * timeout)
	twin.wantWaiting(job, "to stop answering the leader")

	w.setLeader(c, 0)
	w.run(20 * timeout)
	twin.wantWaiting(job, "quorum of the other voters")

	c.health = answering(1, 2)
	w.setLeader(c, 1)
	w.run(5 * timeout)
	if twin.wantEnd(job, nil); twin.disk.Member != old[2].disk.Member || twin.disk.Seat != 4 {
		t.Fatalf("the successor stored %+v", twin.disk)
	}
}

func TestNodeDoesNotJoinAClusterThatNoSeedNames(t *testing.T) {
	w := newWorld(t, 1)
	stranger, n := w.found(w.uuid(), 1, "x")[0], w.add("n", "a")
	w.addName(stranger.cluster, "n")
	job := n.seek()
	n.step(fsm.Probed{By: stranger.fsm.ProbeAnswer()})
	w.run(10 * timeout)
	n.wantWaiting(job, "a seed that knows a cluster")
}

func TestMemberAtANewAddressUpdatesTheRosterUnlessItIsACopy(t *testing.T) {
	w := newWorld(t, 1)
	b := w.found(w.uuid(), 1, "a", "b")[1]
	moved := w.add("b")
	moved.config.Claim.Address, moved.disk, moved.cluster = address("new"), b.disk, b.cluster
	job := moved.boot().serve()
	w.run(timeout)
	moved.wantEnd(job, transport.ErrClone)

	b.crash()
	moved.unreachable = true
	moved.boot().serve()
	w.run(2 * timeout)
	if report := moved.fsm.Report(); !report.Settled || report.Warning == "" {
		t.Fatalf("at an address that does not answer, the report is %+v", report)
	}

	moved.unreachable = false
	w.run(3 * timeout)
	if got, report := moved.local().Roster.Claim(2).GetAddress(), moved.fsm.Report(); got != address("new") || report != (fsm.Report{Settled: true}) {
		t.Fatalf("the roster has %s, and the report is %+v", got, report)
	}
}

func TestRenamedMemberStoresItsNameOnlyIfTheRosterTakesIt(t *testing.T) {
	for name, want := range map[string]string{"z": "z", "a": "b"} {
		w := newWorld(t, 1)
		b := w.found(w.uuid(), 1, "a", "b")[1]
		b.config.Claim.Name, b.config.Claim.NameKey = name, name
		b.boot().serve()
		w.run(timeout)
		listed, report := b.local().Roster.Claim(2).GetName(), b.fsm.Report()
		if listed != want || b.disk.Name != want || (report.Warning == "") != (name == want) {
			t.Errorf("renamed to %s, it is listed as %s, stored %s, and reports %+v", name, listed, b.disk.Name, report)
		}
	}
}

func TestCopyOfTheOnlyVoterFindsTheOriginalAtItsOldAddress(t *testing.T) {
	w := newWorld(t, 1)
	a, clone := w.found(w.uuid(), 1, "a")[0], w.add("a")
	clone.config.Claim.Address, clone.disk, clone.cluster = address("new"), a.disk, a.cluster
	job := clone.boot().start(fsm.CheckOnlyVoter{})
	w.run(10 * ms)
	clone.wantEnd(job, transport.ErrClone)

	a.unreachable = true
	job = clone.start(fsm.CheckOnlyVoter{})
	w.run(timeout / 2)
	clone.wantEnd(job, nil)
}
