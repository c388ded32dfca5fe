package replica

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// promise reports whether a message depends on its sender's disk, and whether that
// disk holds what the message says. It follows the table in docs/reliability.md.
func (m *member) promise(message *pb.Message) (depends, kept bool) {
	hard := m.log.HardState()
	later := hard.GetTerm() > message.GetTerm()
	votedFor := func(seat uint64) bool { return later || hard.GetTerm() == message.GetTerm() && hard.GetVote() == seat }
	last, _ := m.log.LastIndex()
	switch message.GetType() {
	case pb.MsgVote:
		return true, votedFor(message.GetFrom()) && (later || last >= message.GetIndex())
	case pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap, pb.MsgTimeoutNow:
		return true, votedFor(message.GetFrom())
	case pb.MsgVoteResp:
		return !message.GetReject(), votedFor(message.GetTo())
	case pb.MsgAppResp:
		return !message.GetReject(), later || hard.GetTerm() == message.GetTerm() && last >= message.GetIndex()
	default:
		return false, false
	}
}

func TestNoMessageLeavesBeforeWhatItDependsOnIsSynced(t *testing.T) {
	const seed = 1
	bubble.Run(t, func(t *testing.T) {
		g, random := newGroup(t, three), rand.New(rand.NewPCG(seed, 0))
		var (
			isolated rsm.Seat // The group's mutex guards these.
			checked  = map[pb.MessageType]int{}
			writers  sync.WaitGroup
		)
		g.filter(func(from, to rsm.Seat, frame *wire.Frame) int {
			if message := raftIn(frame); message != nil {
				if depends, kept := g.members[from].promise(message); depends && !kept {
					t.Errorf("seed %d: seat %d sent %v in term %d with %v on its disk",
						seed, from, message.GetType(), message.GetTerm(), g.members[from].log.HardState())
				} else if depends {
					checked[message.GetType()]++
				}
			}
			return unless(from == isolated || to == isolated)
		})
		for round := range rsm.Seat(12) {
			for seat := rsm.Seat(1); seat <= 3; seat++ {
				m := g.members[seat]
				m.syncTime.Store(random.Int64N(int64(300 * time.Millisecond)))
				writers.Go(func() { _, _ = m.send("add", "") })
			}
			g.mu.Lock()
			isolated = round%3 + 1
			g.mu.Unlock()
			time.Sleep(4 * time.Second)
		}
		g.filter(nil)
		writers.Wait()
		for _, kind := range []pb.MessageType{pb.MsgVote, pb.MsgVoteResp, pb.MsgApp, pb.MsgAppResp, pb.MsgHeartbeat} {
			if checked[kind] == 0 {
				t.Errorf("no %v was sent", kind)
			}
		}
	})
}

// An election takes the candidate's sync and then a voter's. Only the second counts
// against the election timeout.
func TestLeaderIsElectedThoughTwoSyncsOutlastTheElectionTimeout(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, three)
		for _, m := range g.members {
			m.syncTime.Store(int64(1100 * time.Millisecond))
		}
		_ = g.members[1].stop()
		for range 120 {
			if time.Sleep(time.Second); g.members[2].Status().Leader > 1 {
				return
			}
		}
		t.Fatalf("no leader after two minutes: %+v", g.members[2].Status())
	})
}
