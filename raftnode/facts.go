package raftnode

import (
	"cmp"
	"time"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/raftnode/internal/verdict"
)

// facts gathers what the node's verdict is decided from.
func (r *reporter) facts(now condition) verdict.Facts {
	shortage := descriptors.Shortage()
	f := verdict.Facts{
		WaitingFor: now.waitingFor(ready), HasState: now.hasState(), Behind: now.raft.Stalled, Diverged: now.raft.Suspended != nil,
		Self: now.seat, Warning: r.warnings(now, shortage), RefusesClients: shortage != nil, Removed: now.state() == Removed, Stopped: now.stopped,
	}
	if !f.HasState {
		return f
	}
	health, _ := r.services.health.Latest()
	f.Summary, f.Leader = r.services.membership.Summary(health), now.roster.Claim(now.raft.Leader).GetName()

	switch last := r.services.health.LastObserved(); {
	case now.raft.Leader == 0:
		if now.raft.CutOff || now.enrolment.NoMajority != "" || last.Leader != 0 && !now.roster.MajorityAnswers(last) {
			f.Quorum = verdict.Lost
		}
		if !now.raft.CutOff && !f.Diverged {
			f.WaitingFor = cmp.Or(now.enrolment.NoMajority, f.WaitingFor)
		}
	case now.unanswered:
		f.Quorum = verdict.Lost
	case f.MajorityHealthy:
		f.Quorum = verdict.Healthy
	case !r.leaderIsNew():
		f.Quorum = verdict.Unhealthy
	}
	return f
}

// leaderIsNew reports whether the leader may not know the members' health yet. It needs a round trip
// to learn who answers, and a heartbeat to learn who has caught up.
func (r *reporter) leaderIsNew() bool { return time.Since(r.meters.LeaderSince()) < r.electionTimeout }

// unanswered reports whether there is a leader that no majority of the voters answers.
func (r *reporter) unanswered(now condition) bool {
	health, _ := r.services.health.Latest()
	if now.raft.Leader == 0 || !now.hasState() || now.roster.MajorityAnswers(health) {
		return false
	}
	// Once an entry of its term is applied, even a new leader has had a majority's answers.
	return !r.leaderIsNew() || now.raft.AppliedTerm == now.raft.Term && health.Leader != 0
}
