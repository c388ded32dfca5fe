package replica

import (
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// noticeDelay is the longest that a leader keeps the news of a commit from a seat.
const noticeDelay = 2 * time.Millisecond

// notices holds back the empty appends by which Raft tells each seat of each commit.
// They and their answers are half the messages of a write, and in a run of writes the
// next entry brings the same news. To Raft this is only a network that delays a
// message, or loses one.
//
// No news is kept from a seat that waits for it, nor that of an entry which came alone.
type notices struct {
	seats map[rsm.Seat]*noticee
	// urgent is the last entry whose commit every seat hears of at once.
	urgent   uint64
	proposed time.Time // When the last entry was.
}

// noticee is one seat's part of [notices].
type noticee struct {
	// awaits is the last entry that it waits for, and told the commit index last sent.
	awaits, told uint64
	held         *pb.Message
}

func (n *notices) of(seat rsm.Seat) *noticee {
	if n.seats[seat] == nil {
		n.seats[seat] = &noticee{}
	}
	return n.seats[seat]
}

// propose notes a new entry, and who waits for it.
func (n *notices) propose(index uint64, packets []packet, now time.Time) {
	if now.Sub(n.proposed) > noticeDelay {
		n.urgent = index
	}
	n.proposed = now
	for _, p := range packets {
		if p.urgent {
			n.urgent = index
		} else if p.from != 0 {
			n.of(p.from).awaits = index
		}
	}
}

// await notes that a seat waits for an entry, and returns what was held from it, if any.
func (n *notices) await(seat rsm.Seat, index uint64) *pb.Message {
	to := n.of(seat)
	to.awaits = max(to.awaits, index)
	return to.release()
}

// hold reports whether it has kept m, which is from a leader whose log ends at last.
func (n *notices) hold(m *pb.Message, last uint64) bool {
	if m.GetType() != pb.MsgApp {
		return false
	}
	to := n.of(rsm.Seat(m.GetTo()))
	if len(m.GetEntries()) == 0 && m.GetIndex() == last && n.urgent != 0 && to.told >= max(to.awaits, n.urgent) {
		to.held = m
		return true
	}
	to.held, to.told = nil, m.GetCommit()
	return false
}

func (to *noticee) release() *pb.Message {
	m := to.held
	if m != nil {
		to.held, to.told = nil, m.GetCommit()
	}
	return m
}

// send passes on one of Raft's messages for another seat, now or within noticeDelay.
func (l *loop) send(m *pb.Message) {
	switch {
	case l.reign == nil || !l.reign.notices.hold(m, l.guard.lastIndex):
		l.transmit(m)
	case l.noticesDue == nil:
		l.noticesDue = time.After(noticeDelay)
	}
}

// releaseNotices sends every notice that is being held.
func (l *loop) releaseNotices() {
	if l.noticesDue = nil; l.reign != nil {
		for _, to := range l.reign.notices.seats {
			l.transmit(to.release())
		}
	}
}

// transmit sends m, unless it is nil.
func (l *loop) transmit(m *pb.Message) {
	if m == nil {
		return
	}
	l.guard.sent(m)
	if !l.r.sendRaft(m) {
		l.raft.ReportUnreachable(m.GetTo())
	}
}
