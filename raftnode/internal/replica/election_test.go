package replica

import (
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// An idle follower probes its disk at about the time that it gives up on a silent leader, and its
// pre-votes wait for that write.
func TestSlowSyncDoesNotSplitTheVote(t *testing.T) {
	for phase := range 10 {
		bubble.Run(t, func(t *testing.T) {
			g := newGroup(t, rsm.Configuration{Voters: seats{1, 2, 3}})
			time.Sleep(time.Duration(phase) * 10 * time.Millisecond)
			_, err := g.members[1].send("add", "")
			must(t, err)
			time.Sleep(time.Millisecond)
			before := g.members[2].Status().Term
			g.filter(func(from, to rsm.Seat, _ *wire.Frame) int { return unless(from == 1 || to == 1) })
			g.members[2].syncTime.Store(int64(80 * time.Millisecond))
			g.members[3].syncTime.Store(int64(80 * time.Millisecond))
			time.Sleep(2 * time.Second)
			if s := g.members[3].Status(); s.Leader != 2 || s.Term != before+1 {
				t.Errorf("in phase %d, seat %d leads after %d terms, want seat 2 after one", phase, s.Leader, s.Term-before)
			}
		})
	}
}
