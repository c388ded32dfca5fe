package core

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// Raft looks for the end of a new follower's log with an append, which costs a round trip. A seat that
// has just entered the configuration has no log, so the leader that added it knows the answer.

// expectBlank notes which seats a new configuration adds to the present one.
func (l *leader) expectBlank(next rsm.Configuration) {
	for _, seat := range next.Learners {
		if !slices.Contains(l.config.Seats(), seat) {
			l.follower(seat).blank = true
		}
	}
}

// answerForBlank answers m in place of its recipient, if it is the first append to a seat that this
// leader has added. It reports whether it did. Raft then sends a snapshot.
func (l *leader) answerForBlank(m *pb.Message) bool {
	f := l.follower(rsm.Seat(m.GetTo()))
	if !f.blank {
		return false
	}
	f.blank = false
	l.rejectAsBlank(m)
	return true
}
