package core

import (
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// receive passes each frame from another seat to the part that it is for.
func (c *Core) receive(r Received) {
	for _, frame := range r.frames {
		switch kind := frame.GetKind().(type) {
		case *wire.Frame_Raft:
			c.receiveRaft(r.from, r.messages[0])
			r.messages = r.messages[1:]
		case *wire.Frame_Forward:
			if c.leads(kind.Forward.GetTerm()) {
				c.leader.queue.offer(kind.Forward, c.now)
			}
		case *wire.Frame_Inquiry:
			if c.leads(kind.Inquiry.GetTerm()) {
				c.send(r.from, c.leader.queue.receipt(kind.Inquiry))
			}
		case *wire.Frame_Receipt:
			for _, lost := range c.forwarder.acknowledge(kind.Receipt) {
				c.sendData(r.from, lost)
			}
		case *wire.Frame_Pulse:
			c.receiveProgress(r.from, kind.Pulse)
			c.divergence.received(r.from, kind.Pulse.GetDigests())
		case *wire.Frame_Digests:
			c.divergence.received(r.from, kind.Digests)
		case *wire.Frame_Handover:
			if c.leads(kind.Handover.GetTerm()) {
				c.leader.requestTransfer(rsm.Seat(kind.Handover.GetTo()))
			}
		case *wire.Frame_Ping:
			c.pings.answer(r.from, kind.Ping)
		case *wire.Frame_Pong:
			c.pings.receive(r.from, kind.Pong)
		case nil: // A replica sends an empty frame when it connects.
			if c.leader != nil {
				c.leader.follower(r.from).sent.empty = emptyAppend{}
				c.probeLearnerNow(r.from)
			}
		}
	}
}

// receiveRaft gives Raft a message from the network, if it is valid.
func (c *Core) receiveRaft(from rsm.Seat, m *pb.Message) {
	limits := messageLimits{self: c.Seat, term: c.term, lastIndex: c.lastIndex, readCounter: c.readCounter}
	if err := limits.validate(from, m); errors.Is(err, ErrRolledBack) {
		c.fail(err)
		return
	} else if err != nil {
		c.Logger.Debug("dropped a Raft message", "from", from, "type", m.GetType(), "reason", err)
		return
	}

	switch m.GetType() {
	case pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap:
		if m.GetTerm() >= c.term {
			c.elections.heardLeader()
			if c.leader != nil {
				c.leader.checkRival(m)
			}
		}
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		if c.leads(m.GetTerm()) {
			c.leader.responded(from, m)
		}
	case pb.MsgReadIndex:
		if c.leader != nil {
			c.leader.notifyPromptly()
		}
	case pb.MsgPreVote:
		c.elections.askedForPreVote(from, EntryID{m.GetIndex(), m.GetLogTerm()})
	default:
	}
	// While the disk is stalled, drop the messages whose responses would queue behind its writes,
	// so that memory stays bounded. Raft treats this as loss on the network.
	if (m.GetType() == pb.MsgApp || m.GetType() == pb.MsgPreVote) && c.writer.overloaded() {
		return
	}

	// The next frame is judged by the core's own record of the term and the leader. So if this
	// message may change either, that record is updated at once.
	mayChangeLeader := m.GetTerm() > c.term || c.leaderSeat == 0
	c.stepRaft(m)
	if mayChangeLeader {
		c.handleReady()
	}
}

func (c *Core) disconnected(e Disconnected) {
	c.raft.ReportUnreachable(uint64(e.Seat))
	switch {
	case c.leader != nil:
		f := c.leader.follower(e.Seat)
		f.disconnected, f.undelivered = true, true
	case e.Seat == c.leaderSeat:
		if c.forwarder.disconnected(); e.Gone {
			c.leaderGone()
		}
	}
}

// leaderGone starts an election at once, because the leader leads no longer, or has been silent too long.
func (c *Core) leaderGone() {
	lost := c.leaderSeat
	c.forgetLeader()
	c.handleReady()
	c.elections.beginFast(lost)
}
