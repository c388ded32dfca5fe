package core

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// A leader's heartbeats keep every other node from being elected. So one through which no work gets
// done must give way by itself.

// stepDownTicks is how long a leader may be stuck before it steps down. It then tells the others,
// which campaign at once.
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

// uncommittedTicks returns how long the leader has had entries to commit, and has committed none.
func (l *leader) uncommittedTicks() int {
	if l.commit != l.commitStall.commit {
		return 0
	}
	return l.commitStall.ticks
}

// mustStepDown reports whether work is not getting through this leader, and might through another. If
// the other voters could not form a quorum, as when most disks are hung or most links narrow, the leader
// stays. It goes on serving reads, and does not interrupt what is on its way.
func (l *leader) mustStepDown() bool {
	stuck := l.uncommittedTicks() >= stepDownTicks || l.applyStall.ticks >= stepDownTicks && l.applied.Index == l.applyStall.applied
	if stuck && l.othersAreQuorum(l.couldServeAnother) {
		return true
	}
	cannotForward := func(seat rsm.Seat) bool { return l.health.Seats[seat].Answering && l.follower(seat).cannotForward }
	return slices.ContainsFunc(l.config.Seats(), cannotForward) && l.othersAreQuorum(func(seat rsm.Seat) bool {
		p := l.health.Seats[seat]
		return (cannotForward(seat) || !p.Answering || !p.CaughtUp) && l.couldServeAnother(seat)
	})
}

// othersAreQuorum reports whether the seats that pass, without this one, are a quorum.
func (l *leader) othersAreQuorum(pass func(rsm.Seat) bool) bool {
	majority := func(voters []rsm.Seat) bool {
		others := slices.DeleteFunc(slices.Clone(voters), func(seat rsm.Seat) bool { return seat == l.Seat || !pass(seat) })
		return len(voters) == 0 || 2*len(others) > len(voters)
	}
	return majority(l.config.Voters) && majority(l.config.Outgoing)
}

// couldServeAnother reports whether a seat might store another leader's entries. One that answers
// could, unless its disk has stalled, or it lacks entries that were appended an election timeout ago
// and are still on their way. A leader whose own disk has stalled does not wait for those.
func (l *leader) couldServeAnother(seat rsm.Seat) bool {
	p := l.health.Seats[seat]
	onTheirWay := p.Match < min(l.history.oldest().lastIndex, l.lastIndex) && !l.follower(seat).undelivered && !l.writer.stalledFor(stalledTicks)
	return p.Answering && !p.DiskStalled && !onTheirWay || l.answersOnlyOthers(seat)
}

// answersOnlyOthers reports whether a seat answers some follower, and not this leader.
func (l *leader) answersOnlyOthers(seat rsm.Seat) bool {
	return !l.health.Seats[seat].Answering && slices.ContainsFunc(l.config.Seats(), func(other rsm.Seat) bool {
		return l.health.Seats[other].Answering && slices.Contains(l.follower(other).reached, uint64(seat))
	})
}
