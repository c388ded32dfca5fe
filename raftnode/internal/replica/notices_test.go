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

func TestBusyWritersCommitsAreAnnouncedByItsNextEntries(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, rsm.Configuration{Voters: seats{1, 2}})
		leader, follower := g.members[1], g.members[2]
		var appends atomic.Int64
		g.filter(func(_, _ rsm.Seat, frame *wire.Frame) int {
			if raftIn(frame).GetType() == pb.MsgApp {
				appends.Add(1)
			}
			return 1
		})
		write := func(at *member, count int) {
			for range count {
				_, err := at.send("add", "")
				must(t, err)
			}
		}
		wantApplied := func(after time.Duration) {
			t.Helper()
			time.Sleep(after)
			if synctest.Wait(); follower.Status().Applied != leader.Status().Applied {
				t.Errorf("after %v the follower has applied entry %d of %d", after, follower.Status().Applied, leader.Status().Applied)
			}
		}

		write(leader, 1)
		wantApplied(0)
		appends.Store(0)
		write(leader, 100)
		if wantApplied(time.Millisecond); appends.Load() != 101 {
			t.Errorf("100 writes took %d appends, want one each and one for the last commit", appends.Load())
		}

		// A follower's own callers never wait for the delay.
		began := time.Now()
		write(leader, 10)
		follower.wantCount(111)
		time.Sleep(time.Second)
		write(leader, 10)
		write(follower, 10)
		if took := time.Since(began) - time.Second; took != 0 {
			t.Errorf("the follower's calls waited for %v", took)
		}
	})
}
