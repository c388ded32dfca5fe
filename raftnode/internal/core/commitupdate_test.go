package core

import (
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// updateOf is how Raft tells a seat that has entry index of its commit.
func updateOf(to rsm.Seat, index uint64) *pb.Message {
	return &pb.Message{Type: pb.MsgApp.Enum(), To: new(uint64(to)), Index: new(index), Commit: new(index)}
}

// afterOneEntry returns the commitUpdates of a leader that has told seats 2 and 3 of entry 1.
func afterOneEntry(t *testing.T, now time.Time) *commitUpdates {
	t.Helper()
	n := new(newCommitUpdates())
	n.proposed(1, []batch{{}}, now)
	if n.hold(updateOf(2, 1), 1, now) || n.hold(updateOf(3, 1), 1, now) {
		t.Fatal("the commit of the first entry was held back")
	}
	return n
}

func TestCommitIsKeptOnlyFromThoseWhoDoNotWaitForIt(t *testing.T) {
	for name, test := range map[string]struct {
		after        time.Duration
		batch        batch
		held2, held3 bool
	}{
		"the leader's own, in a run": {commitUpdateDelay, batch{}, true, true},
		"the leader's own, alone":    {commitUpdateDelay + 1, batch{}, false, false},
		"forwarded by seat 2":        {0, batch{from: 2}, false, true},
		"a step of the leader's":     {0, batch{urgent: true}, false, false},
	} {
		now := time.Now()
		n := afterOneEntry(t, now)
		n.proposed(2, []batch{test.batch}, now.Add(test.after))
		if held2, held3 := n.hold(updateOf(2, 2), 2, now), n.hold(updateOf(3, 2), 2, now); held2 != test.held2 || held3 != test.held3 {
			t.Errorf("%s: held from seats 2 and 3: %t, %t; want %t, %t", name, held2, held3, test.held2, test.held3)
		}
	}
}

func TestHeldCommitUpdateGoesToAReaderAndGivesWayToAnEntry(t *testing.T) {
	now := time.Now()
	n := afterOneEntry(t, now)
	n.proposed(2, []batch{{}}, now)
	to2 := updateOf(2, 2)
	if !n.hold(to2, 2, now) || !n.hold(updateOf(3, 2), 2, now) {
		t.Fatal("a commit update in a run was not held")
	}
	if got := n.await(2, 2); got != to2 {
		t.Errorf("a seat that reads was sent %v", got)
	}
	next := updateOf(3, 2)
	next.Entries = []*pb.Entry{{Index: new(uint64(3))}}
	if n.hold(next, 3, now) || n.of(3).release() != nil {
		t.Error("an entry was held, or a commit update that it outdates was kept")
	}
	if n.hold(updateOf(3, 2), 3, now) {
		t.Error("a probe of a seat that is behind was held")
	}
}
