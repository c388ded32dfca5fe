package core

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// transfers has the [Transfer] and [Resign] calls that are waiting, on any node.
type transfers struct {
	*node
	calls []transferCall
	// asked says that the waiting transfers have been requested from the leader since the last
	// tick.
	asked bool
	// resigned says that there has been a [Resign], so the node is shutting down.
	resigned bool
}

type transferCall struct {
	id CallID
	to rsm.Seat

	// resign says that the call is a [Resign], which names no target. Led says that this node was
	// the leader at some time during that call.
	resign, led bool
	deadline    time.Time
}

func (t *transfers) add(call transferCall) { t.calls, t.asked = append(t.calls, call), false }
func (t *transfers) tick()                 { t.asked = false }

func (t *transfers) abandon(id CallID, cause error) {
	if i := slices.IndexFunc(t.calls, func(call transferCall) bool { return call.id == id }); i >= 0 {
		t.calls = slices.Delete(t.calls, i, i+1)
		t.reply(Reply{ID: id, Err: cause})
	}
}

// pursue answers the Transfer and Resign calls that are done, and asks the leader to act on the
// others. The argument is nil unless this node leads.
func (t *transfers) pursue(l *leader) {
	waiting := t.calls[:0]
	for _, call := range t.calls {
		if call.resign && l != nil {
			call.to, call.led = l.bestTransferee(l.Priorities()), true
		}
		switch {
		case t.done(call, l):
			t.reply(Reply{ID: call.id})
			continue
		case l != nil:
			l.requestTransfer(call.to)
		case !call.resign && !t.asked && t.leaderSeat != 0:
			t.send(t.leaderSeat, &wire.Frame{Kind: &wire.Frame_Handover{Handover: &wire.Handover{Term: t.term, To: uint64(call.to)}}})
		}
		waiting = append(waiting, call)
	}
	t.calls, t.asked = waiting, true
}

func (t *transfers) done(call transferCall, l *leader) bool {
	switch {
	case !call.resign:
		return call.to != 0 && call.to == t.leaderSeat
	case t.due(call.deadline):
		return true
	case l == nil:
		// The old leader waits until it has seen the new one, who may need its vote.
		return t.leaderSeat != 0 || !call.led
	}
	// With no voter to transfer to, the call is done. But a newly elected leader first gives its
	// followers a heartbeat interval to respond.
	return call.to == 0 && (t.now.Sub(l.elected) > t.heartbeat() || len(t.config.Voters) == 1)
}

// transfer is the leader's side of a leadership transfer.
type transfer struct {
	// requested is the seat that should lead. The request expires unless it is repeated.
	requested rsm.Seat
	expires   time.Time
	// started is the target of the last transfer that Raft was asked to make, or zero once that
	// transfer is known to have ended.
	started rsm.Seat
}

// bestTransferee returns the best of the other voters that answer, or zero. Those that can take over
// now come first, then those of the highest priority, and then the one that has applied the most.
func (l *leader) bestTransferee(priorities rsm.Priorities) rsm.Seat {
	seats := l.health.Seats
	voters := slices.DeleteFunc(slices.Clone(l.config.Voters), func(seat rsm.Seat) bool { return seat == l.Seat || !seats[seat].Answering })
	if able := slices.DeleteFunc(slices.Clone(voters), func(seat rsm.Seat) bool { return !seats[seat].CaughtUp || seats[seat].Stopping }); len(able) > 0 {
		voters = able
	}
	if len(voters) == 0 {
		return 0
	}
	return slices.MinFunc(voters, func(a, b rsm.Seat) int {
		return cmp.Or(priorities.Compare(a, b), cmp.Compare(seats[b].Applied, seats[a].Applied))
	})
}

func (l *leader) requestTransfer(to rsm.Seat) {
	if to != l.Seat && to != 0 {
		l.transfer.requested, l.transfer.expires = to, l.now.Add(2*l.heartbeat())
	}
}

// pursueTransfer starts the requested transfer once it would succeed. It reports whether a
// transfer is under way, during which nothing can be proposed.
func (l *leader) pursueTransfer() bool {
	l.requestTransfer(l.tasks.transferTo())
	t := &l.transfer
	if t.started != 0 && l.raft.BasicStatus().LeadTransferee != raft.None {
		if l.health.Seats[t.started].Answering {
			return true
		}
		l.abortTransfer()
	}
	t.started = 0
	if t.requested == 0 || l.now.After(t.expires) {
		return false
	}
	// The target must have applied every change of configuration, or it would not campaign. The
	// transfer would then hang, and Raft would drop proposals for an election timeout.
	p := l.health.Seats[t.requested]
	if !slices.Contains(l.config.Voters, t.requested) || !p.Answering || !p.CaughtUp || p.Applied < max(l.configIndex, l.lastConfChange) {
		return false
	}
	l.raft.TransferLeader(uint64(t.requested))
	*t = transfer{started: t.requested}
	return true
}
