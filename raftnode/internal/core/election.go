package core

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quorate/quorate/internal/rsm"
)

// elections decides when a node that does not lead campaigns.
//
// Once the leader is gone, or has been silent for an election timeout, a fast election begins. The voters
// campaign in a fixed order, so they need no random wait to avoid a split vote. If that elects nobody
// within another timeout, each campaigns at random, every one to two timeouts. Every campaign starts
// with PreVote, so a mistaken one disturbs nobody.
type elections struct {
	*node
	writer *logWriter

	// elapsed counts the ticks since a leader was heard, a vote was cast or a campaign began.
	// The node campaigns when it reaches timeout.
	elapsed, timeout int
	// heard is when a leader was last heard.
	heard time.Time
	// leaderless counts the ticks for which no leader has been known.
	leaderless int
	// The node does not campaign for abstainTicks more of those, unless the commit index moves from abstainCommit.
	abstainTicks  int
	abstainCommit uint64
	// lastLeader is the last leader that was known. Behind has the voters that have since asked for a
	// pre-vote with a log that is behind this node's.
	lastLeader rsm.Seat
	behind     []rsm.Seat

	// During a fast election, which does not wait for the election timeout, fastAt is the time of
	// the next campaign. No such campaign starts after fastUntil.
	fastAt, fastUntil time.Time
	// earlier has the voters whose turn in that election is before this node's, until it has made way for them.
	earlier []rsm.Seat
}

// cutOff reports whether no leader has been known for an election timeout.
func (e *elections) cutOff() bool { return e.leaderless >= TicksPerTimeout }

func (e *elections) restartTimer() {
	e.elapsed, e.timeout = 0, TicksPerTimeout+e.Rand.IntN(TicksPerTimeout)
}

// abstain gives the other voters two turns at an election before this node campaigns. A leader that
// has stepped down may well have the longest log, and would often be elected again. It abstains until
// some leader has committed an entry, or two such nodes could keep electing each other.
func (e *elections) abstain() { e.abstainTicks, e.abstainCommit = 4*TicksPerTimeout, e.commit }

func (e *elections) abstains() bool { return e.abstainTicks > 0 && e.commit == e.abstainCommit }

// lastResortTicks is how long a voter of last resort leaves an election to the others, at most.
const lastResortTicks = 3 * TicksPerTimeout

// yields reports whether this node is a voter of last resort, and another may yet be elected. None can
// if all of them need this node's vote, and their logs are behind its own.
func (e *elections) yields() bool {
	priorities := e.Priorities()
	if !priorities.IsLastResort(e.Seat) || e.leaderless >= lastResortTicks {
		return false
	}
	others := slices.DeleteFunc(e.config.Seats(), func(seat rsm.Seat) bool { return !e.config.Votes(seat) || priorities.IsLastResort(seat) })
	if len(e.behind) == 0 {
		return len(others) > 0
	}
	return slices.ContainsFunc(others, func(seat rsm.Seat) bool { return seat != e.lastLeader && !slices.Contains(e.behind, seat) }) ||
		e.config.Quorum(func(seat rsm.Seat) bool { return seat != e.lastLeader && seat != e.Seat })
}

// askedForPreVote takes note of a candidate whose log ends with last.
func (e *elections) askedForPreVote(by rsm.Seat, last EntryID) {
	term, err := e.Log.Term(e.lastIndex) // It fails while the last entry is not synced.
	switch {
	case err != nil || e.leaderSeat != 0:
	case cmp.Or(cmp.Compare(last.Term, term), cmp.Compare(last.Index, e.lastIndex)) >= 0:
		e.makeWay(by)
	case !slices.Contains(e.behind, by):
		e.noteBehind(by)
	}
}

// makeWay postpones this node's campaign for a candidate that it can vote for, and whose turn is
// earlier. The pre-vote may wait for a sync, and if this node campaigned meanwhile the vote would be
// split. It does so only once for each, since the candidate may never hear the response.
func (e *elections) makeWay(candidate rsm.Seat) {
	if i := slices.Index(e.earlier, candidate); i >= 0 {
		e.earlier = slices.Delete(e.earlier, i, i+1)
		e.postponeFast()
	}
}

// noteBehind takes note of a candidate whose log is behind this node's. A voter of last resort
// campaigns at once if that shows that no other can be elected.
func (e *elections) noteBehind(by rsm.Seat) {
	yielded := e.yields()
	if e.behind = append(e.behind, by); yielded && !e.yields() {
		e.beginFast(e.lastLeader)
	}
}

func (e *elections) heardLeader() { e.elapsed, e.heard = 0, e.now }

// leaderSilentAt returns when a follower gives up on its leader, or zero if that is more than a tick
// away. The ticks must agree with the clock, because time for which this process was paused says
// nothing about the leader.
func (e *elections) leaderSilentAt() time.Time {
	if e.leaderSeat == 0 || e.leaderSeat == e.Seat || e.elapsed < TicksPerTimeout {
		return time.Time{}
	}
	return e.heard.Add(e.ElectionTimeout)
}

func (e *elections) leaderFound() {
	e.elapsed, e.leaderless, e.fastAt = 0, 0, time.Time{}
	e.lastLeader, e.behind = e.leaderSeat, nil
}

func (e *elections) tick() {
	if e.leaderSeat == 0 {
		e.leaderless++
		e.abstainTicks--
	}
	if e.syncingOwnVote() {
		return
	}
	if e.elapsed++; e.elapsed >= e.timeout && e.leaderSeat == 0 {
		e.restartTimer()
		e.campaign()
	}
}

// syncingOwnVote reports whether this node is a candidate whose vote requests have yet to leave.
// Its election timer is paused meanwhile, so that a slow disk does not use up the time that the
// voters need to sync their own votes.
func (e *elections) syncingOwnVote() bool {
	return e.role == raft.StateCandidate && e.writer.synced.GetTerm() < e.term
}

func (e *elections) campaign() {
	if e.config.Votes(e.Seat) && !e.syncingOwnVote() && !e.abstains() && !e.yields() {
		_ = e.raft.Campaign() // It cannot fail.
	}
}

// beginFast schedules a campaign without waiting for the election timeout. Lost is the leader that
// is gone, or zero. The other voters campaign in the order of their priorities and seats, at least
// a round trip apart, so the first is usually elected before the second can be.
func (e *elections) beginFast(lost rsm.Seat) {
	var wait time.Duration
	voters := slices.DeleteFunc(e.config.Seats(), func(seat rsm.Seat) bool { return seat == lost || !e.config.Votes(seat) })
	slices.SortStableFunc(voters, e.Priorities().Compare)
	e.earlier = voters[:max(slices.Index(voters, e.Seat), 0)]
	if len(voters) > 1 {
		// Even the first voter in the order waits briefly, for the others to notice that the leader
		// is gone.
		wait = e.ElectionTimeout/400 + time.Duration(len(e.earlier))*(e.ElectionTimeout/100+e.roundTrip)
	}
	e.fastAt, e.fastUntil = e.now.Add(wait), e.now.Add(e.ElectionTimeout)
}

func (e *elections) expireTimer() {
	if !e.due(e.fastAt) {
		return
	}
	// Raft may have elected a leader in this very step.
	if e.fastAt = (time.Time{}); e.raft.BasicStatus().Lead == raft.None && !e.now.After(e.fastUntil) {
		e.campaign()
		e.fastAt = e.after(e.ElectionTimeout / 50)
	}
}

// postponeFast postpones this node's next campaign in a fast election, so that another candidate has
// time to collect its votes. That takes its own sync, a round trip and the voters' syncs.
func (e *elections) postponeFast() {
	if e.now.Before(e.fastUntil) {
		e.fastAt = e.after(e.ElectionTimeout/10 + 2*(e.roundTrip+e.writer.took))
	}
}

// after returns a random time between d and 2d from now.
func (e *elections) after(d time.Duration) time.Time {
	return e.now.Add(d + time.Duration(e.Rand.Int64N(int64(d))))
}
