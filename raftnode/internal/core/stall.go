package core

import (
	"cmp"
	"maps"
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
	// Being preferred counts for nothing here, or two preferred voters that stall could take turns.
	priorities := l.Priorities()
	maps.DeleteFunc(priorities, func(_ rsm.Seat, p rsm.Priority) bool { return p != rsm.LastResort })
	s, best := &l.applyStall, l.bestTransferee(priorities)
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
	return l.stuck() && l.config.Quorum(l.couldServeAnother) || l.failsAQuorum()
}

// stuck reports whether the leader has committed nothing, or applied nothing, for too long.
func (l *leader) stuck() bool {
	return l.uncommittedTicks() >= stepDownTicks || l.applyStall.ticks >= stepDownTicks && l.applied.Index == l.applyStall.applied
}

// failsAQuorum reports whether some seat's commands do not reach the leader, and the voters that the
// leader does not serve could elect another.
func (l *leader) failsAQuorum() bool {
	return slices.ContainsFunc(l.config.Seats(), l.cannotForward) && l.config.Quorum(func(seat rsm.Seat) bool {
		p := l.health.Seats[seat]
		served := p.Answering && p.CaughtUp && !l.cannotForward(seat)
		return !served && l.couldServeAnother(seat)
	})
}

// cannotForward reports whether a seat answers, and says that its commands do not reach the leader.
func (l *leader) cannotForward(seat rsm.Seat) bool {
	return l.health.Seats[seat].Answering && l.follower(seat).cannotForward
}

// couldServeAnother reports whether a follower might store another leader's entries. One that answers
// could, unless its disk has stalled, or it lacks entries that were appended an election timeout ago
// and are still on their way. A leader whose own disk has stalled does not wait for those.
func (l *leader) couldServeAnother(seat rsm.Seat) bool {
	p := l.health.Seats[seat]
	onTheirWay := p.Match < min(l.history.oldest().lastIndex, l.lastIndex) && !l.follower(seat).undelivered && !l.writer.stalledFor(stalledTicks)
	return seat != l.Seat && (p.Answering && !p.DiskStalled && !onTheirWay || l.answersOnlyOthers(seat))
}

// answersOnlyOthers reports whether a seat answers some follower, and not this leader.
func (l *leader) answersOnlyOthers(seat rsm.Seat) bool {
	return !l.health.Seats[seat].Answering && slices.ContainsFunc(l.config.Seats(), func(other rsm.Seat) bool {
		return l.health.Seats[other].Answering && slices.Contains(l.follower(other).reached, uint64(seat))
	})
}
