package raftnode

import (
	"context"
	"time"

	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// instruments is what a node keeps for package admin, which reads it through
// the tap.
type instruments struct {
	tap
	meters replica.Meters
	record vitals.Record
}

type tap = vitals.Tap

// hasState reports whether the services hold the state of the cluster, and not
// none or that of a seat that the node has left.
func (n *Node) hasState() bool {
	o := n.occupancy.Load()
	return o != nil && o.replica.Status().Applied > 0
}

func (n *Node) readVitals() vitals.Vitals {
	v := vitals.Vitals{Meters: &n.meters, ElectionTimeout: n.settings.ElectionTimeout, History: n.record.History(), HasState: n.hasState()}
	v.TLS = n.settings.TLS != nil
	if !v.HasState {
		return v
	}
	seating, _ := n.membership.Seating()
	health, _ := n.health.Latest()
	v.Tolerance, v.Operations = seating.Tolerance(health), n.record.Aged(seating.Running(health))
	v.LeaderCommit, v.RevokedLeases = health.Commit, n.leases.Counts().Revoked
	return v
}

// sample keeps the node's record until ctx ends, so that a page opened after the
// trouble began still shows how it did.
func (n *Node) sample(ctx context.Context) error {
	ticker := time.NewTicker(vitals.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		if !n.hasState() {
			continue
		}
		seating, _ := n.membership.Seating()
		health, _ := n.health.Latest()
		leases := n.leases.Counts()
		s := vitals.Sample{At: time.Now(), LiveLeases: leases.Total - leases.Overdue, OverdueLeases: leases.Overdue}
		s.Proposals, s.ProposalSeconds, _ = n.meters.Proposal.Read()
		n.record.Add(s, seating.Running(health))
	}
}
