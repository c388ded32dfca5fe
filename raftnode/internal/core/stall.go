package core

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// A leader's heartbeats keep every other node from being elected. So one through which no work gets
// done must give way by itself.

// stepDownTicks is how long a leader may be stuck before it steps down. The others then elect a
// leader within two election timeouts.
const stepDownTicks = 5 * TicksPerTimeout / 2

// stall counts the ticks for which the leader has applied nothing while another voter was ahead.
//
// Replicas group entries into transactions differently, so a voter that is blocked by the same
// slow command may still be a little ahead. Ticks therefore count only once that voter has applied
// everything that was committed when it was first seen to be ahead.
type stall struct {
	applied, commit uint64
	ticks           int
}

// tickStall transfers leadership if this node's disk or applier has stalled. Its heartbeats
// would otherwise keep a healthier node from being elected.
func (l *leader) tickStall() {
	s, best := &l.stall, l.bestTransferee()
	if best == 0 || l.applied.Index != s.applied || l.health.Seats[best].Applied <= s.applied {
		*s = stall{applied: l.applied.Index}
		return
	}
	if s.commit = cmp.Or(s.commit, l.commit); l.health.Seats[best].Applied < s.commit {
		return
	}
	if s.ticks++; s.ticks == TicksPerTimeout {
		l.Logger.Warn("handing over: this node's disk or applier has stalled", "applied", s.applied, "commit", l.commit)
	}
	if s.ticks >= TicksPerTimeout {
		l.requestTransfer(best)
	}
}

// blockage counts the ticks for which the leader has had entries to commit, and has committed none.
type blockage struct {
	commit uint64
	ticks  int
}

func (l *leader) tickBlockage() {
	if l.blockage.ticks++; l.commit != l.blockage.commit || l.commit == l.lastIndex {
		l.blockage = blockage{commit: l.commit}
	}
}

// mustStepDown reports whether the leader has long been unable to commit, or to transfer the
// leadership that it has stalled in, while the other voters might do better without it.
//
// A voter that is silent, or that this node's snapshots do not reach, may be connected to the others,
// so it counts. Any other that does not store the log would hold up the next leader too. So a leader
// stays if most disks are slow or hung, when nobody could be elected, and it goes on serving reads.
func (l *leader) mustStepDown() bool {
	able := func(voters []rsm.Seat) bool {
		others := slices.DeleteFunc(slices.Clone(voters), func(seat rsm.Seat) bool {
			p := l.health.Seats[seat]
			return seat == l.Seat || p.Answering && !l.follower(seat).undelivered && p.Match < min(l.history.oldest().lastIndex, l.lastIndex)
		})
		return len(voters) == 0 || 2*len(others) > len(voters)
	}
	return max(l.blockage.ticks, l.stall.ticks) >= stepDownTicks && able(l.config.Voters) && able(l.config.Outgoing)
}
