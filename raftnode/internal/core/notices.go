package core

import (
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// noticeDelay is the longest that a leader holds back the news of a commit.
const noticeDelay = time.Millisecond

// commitNotices holds back the empty appends that only tell followers of a commit, while the next entry
// is expected to tell them anyway. They and their responses are half of a lone writer's messages.
type commitNotices struct {
	// held has at most one append for each follower. They are sent at sendAt.
	held   []*pb.Message
	sendAt time.Time

	// committed is when an entry was last committed. Streak says that the last entry followed the one
	// before it within noticeDelay.
	committed time.Time
	streak    bool
	// promptUntil is the time until which nothing is held, because a follower's caller or one of the
	// leader's tasks may be waiting for followers to apply the log.
	promptUntil time.Time
}

// notifyPromptly stops the holding back of commit notices for a tick.
func (l *leader) notifyPromptly() { l.notices.promptUntil = l.now.Add(l.heartbeat()) }

// noteProposal is called for each entry, before it counts as uncommitted.
func (l *leader) noteProposal(batches []batch) {
	l.notices.streak = len(batches) > 0 && (len(l.uncommitted) > 0 || l.now.Sub(l.notices.committed) < noticeDelay)
	for _, b := range batches {
		if b.bundle.GetOrigin() != l.Origin || slices.ContainsFunc(b.bundle.GetCommands(), isOfTask) {
			l.notifyPromptly()
		}
	}
}

// holdNotice is given each append that is about to be sent, and reports whether it has kept it for later.
// Any append makes the one that is held for the same follower needless.
func (l *leader) holdNotice(m *pb.Message) bool {
	n := &l.notices
	if len(n.held) == 0 {
		n.sendAt = l.now.Add(noticeDelay)
	}
	n.held = slices.DeleteFunc(n.held, func(held *pb.Message) bool { return held.GetTo() == m.GetTo() })
	if len(m.GetEntries()) > 0 || !n.streak || l.now.Before(n.promptUntil) || l.probes(rsm.Seat(m.GetTo())) {
		return false
	}
	n.held = append(n.held, m)
	return true
}

// releaseNotices sends the held appends if they are due, and otherwise sets a timer for them.
func (l *leader) releaseNotices() {
	switch n := &l.notices; {
	case len(n.held) == 0:
	case l.due(n.sendAt) || l.now.Before(n.promptUntil):
		for _, m := range n.held {
			l.sendRaft(m)
		}
		n.held, n.streak = nil, false
	default:
		l.wakeAt(n.sendAt)
	}
}
