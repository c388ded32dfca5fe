package replica

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// noticeOf is how Raft tells a seat that has entry index of its commit.
func noticeOf(to rsm.Seat, index uint64) *pb.Message {
	return &pb.Message{Type: pb.MsgApp.Enum(), To: new(uint64(to)), Index: new(index), Commit: new(index)}
}

// afterOneEntry returns the notices of a leader that has told seats 2 and 3 of entry 1.
func afterOneEntry(t *testing.T, now time.Time) *notices {
	t.Helper()
	n := &notices{seats: map[rsm.Seat]*noticee{}}
	n.propose(1, []packet{{}}, now)
	if n.hold(noticeOf(2, 1), 1) || n.hold(noticeOf(3, 1), 1) {
		t.Fatal("the commit of the first entry was held back")
	}
	return n
}

func TestCommitIsKeptOnlyFromThoseWhoDoNotWaitForIt(t *testing.T) {
	for name, test := range map[string]struct {
		after        time.Duration
		packet       packet
		held2, held3 bool
	}{
		"the leader's own, in a run": {noticeDelay, packet{}, true, true},
		"the leader's own, alone":    {noticeDelay + 1, packet{}, false, false},
		"forwarded by seat 2":        {0, packet{from: 2}, false, true},
		"a step of the leader's":     {0, packet{urgent: true}, false, false},
	} {
		now := time.Now()
		n := afterOneEntry(t, now)
		n.propose(2, []packet{test.packet}, now.Add(test.after))
		if held2, held3 := n.hold(noticeOf(2, 2), 2), n.hold(noticeOf(3, 2), 2); held2 != test.held2 || held3 != test.held3 {
			t.Errorf("%s: held from seats 2 and 3: %t, %t; want %t, %t", name, held2, held3, test.held2, test.held3)
		}
	}
}

func TestHeldNoticeGoesToAReaderAndGivesWayToAnEntry(t *testing.T) {
	now := time.Now()
	n := afterOneEntry(t, now)
	n.propose(2, []packet{{}}, now)
	to2 := noticeOf(2, 2)
	if !n.hold(to2, 2) || !n.hold(noticeOf(3, 2), 2) {
		t.Fatal("a notice in a run was not held")
	}
	if got := n.await(2, 2); got != to2 {
		t.Errorf("a seat that reads was sent %v", got)
	}
	next := noticeOf(3, 2)
	next.Entries = []*pb.Entry{{Index: new(uint64(3))}}
	if n.hold(next, 3) || n.of(3).release() != nil {
		t.Error("an entry was held, or a notice that it outdates was kept")
	}
	if n.hold(noticeOf(3, 2), 3) {
		t.Error("a probe of a seat that is behind was held")
	}
}

func TestRunOfWritesSendsFewNoticesAndEndsWithOne(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const writes = 50
		g := newGroup(t, three)
		leader := g.members[1]
		leader.term()
		var empty atomic.Int64
		g.filter(func(_, _ rsm.Seat, frame *wire.Frame) int {
			if m := raftIn(frame); m != nil && m.GetType() == pb.MsgApp && len(m.GetEntries()) == 0 {
				empty.Add(1)
			}
			return 1
		})
		for range writes {
			_, err := leader.send("add", "")
			must(t, err)
			synctest.Wait()
		}
		time.Sleep(noticeDelay)
		synctest.Wait()
		for seat, m := range g.members {
			if got, want := m.Status().Applied, leader.Status().Applied; got != want {
				t.Errorf("seat %d has applied %d, want %d", seat, got, want)
			}
		}
		if got := empty.Load(); got != 4 {
			t.Errorf("%d notices were sent for %d writes, want the first and the last to each follower", got, writes)
		}
	})
}
