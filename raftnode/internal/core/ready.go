package core

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// handleReady passes Raft's output to the parts that act on it, and reports whether there was any.
func (c *Core) handleReady() bool {
	if c.err != nil || !c.raft.HasReady() {
		return false
	}
	ready := c.raft.Ready()
	if !raft.IsEmptySnap(ready.Snapshot) {
		c.lastIndex = ready.Snapshot.GetMetadata().GetIndex()
	}
	if n := len(ready.Entries); n > 0 {
		if first := ready.Entries[0].GetIndex(); first <= c.lastIndex {
			c.Trace.Emit(trace.Overwritten{Index: first})
		}
		c.lastIndex = ready.Entries[n-1].GetIndex()
	}
	c.observe(ready.SoftState, ready.HardState)
	c.reads.answered(ready.ReadStates)

	var held []*pb.Message
	for _, m := range ready.Messages {
		switch {
		case m.GetTo() == raft.LocalAppendThread:
			c.writer.add(m, c.applies.claimSnapshot(m))
		case m.GetTo() == raft.LocalApplyThread:
			c.applies.add(m)
		case m.GetType() == pb.MsgSnap:
			if c.leads(m.GetTerm()) {
				c.leader.sendSnapshot(m)
			}
		case m.GetType() == pb.MsgApp && c.leads(m.GetTerm()):
			c.leader.sendAppend(m)
		case m.GetType() == pb.MsgHeartbeat && c.leads(m.GetTerm()):
			c.leader.sendHeartbeat(m)
		case mustAwaitSync(m):
			held = append(held, m)
		default:
			c.sendRaft(m)
		}
	}
	// The vote requests are queued only now, because in ready.Messages they come before the write
	// of this node's own vote, which they must wait for.
	c.writer.sendAfterSync(held)
	return true
}

// observe updates the core's record of the term, commit index, role and leader from Raft's Ready.
// If the term or the leader has changed, it resets whatever depended on the old one.
func (c *Core) observe(soft *raft.SoftState, hard *pb.HardState) {
	term, leaderSeat := c.term, c.leaderSeat
	if !raft.IsEmptyHardState(hard) {
		c.term, c.commit = hard.GetTerm(), hard.GetCommit()
		if c.term != term || hard.GetVote() != c.writer.latest.GetVote() {
			c.elections.restartTimer()
		}
	}
	if soft != nil {
		c.role, c.leaderSeat = soft.RaftState, rsm.Seat(soft.Lead)
	}
	if c.term == term && c.leaderSeat == leaderSeat {
		return
	}

	// Whatever is left in the leader's queue is dropped. Its proposers send it again once they
	// have applied an entry of a later term.
	if c.leader != nil {
		c.leader.tasks.stop()
		if len(c.leader.health.Seats) > 0 {
			c.lastSeats = c.leader.health.Seats
		}
		c.leader = nil
	}
	if c.term != term {
		c.readCounter = 0
		c.elections.postponeFast() // Some candidate has passed PreVote.
	}
	c.forwarder.begin(c.term)
	c.reads.leaderChanged()
	c.pings.leaderChanged()
	c.transfers.tick()
	c.out.Health, c.report = &rsm.Health{Leader: c.leaderSeat}, leaderReport{}
	switch {
	case c.role == raft.StateLeader:
		c.Trace.Emit(trace.Elected{Seat: c.Seat, Term: c.term})
		c.leader, c.ledTerm = newLeader(c.node, c.outbox, c.writer, &c.history), c.term
		c.leader.inherit(c.lastSeats)
		c.lag.heard(c.commit)
	case c.leaderSeat != 0:
		c.send(c.leaderSeat, c.progressReport())
	}
	if c.leaderSeat != 0 {
		c.elections.leaderFound()
	}
}

// stepOfferedSnapshot gives Raft a snapshot that has been received, once the applier has finished
// all its jobs.
func (c *Core) stepOfferedSnapshot() {
	if offer := c.applies.readyOffer(); offer != nil {
		c.receiveRaft(offer.From, offer.Message)
		c.handleReady()
		c.applies.dropOffer() // This discards the snapshot only if Raft did not accept it.
	}
}
