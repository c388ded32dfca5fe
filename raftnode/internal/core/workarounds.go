package core

import (
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// This file has every place where the core depends on a detail of etcd's Raft that is not
// part of the algorithm. Check each "Relies on" when that dependency is upgraded.

// tickRaft ticks Raft if this node leads, and otherwise ticks the core's own election timer. Raft's
// election timer is not used, for two reasons. It draws its timeouts from crypto/rand, so a run
// could not be replayed. And it never makes a learner, which does not campaign, forget a dead
// leader.
//
// Relies on: a tick does nothing on a follower or a candidate but drive the election timer.
// An unticked follower refuses votes for as long as it knows a leader, so the core
// has it forget a silent one, at [elections.leaderSilentAt].
func (c *Core) tickRaft() {
	if c.leader != nil {
		c.raft.Tick()
	} else {
		c.elections.tick()
	}
}

// forgetLeader makes a follower forget who its leader is. It then grants votes again, which it
// refuses while it knows a leader.
//
// Relies on: ForgetLeader starts no election, and cannot fail.
func (n *node) forgetLeader() { _ = n.raft.ForgetLeader() }

// mustAwaitSync reports whether m must be held until the pending writes are synced, although Raft
// offers it for sending now. That is so for a candidate's vote requests, which must wait for its
// term, its own vote and its log. Otherwise it can win on the other votes alone, crash, forget the
// term, and win that term again with a different log.
//
// Relies on: with asynchronous storage writes, Raft itself holds back every other message that
// depends on a write, by putting it in that write's Responses.
func mustAwaitSync(m *pb.Message) bool { return m.GetType() == pb.MsgVote }

// learnCommit advances the commit index to an entry that another seat has applied, if this log has
// that entry. Replicas with no leader do this to escape a deadlock in Raft. Suppose that the only
// node to know that a joint configuration has ended is a voter which that change demoted. It may
// not campaign. The others still need its vote, which it refuses if its log is the longest. Once
// they too have committed the end of the joint configuration, they no longer need that vote.
//
// Relies on: a follower that is given an empty MsgApp checks that the entry before it matches,
// and then takes over its commit index. The response that Raft sends is true for any recipient.
func (n *node) learnCommit(from rsm.Seat, committed EntryID) {
	if committed.Index <= n.commit || committed.Index > n.lastIndex || committed.Term > n.term {
		return
	}
	// The MsgApp below turns a candidate into a follower, so it is not given to Raft unless the log
	// has the entry and no leader is known.
	if term, err := n.Log.Term(committed.Index); err != nil || term != committed.Term || n.raft.BasicStatus().Lead != raft.None {
		return
	}
	n.stepRaft(&pb.Message{
		Type: pb.MsgApp.Enum(), From: new(uint64(from)), To: new(uint64(n.Seat)), Term: new(n.term),
		Index: new(committed.Index), LogTerm: new(committed.Term), Commit: new(committed.Index),
	})
	n.forgetLeader()
}

// probeLearnerNow makes the leader start replicating at once to a learner that has just connected,
// by faking a heartbeat response from it. Raft would otherwise wait until the learner had answered
// the next heartbeat.
//
// Relies on: a MsgHeartbeatResp resumes a paused probe, and one from a learner counts towards no
// quorum.
func (n *node) probeLearnerNow(seat rsm.Seat) {
	if slices.Contains(n.config.Learners, seat) && !n.config.Votes(seat) {
		n.stepRaft(&pb.Message{Type: pb.MsgHeartbeatResp.Enum(), From: new(uint64(seat)), To: new(uint64(n.Seat)), Term: new(n.term)})
	}
}

// rejectAsBlank gives Raft the response of a follower with an empty log to an append.
//
// Relies on: a rejection only moves back the next index to send, and one from a learner counts
// towards no quorum.
func (n *node) rejectAsBlank(m *pb.Message) {
	n.stepRaft(&pb.Message{Type: pb.MsgAppResp.Enum(), From: m.To, To: m.From, Term: m.Term, Index: m.Index, Reject: new(true)})
}

// readCounterOf decodes the ReadIndex counter that Raft puts in the context of a heartbeat and of
// its response. The core uses it to validate responses, because Raft panics if the context is
// malformed, or confirms a read that was never made.
//
// Relies on: the context is empty, or a little-endian counter of the term's reads. A response
// confirms every read up to its counter.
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

// mayProposeConfChange reports whether Raft will accept a new change of configuration. Last is the
// log index of the previous one.
//
// Relies on: Raft silently turns a change into an empty entry until it has been told that the
// previous one is applied.
func (n *node) mayProposeConfChange(last uint64) bool { return n.raft.BasicStatus().Applied >= last }

// abortTransfer ends a leadership transfer, during which Raft drops every proposal.
//
// Relies on: a request to transfer to the leader itself cancels the transfer under way.
func (n *node) abortTransfer() { n.raft.TransferLeader(uint64(n.Seat)) }

// satisfiesRead reports whether the applied state is recent enough for a linearizable read. Answer
// has the index that Raft's ReadIndex returned, and the term in which it did so. An entry of that
// term must have been applied too, because the index alone can be too low.
//
// Relies on: only a sole voter answers a ReadIndex before it has committed an entry of its own
// term. After a crash, the commit index that it answers with may be older than the true one.
func (n *node) satisfiesRead(answer EntryID) bool {
	return n.applied.Index >= answer.Index && n.applied.Term >= answer.Term
}

// stepDown makes a leader a follower in the same term, for which Raft has no call.
//
// Relies on: a check of the quorum marks every follower as silent, so a second one fails. RawNode
// accepts a local message if it is from one of the storage threads.
func (n *node) stepDown() {
	for range 2 {
		n.stepRaft(&pb.Message{Type: pb.MsgCheckQuorum.Enum(), From: new(raft.LocalApplyThread)})
	}
}

// probes reports whether Raft is looking for the end of a follower's log, with one append at a time.
//
// Relies on: a probe without its entries finds that end as well. Once the follower has accepted one,
// Raft sends all the entries that follow.
func (n *node) probes(seat rsm.Seat) (probes bool) {
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		probes = probes || rsm.Seat(id) == seat && p.State == tracker.StateProbe
	})
	return probes
}
