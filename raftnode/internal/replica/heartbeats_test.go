package replica

import (
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func TestBusyReadersRoundsGoOnlyToAQuorum(t *testing.T) {
	for _, voters := range []seats{{1, 2, 3}, {1, 2, 3, 4, 5}} {
		bubble.Run(t, func(t *testing.T) {
			g := newGroup(t, rsm.Configuration{Voters: voters})
			time.Sleep(50 * time.Millisecond) // This is midway between two ticks.
			var heartbeats, lastAsked, cutOff atomic.Uint64
			g.filter(func(_, to rsm.Seat, frame *wire.Frame) int {
				if raftIn(frame).GetType() == pb.MsgHeartbeat {
					heartbeats.Add(1)
					lastAsked.Store(uint64(to))
				}
				return unless(uint64(to) == cutOff.Load())
			})
			read := func() time.Duration {
				began := time.Now()
				for range 100 {
					g.members[1].wantCount(0)
				}
				return time.Since(began)
			}

			took, want := read(), uint64(len(voters)-1+99*(len(voters)/2))
			if heartbeats.Load() != want || took != 0 {
				t.Errorf("with %d voters, 100 reads took %v and %d heartbeats, want %d", len(voters), took, heartbeats.Load(), want)
			}
			cutOff.Store(lastAsked.Load())
			if took := read(); took != time.Millisecond {
				t.Errorf("with %d voters, the loss of one of the quorum delayed reads by %v", len(voters), took)
			}
		})
	}
}
