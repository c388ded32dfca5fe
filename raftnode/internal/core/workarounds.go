package core

import (
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// This file has every place where the core depends on a detail of etcd's Raft that is not
// part of the algorithm. Check each "Relies on" when that dependency is upgraded.

// tickRaft advances Raft's timers on a leader, and the core's own election timer elsewhere.
// Raft draws its election timeouts from crypto/rand, so a run could not be replayed. It would
// also let a learner, which never campaigns, remember a dead leader for good.
//
// Relies on: a tick does nothing on a follower or a candidate but drive the election timer.
// An unticked follower refuses votes for as long as it knows a leader, so [elections.tick]
// has it forget a leader that has been silent for an election timeout.
func (c *Core) tickRaft() {
	if c.leader != nil {
		c.raft.Tick()
	} else {
		c.elections.tick()
	}
}

// forgetLeader lets a follower grant votes again.
//
// Relies on: ForgetLeader starts no election, and cannot fail.
func (n *node) forgetLeader() { _ = n.raft.ForgetLeader() }

// mustAwaitSync reports whether Raft has released a message too early. A candidate's vote
// requests must wait until its term, its own vote and its log are synced. Otherwise it can win
// on the other votes alone, crash, forget the term, and win it again with a different log.
//
// Relies on: with asynchronous storage writes, Raft itself holds back every other message that
// depends on a write, by putting it in that write's Responses.
func mustAwaitSync(m *pb.Message) bool { return m.GetType() == pb.MsgVote }

// learnCommit commits up to an entry that another seat has applied, if this log has that entry.
// Replicas with no leader do this to end a deadlock of Raft's. If only a demoted voter has learnt
// that a joint configuration ended, it may not campaign. The others still need its vote, and it
// refuses that if its log is the longest. Once they have committed as far, they do not need it.
//
// Relies on: a follower that is given an empty MsgApp checks that the entry before it matches,
// and then takes over its commit index. The response that Raft sends is true for any recipient.
func (n *node) learnCommit(from rsm.Seat, committed EntryID) {
	if committed.Index <= n.commit || committed.Index > n.lastIndex || committed.Term > n.term {
		return
	}
	// The append turns a candidate into a follower, so one that must fail is not made.
	if term, err := n.Log.Term(committed.Index); err != nil || term != committed.Term || n.raft.BasicStatus().Lead != raft.None {
		return
	}
	n.stepRaft(&pb.Message{
		Type: pb.MsgApp.Enum(), From: new(uint64(from)), To: new(uint64(n.Seat)), Term: new(n.term),
		Index: new(committed.Index), LogTerm: new(committed.Term), Commit: new(committed.Index),
	})
	n.forgetLeader()
}

// probeLearnerNow has a leader send to a learner that has just connected. Raft would wait until
// the learner had answered the next heartbeat.
//
// Relies on: a MsgHeartbeatResp resumes a paused probe, and a learner's counts towards no quorum.
func (n *node) probeLearnerNow(seat rsm.Seat) {
	if slices.Contains(n.config.Learners, seat) && !n.config.Votes(seat) {
		n.stepRaft(&pb.Message{Type: pb.MsgHeartbeatResp.Enum(), From: new(uint64(seat)), To: new(uint64(n.Seat)), Term: new(n.term)})
	}
}

// readCounterOf decodes the context of a heartbeat or its response. Raft panics at a response
// whose context is malformed, or confirms a read that was never made, so the core checks that.
//
// Relies on: the context is empty, or a little-endian counter of the term's reads.
func readCounterOf(m *pb.Message) (counter uint64, ok bool) {
	if len(m.GetContext()) != 8 {
		return 0, false
	}
	return binary.LittleEndian.Uint64(m.GetContext()), true
}

// applyConfChange has Raft use the configuration that the applier has stored.
//
// Relies on: Raft enters a joint configuration for any change with several parts. Changes of
// learners affect no quorum, so they are given to it one at a time.
func (n *node) applyConfChange(change *pb.ConfChangeV2) {
	if change.GetTransition() != pb.ConfChangeTransitionAuto || change.LeaveJoint() {
		n.traceConfiguration(n.raft.ApplyConfChange(change))
		return
	}
	for _, single := range change.GetChanges() {
		n.traceConfiguration(n.raft.ApplyConfChange(&pb.ConfChangeV2{Changes: []*pb.ConfChangeSingle{single}}))
	}
}

func (n *node) traceConfiguration(cs *pb.ConfState) {
	n.Trace.Emit(trace.Configured{Seat: n.Seat, Index: n.applied.Index, Configuration: raftconf.FromConfState(cs)})
}

// mayProposeConfChange reports whether the leader's last change, at the given index, is done.
//
// Relies on: Raft silently turns a change into an empty entry until it has been told that the
// previous one is applied.
func (n *node) mayProposeConfChange(last uint64) bool { return n.raft.BasicStatus().Applied >= last }

// abortTransfer ends a leadership transfer, during which Raft drops every proposal.
//
// Relies on: a request to transfer to the leader itself cancels the transfer under way.
func (n *node) abortTransfer() { n.raft.TransferLeader(uint64(n.Seat)) }

// satisfiesRead reports whether the applied state is recent enough for a read, given the index
// and the term in which Raft answered its ReadIndex. The index alone is not enough.
//
// Relies on: only a sole voter answers before it has committed an entry of its own term. Its
// commit index may then be one that a crash has set back.
func (n *node) satisfiesRead(answer EntryID) bool {
	return n.applied.Index >= answer.Index && n.applied.Term >= answer.Term
}
