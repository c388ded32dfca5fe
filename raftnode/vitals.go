package raftnode

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// vitals returns what package admin shows beyond the node's Status.
func (r *reporter) vitals() vitals.Vitals {
	now := r.condition()
	v := vitals.Vitals{Meters: &r.meters, ElectionTimeout: r.electionTimeout, TLS: r.tls != nil, History: r.record.History(), HasState: now.hasState()}
	if v.HasState {
		health, _ := r.services.health.Latest()
		v.Tolerance, v.Operations = now.roster.Tolerance(health), r.record.Aged(now.roster.Running(health))
		v.LeaderCommit, v.RevokedLeases = health.Commit, r.services.leases.Counts().Revoked
	}
	return v
}

// sample records the node's recent history until ctx ends, so that a status page that is opened
// after a fault still shows how it began.
func (r *reporter) sample(ctx context.Context) error {
	for rsm.Sleep(ctx, vitals.Interval) {
		if now := r.condition(); now.hasState() {
			health, _ := r.services.health.Latest()
			leases := r.services.leases.Counts()
			s := vitals.Sample{At: time.Now(), LiveLeases: leases.Total - leases.Overdue, OverdueLeases: leases.Overdue}
			s.Proposals, s.ProposalSeconds, _ = r.meters.Proposal.Read()
			r.record.Add(s, now.roster.Running(health))
		}
	}
	return nil
}
