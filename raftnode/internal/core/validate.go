package core

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
)

// messageLimits is what is needed to tell whether a message from the network is safe to give to
// Raft, which trusts its peers and panics at many malformed messages. The fields are those of [node].
type messageLimits struct {
	self                         rsm.Seat
	term, lastIndex, readCounter uint64
}

// validate returns why m, which arrived from the given seat, must be dropped. It returns
// [ErrRolledBack] if m shows that this node's own log has shrunk.
func (g messageLimits) validate(from rsm.Seat, m *pb.Message) error {
	switch {
	case from == 0 || from == g.self || m.GetFrom() != uint64(from) || raft.IsLocalMsgTarget(m.GetFrom()):
		return fmt.Errorf("it claims to be from seat %d", m.GetFrom())
	case m.GetTo() != uint64(g.self):
		return fmt.Errorf("it is for seat %d", m.GetTo())
	case (m.GetTerm() == 0) != (m.GetType() == pb.MsgReadIndex):
		return fmt.Errorf("it has term %d", m.GetTerm())
	}

	switch m.GetType() {
	case pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgTimeoutNow:
	case pb.MsgApp:
		return checkEntries(m)
	case pb.MsgAppResp:
		// A response from a later term deposes this node, whatever its index.
		if m.GetTerm() <= g.term && m.GetIndex() > g.lastIndex {
			return fmt.Errorf("it answers for entry %d, past the end of the log", m.GetIndex())
		}
	case pb.MsgHeartbeat:
		// A leader never tells a follower to commit more than it acknowledged.
		if m.GetTerm() >= g.term && m.GetCommit() > g.lastIndex {
			return fmt.Errorf("%w (it acknowledged entry %d, and its log ends at %d)", ErrRolledBack, m.GetCommit(), g.lastIndex)
		}
	case pb.MsgHeartbeatResp:
		if counter, ok := readCounterOf(m); len(m.GetContext()) > 0 && (!ok || counter > g.readCounter) {
			return errors.New("it confirms a read that was never made")
		}
	case pb.MsgReadIndex, pb.MsgReadIndexResp:
		if len(m.GetEntries()) != 1 {
			return errors.New("it does not name one read")
		}
	case pb.MsgSnap:
		meta := m.GetSnapshot().GetMetadata()
		if meta.GetIndex() == 0 || meta.GetTerm() == 0 || meta.GetTerm() > m.GetTerm() {
			return errors.New("its snapshot has no valid place in the log")
		}
		return raftconf.Validate(meta.GetConfState())
	default:
		return errors.New("no peer sends this type")
	}
	return nil
}

// checkEntries checks that an append continues the log where it says it does.
func checkEntries(m *pb.Message) error {
	index, term := m.GetIndex(), m.GetLogTerm()
	if term > m.GetTerm() || index > maxIndex || (index == 0) != (term == 0) {
		return errors.New("it follows no valid entry")
	}
	for _, e := range m.GetEntries() {
		if index++; e.GetIndex() != index || e.GetTerm() < max(term, 1) || e.GetTerm() > m.GetTerm() {
			return fmt.Errorf("entry %d of term %d is out of order", e.GetIndex(), e.GetTerm())
		}
		term = e.GetTerm()
	}
	return nil
}

// maxIndex is the largest log index that an incoming MsgApp may follow. The limit keeps arithmetic
// on indexes from overflowing.
const maxIndex = 1 << 62
