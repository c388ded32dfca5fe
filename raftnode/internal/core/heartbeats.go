package core

import (
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// spareHeartbeatGap is the least time between two heartbeats for reads to a spare follower. It is also
// the longest that a read is delayed when one of the others fails.
const spareHeartbeatGap = time.Millisecond

// readHeartbeats saves messages when ReadIndex rounds follow each other closely. Raft sends each round's
// heartbeat to every follower, but needs only a quorum of responses. So those that were first to
// confirm the last round get it at once. The rest are spare, and get only the latest heartbeat in
// each spareHeartbeatGap. To Raft that is loss and delay, so safety does not depend on it.
type readHeartbeats struct {
	// counter is the latest round that any follower has confirmed. Quickest has the followers that
	// did so first, up to a quorum.
	counter  uint64
	quickest []rsm.Seat
	// held has at most one heartbeat for each follower.
	held []*pb.Message
}

func (l *leader) quickestAreQuorum() bool {
	return l.config.Quorum(func(seat rsm.Seat) bool { return seat == l.Seat || slices.Contains(l.heartbeats.quickest, seat) })
}

// noteConfirmation is given each response to a heartbeat.
func (l *leader) noteConfirmation(from rsm.Seat, m *pb.Message) {
	h := &l.heartbeats
	switch counter, ok := readCounterOf(m); {
	case !ok || !l.config.Votes(from):
	case counter > h.counter:
		h.counter, h.quickest = counter, append(h.quickest[:0], from)
	case counter == h.counter && !l.quickestAreQuorum() && !slices.Contains(h.quickest, from):
		h.quickest = append(h.quickest, from)
	}
}

// sendHeartbeat sends a MsgHeartbeat now or later. It takes the place of any that is held for the same
// follower, since a response confirms all earlier rounds too.
func (l *leader) sendHeartbeat(m *pb.Message) {
	h, to := &l.heartbeats, rsm.Seat(m.GetTo())
	h.held = slices.DeleteFunc(h.held, func(held *pb.Message) bool { return held.GetTo() == m.GetTo() })
	switch _, forReads := readCounterOf(m); {
	case !forReads:
		l.sendRaft(m)
	case slices.Contains(h.quickest, to) || !l.quickestAreQuorum() || !l.now.Before(l.follower(to).spareUntil):
		l.sendReadHeartbeat(m)
	default:
		h.held = append(h.held, m)
	}
}

func (l *leader) sendReadHeartbeat(m *pb.Message) {
	l.follower(rsm.Seat(m.GetTo())).spareUntil = l.now.Add(spareHeartbeatGap)
	l.sendRaft(m)
}

// releaseHeartbeats sends the held heartbeats that are due, and sets a timer for the rest.
func (l *leader) releaseHeartbeats() {
	l.heartbeats.held = slices.DeleteFunc(l.heartbeats.held, func(m *pb.Message) bool {
		if at := l.follower(rsm.Seat(m.GetTo())).spareUntil; l.now.Before(at) {
			l.wakeAt(at)
			return false
		}
		l.sendReadHeartbeat(m)
		return true
	})
}
