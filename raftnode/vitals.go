package raftnode

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// vitals returns what package admin shows beyond the node's Status.
func (r *reporter) vitals() vitals.Vitals {
	now := r.condition()
	v := vitals.Vitals{Facts: r.facts(now), Meters: &r.meters, TLS: r.tls != nil, History: r.record.History()}
	_, v.Build = buildinfo.Split(r.claim.GetTags())
	v.Stages = r.stages(now, v.Servers)
	if own := r.plaintext.Report(); own != nil {
		v.MixedTLS, v.PlaintextConnections, v.PlaintextQuiet = true, int(own.GetConnections()), time.Duration(own.GetQuiet())
	}
	if v.HasState {
		health, _ := r.services.health.Latest()
		v.Operations, v.SearchObservers = r.record.Aged(now.roster.Running(health)), r.services.membership.SearchObservers
		v.LeaderCommit, v.RevokedLeases = health.Commit, r.services.leases.Counts().Revoked
	}
	return v
}

// stages returns the node's histograms.
func (r *reporter) stages(now condition, servers []membersvc.Server) []vitals.Stage {
	return vitals.Stages(&r.meters, now.seat, servers, now.state() == Leader)
}

// sample records the node's recent history until ctx ends, so that a status page that is opened
// after a fault still shows how it began.
func (r *reporter) sample(ctx context.Context) error {
	for rsm.Sleep(ctx, vitals.Interval) {
		roster := r.services.roster()
		r.meters.Remember(int(vitals.Window/vitals.Interval)+1, func(seat rsm.Seat) bool { return roster.Claim(seat) == nil })
		if now := r.condition(); now.hasState() {
			health, _ := r.services.health.Latest()
			leases := r.services.leases.Counts()
			s := vitals.Sample{At: time.Now(), LiveLeases: leases.Total - leases.Overdue, OverdueLeases: leases.Overdue}
			proposals := r.meters.Proposal.Read()
			s.Proposals, s.ProposalSeconds = proposals.Total(), proposals.Seconds
			r.record.Add(s, now.roster.Running(health))
		}
	}
	return nil
}

// watchSetAside keeps the status from listing old data that an operator has deleted by hand. It is
// apart from sample, which must go on while the disk hangs.
func (r *reporter) watchSetAside(ctx context.Context) error {
	for rsm.Sleep(ctx, vitals.Interval) {
		r.store.ForgetDeletedAsides()
	}
	return nil
}
