package core

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// A leader's heartbeats keep every other node from being elected. So one through which no work gets
// done must give way by itself.

// stepDownTicks is how long a leader may be stuck before it steps down. The others then usually
// elect a leader within two election timeouts.
const stepDownTicks = 5 * TicksPerTimeout / 2

// applyStall counts the ticks for which the leader has applied nothing while another voter was ahead.
//
// Replicas group entries into transactions differently, so a voter that is blocked by the same
// slow command may still be a little ahead. Ticks therefore count only once that voter has applied
// everything that was committed when it was first seen to be ahead.
type applyStall struct {
	applied, commit uint64
	ticks           int
}

// tickApplyStall transfers leadership if this node's disk or applier has stalled. Its heartbeats
// would otherwise keep a healthier node from being elected.
func (l *leader) tickApplyStall() {
	s, best := &l.applyStall, l.bestTransferee()
	if best == 0 || l.applied.Index != s.applied || l.health.Seats[best].Applied <= s.applied {
		*s = applyStall{applied: l.applied.Index}
		return
	}
	if s.commit = cmp.Or(s.commit, l.commit); l.health.Seats[best].Applied < s.commit {
		return
	}
	if s.ticks++; s.ticks == TicksPerTimeout {
		l.Logger.Warn("handing over: this node is applying nothing, while another voter is", "applied", s.applied, "commit", l.commit)
	}
	if s.ticks >= TicksPerTimeout {
		l.requestTransfer(best)
	}
}

// commitStall counts the ticks for which the leader has had entries to commit, and has committed none.
type commitStall struct {
	commit uint64
	ticks  int
}

func (l *leader) tickCommitStall() {
	if l.commitStall.ticks++; l.commit != l.commitStall.commit || l.commit == l.lastIndex {
		l.commitStall = commitStall{commit: l.commit}
	}
}

// mustStepDown reports whether the leader has committed nothing for stepDownTicks, or has been trying
// that long to give up its leadership because it applies nothing, and the other voters could form a
// quorum. If they could not, as when most disks are slow or hung, nobody else can be elected. The
// leader then stays, and goes on serving reads.
func (l *leader) mustStepDown() bool {
	othersAreMajority := func(voters []rsm.Seat) bool {
		others := slices.DeleteFunc(slices.Clone(voters), func(seat rsm.Seat) bool { return seat == l.Seat || l.cannotStore(seat) })
		return len(voters) == 0 || 2*len(others) > len(voters)
	}
	return max(l.commitStall.ticks, l.applyStall.ticks) >= stepDownTicks && othersAreMajority(l.config.Voters) && othersAreMajority(l.config.Outgoing)
}

// cannotStore reports whether a seat would hold up any leader: it answers, and yet lacks entries
// that were appended an election timeout ago. That is not known of a seat that is silent, or that
// this node's snapshots do not reach, since it may be well connected to the others.
func (l *leader) cannotStore(seat rsm.Seat) bool {
	p := l.health.Seats[seat]
	return p.Answering && !l.follower(seat).undelivered && p.Match < min(l.history.oldest().lastIndex, l.lastIndex)
}
