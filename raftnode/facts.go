package raftnode

import (
	"cmp"
	"time"

	"github.com/quorate/quorate/raftnode/internal/verdict"
)

// facts gathers what the node's verdict is decided from.
func (r *reporter) facts(now condition) verdict.Facts {
	f := verdict.Facts{
		WaitingFor: now.waitingFor(ready), HasState: now.hasState(), Behind: now.raft.Stalled, Diverged: now.raft.Suspended != nil,
		Self: now.seat, Warning: r.warnings(now), Removed: now.state() == Removed, Stopped: now.stopped,
	}
	if !f.HasState {
		return f
	}
	health, _ := r.services.health.Latest()
	f.Summary, f.Leader = r.services.membership.Summary(health), now.roster.Claim(now.raft.Leader).GetName()

	// A new leader needs a round trip to learn who answers, and a heartbeat to learn who has caught
	// up. Once an entry of its term is applied, a majority has answered it.
	newLeader := time.Since(r.meters.LeaderSince()) < r.electionTimeout
	switch last := r.services.health.LastObserved(); {
	case now.raft.Leader == 0:
		if now.raft.CutOff || now.enrolment.NoMajority != "" || last.Leader != 0 && !now.roster.MajorityAnswers(last) {
			f.Quorum = verdict.Lost
		}
		if !now.raft.CutOff && !f.Diverged {
			f.WaitingFor = cmp.Or(now.enrolment.NoMajority, f.WaitingFor)
		}
	case f.MajorityHealthy:
		f.Quorum = verdict.Healthy
	case !f.MajorityAnswers && (!newLeader || now.raft.AppliedTerm == now.raft.Term && health.Leader != 0):
		f.Quorum = verdict.Lost
	case !newLeader:
		f.Quorum = verdict.Unhealthy
	}
	return f
}
