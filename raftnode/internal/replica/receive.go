package replica

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxWriteBacklog is the number of unwritten jobs at which a node stops taking
// appends. To Raft that is a lossy network; to us, a bound while a disk stalls.
const maxWriteBacklog = 4 * maxInflight

// delivery is frames from one seat, on their way to the loop.
type delivery struct {
	from   rsm.Seat
	frames []*wire.Frame
	// messages holds the Raft frames, decoded, in their order.
	messages []*pb.Message
}

// Receive takes frames from another seat. It waits while the loop is busy.
func (r *Replica) Receive(ctx context.Context, from rsm.Seat, frames []*wire.Frame) error {
	d := delivery{from: from, frames: frames}
	for _, frame := range frames {
		if kind, ok := frame.GetKind().(*wire.Frame_Raft); ok {
			m := &pb.Message{}
			if err := proto.Unmarshal(kind.Raft, m); err != nil {
				return fmt.Errorf("decode a Raft message: %w", err)
			}
			if m.GetType() == pb.MsgSnap {
				return errors.New("a snapshot must come on a stream of its own")
			}
			d.messages = append(d.messages, m)
		}
	}
	select {
	case r.inbox <- d:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-r.life.Done():
		return rsm.ErrClosed
	}
}

// Unreachable says that frames for a seat were lost, and with gone that its
// process has probably ended.
func (r *Replica) Unreachable(seat rsm.Seat, gone bool) {
	r.ask(r.life, func(l *loop) {
		l.raft.ReportUnreachable(uint64(seat))
		switch {
		case l.reign != nil:
			l.reign.peer(seat).broken = true
		case gone && seat == l.leader:
			l.forgetLeader()
			l.beginRush(seat)
		}
	})
}

func (l *loop) deliver(d delivery) {
	for _, frame := range d.frames {
		switch kind := frame.GetKind().(type) {
		case *wire.Frame_Raft:
			l.receive(d.from, d.messages[0])
			d.messages = d.messages[1:]
		case *wire.Frame_Forward:
			if l.reigns(kind.Forward.GetTerm()) {
				l.reign.intake.offer(d.from, kind.Forward)
			}
		case *wire.Frame_Inquiry:
			if l.reigns(kind.Inquiry.GetTerm()) {
				l.r.peers.Send(d.from, l.reign.intake.receipt(kind.Inquiry))
			}
		case *wire.Frame_Receipt:
			for _, lost := range l.forwarder.acknowledge(kind.Receipt) {
				l.r.peers.Send(d.from, lost)
			}
		case *wire.Frame_Pulse:
			l.hearPulse(d.from, kind.Pulse)
			l.hearDigests(d.from, kind.Pulse.GetDigests())
		case *wire.Frame_Digests:
			l.hearDigests(d.from, kind.Digests)
		case *wire.Frame_Handover:
			if l.reigns(kind.Handover.GetTerm()) {
				l.wishHandover(rsm.Seat(kind.Handover.GetTo()))
			}
		case nil:
			l.welcome(d.from)
		}
	}
}

// receive gives Raft a message from the network, if the guard lets it by.
func (l *loop) receive(from rsm.Seat, m *pb.Message) {
	if err := l.guard.check(from, m); errors.Is(err, ErrRolledBack) {
		l.fail(err)
		return
	} else if err != nil {
		l.r.config.Logger.Debug("dropped a Raft message", "from", from, "type", m.GetType(), "reason", err)
		return
	}

	switch m.GetType() {
	case pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap:
		if m.GetTerm() >= l.guard.term {
			l.contact.silentTicks = 0
			l.checkRival(m)
		}
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		if l.reigns(m.GetTerm()) {
			l.reign.peer(from).answered()
		}
	case pb.MsgReadIndex:
		if l.reign != nil {
			l.transmit(l.reign.notices.await(from, l.commit))
		}
	default:
	}
	if (m.GetType() == pb.MsgApp || m.GetType() == pb.MsgPreVote) && l.r.writer.jobs.len() > maxWriteBacklog {
		return
	}

	// The code that follows a step relies on the loop's idea of the term and
	// the leader, so a message that may change either is flushed at once.
	unsettling := m.GetTerm() > l.guard.term || l.leader == 0
	l.step(m)
	if unsettling && m.GetType() != pb.MsgSnap {
		l.flush(nil)
	}
}
