package replica

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// handover is a wish that another seat should lead. It lapses unless repeated.
type handover struct {
	to    rsm.Seat
	until time.Time
	// begun is the seat that Raft may be transferring to. It refuses proposals
	// meanwhile.
	begun rsm.Seat
}

// Transfer implements [rsm.Conn], on any node.
func (r *Replica) Transfer(ctx context.Context, to rsm.Seat) error {
	ticker := time.NewTicker(r.heartbeat())
	defer ticker.Stop()
	for {
		changed := r.LeaderChanged()
		if to != 0 && r.Status().Leader == to {
			return nil
		}
		r.ask(ctx, func(l *loop) {
			if l.reign != nil {
				l.wishHandover(to)
			} else if l.leader != 0 {
				r.peers.Send(l.leader, &wire.Frame{Kind: &wire.Frame_Handover{Handover: &wire.Handover{Term: l.guard.term, To: uint64(to)}}})
			}
		})
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
			return fmt.Errorf("only a voter that is answering and caught up can take over: %w", r.gaveUp(ctx))
		case <-r.life.Done():
			return context.Cause(r.life)
		}
	}
}

// Resign hands leadership to the voter best placed to take it, if this node
// leads and there is one. It gives up after an election timeout, which is no
// longer than the others would need without its help.
func (r *Replica) Resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, r.config.ElectionTimeout)
	defer cancel()
	ticker := time.NewTicker(r.heartbeat())
	defer ticker.Stop()
	alone := make(chan struct{}, 1)
	for led := false; ; led = true {
		changed := r.LeaderChanged()
		// The old leader stays until it has seen the new, who may need its vote.
		if leader := r.Status().Leader; leader != r.config.Seat && (leader != 0 || !led) {
			return
		}
		r.ask(ctx, func(l *loop) {
			if l.reign == nil {
				return
			}
			if heir := l.heir(); heir != 0 {
				l.wishHandover(heir)
			} else if time.Since(l.reign.began) > r.heartbeat() || len(l.config.Voters) == 1 {
				rsm.Poke(alone)
			}
		})
		select {
		case <-changed:
		case <-ticker.C:
		case <-alone:
			return
		case <-ctx.Done():
			return
		case <-r.life.Done():
			return
		}
	}
}

// heir returns the other voter that is answering and furthest ahead, or zero.
func (l *loop) heir() rsm.Seat {
	var heir rsm.Seat
	seats := l.reign.health.Seats
	for _, seat := range l.config.Voters {
		if p := seats[seat]; seat != l.r.config.Seat && p.Answering && (heir == 0 || p.Applied > seats[heir].Applied) {
			heir = seat
		}
	}
	return heir
}

func (l *loop) wishHandover(to rsm.Seat) {
	if to != l.r.config.Seat {
		l.reign.handover.to, l.reign.handover.until = to, time.Now().Add(2*l.r.heartbeat())
	}
}

// handingOver starts the handover that is wished for, once it would succeed, and
// reports whether one is under way. Nothing can be proposed while it is.
func (l *loop) handingOver(now time.Time) bool {
	reign := l.reign
	h := &reign.handover
	if h.begun != 0 && l.raft.BasicStatus().LeadTransferee != raft.None {
		if reign.health.Seats[h.begun].Answering {
			return true
		}
		// A transfer to itself is how Raft is told to give one up.
		l.raft.TransferLeader(uint64(l.r.config.Seat))
	}
	h.begun = 0
	if now.After(h.until) || h.to == 0 {
		return false
	}
	// A seat does not campaign while it has a change of configuration to
	// apply, and Raft would then refuse writes for an election timeout.
	p := reign.health.Seats[h.to]
	if !slices.Contains(l.config.Voters, h.to) || !p.Answering || !p.CaughtUp || p.Applied < max(l.configIndex, reign.changing) {
		return false
	}
	l.raft.TransferLeader(uint64(h.to))
	*h = handover{begun: h.to}
	return true
}

// stall counts the ticks for which a leader has applied nothing while another
// voter was further ahead.
//
// Replicas group entries into transactions differently, so one that is held up by
// the same slow command may still be a little ahead. The ticks therefore count only
// once it has applied all that was committed when it was first seen to be ahead.
type stall struct {
	applied, commit uint64
	ticks           int
}

// tickStall hands over when this node's disk or applier has stalled. Its
// heartbeats would otherwise keep a healthier node from ever being elected.
func (l *loop) tickStall() {
	s, heir := &l.reign.stall, l.heir()
	if heir == 0 || l.applied.index != s.applied || l.reign.health.Seats[heir].Applied <= s.applied {
		*s = stall{applied: l.applied.index}
		return
	}
	if s.commit == 0 {
		s.commit = l.commit
	}
	if l.reign.health.Seats[heir].Applied < s.commit {
		return
	}
	if s.ticks++; s.ticks == ticksPerTimeout {
		l.r.config.Logger.Warn("handing over: this node's disk or applier has stalled", "applied", s.applied, "commit", l.commit)
	}
	if s.ticks >= ticksPerTimeout {
		l.wishHandover(heir)
	}
}
