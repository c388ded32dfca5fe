package core

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// Raft repeats an append at every response to a heartbeat, until the follower has caught up. Those
// responses do not wait behind data, so on a narrow link the repeats would pile up faster than they leave.

// sentAppends is what a leader remembers of the appends that it has sent to one follower.
type sentAppends struct {
	// first is the first entry of the last append that had any.
	first uint64
	// empty is the last append with no entries, since the last tick.
	empty emptyAppend
}

type emptyAppend struct{ next, commit uint64 }

// sendAppend sends a MsgApp, less what is already on its way. A probe that is repeated has no entries,
// and an empty append is repeated only once in a tick. Either is enough to reveal a loss.
func (l *leader) sendAppend(m *pb.Message) {
	if l.answerForBlank(m) {
		return
	}
	to, next := rsm.Seat(m.GetTo()), m.GetIndex()+1
	sent := &l.follower(to).sent
	if len(m.GetEntries()) > 0 && next == sent.first && l.probes(to) {
		m.Entries = nil
	}
	switch empty := (emptyAppend{next, m.GetCommit()}); {
	case len(m.GetEntries()) > 0:
		sent.first = next
	case empty == sent.empty:
		return
	default:
		sent.empty = empty
	}
	if !l.holdNotice(m) {
		l.sendRaft(m)
	}
}
