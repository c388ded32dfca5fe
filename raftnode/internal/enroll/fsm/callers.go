package fsm

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// A founder that has lost its disk may have no seed that leads to the cluster it was in. That
// cluster's members keep dialling its address, though, so it can find the cluster through them.
// This file calls them callers. A caller counts only if its cluster has the name that this node
// expects, and its roster has a member whose address leads to this process, even if it is not
// spelled like this node's own address.

// maxCallers limits how many members of other clusters are remembered, after they have dialled this
// node, until their rosters are read.
const maxCallers = 16

// formerCluster is another cluster whose roster has a member at this node's address.
type formerCluster struct {
	// finding is the probe result of the member whose roster was read. Listed is the member that
	// this roster has at this node's address.
	finding
	listed membership.Member
	// alive means that the cluster has a leader, or that most of its other voters answered.
	alive bool
}

func (c formerCluster) String() string {
	return fmt.Sprintf("cluster %s has a member %q at %s, which is this node's address, as its member %q at %s reports",
		describe(c.standing.GetCluster()), c.listed.Name, c.listed.Address, c.standing.GetClaim().GetName(), c.address)
}

// findFormerClusters looks for clusters that this node may have belonged to before it lost its
// disk. It reads the roster of each other cluster that has dialled this node since the last call.
// It passes those that have a member at this node's address to visit, as [forEach] does, and then
// calls done.
func (t *task) findFormerClusters(visit func(c formerCluster, next func()), done func()) {
	addresses := slices.Sorted(maps.Keys(t.callers))
	clear(t.callers)
	forEach(addresses, func(address string, next func()) {
		t.try(Probe{Address: address}, t.probeTimeout(), next, func(r Result) {
			if cluster := r.Standing.GetCluster(); !t.nameMatches(cluster) || sameID(cluster, t.Cluster()) {
				next()
				return
			}
			var peers []string
			for _, server := range r.Standing.GetServers() {
				peers = append(peers, server.GetAddress())
			}
			t.probeAll(nil, nil, peers, skip, func(findings []finding) {
				t.examine(finding{address: address, standing: r.Standing}, findings, func(c formerCluster) { visit(c, next) }, next)
			})
		})
	}, done)
}

// examine looks for this node's address in the roster of another cluster, one of whose members
// (caller) has dialled this node. It reads the roster from the member that has applied the most,
// since the caller's copy may be long out of date.
func (t *task) examine(caller finding, peers []finding, found func(formerCluster), none func()) {
	c, running, own := formerCluster{finding: caller}, []*wire.Claim{}, []string{t.config.Claim.GetAddress()}
	for _, f := range append(peers, caller) {
		if f.standing.GetNonce() == t.nonce {
			own = append(own, f.address)
		} else if f.memberOf(caller.standing.GetCluster()) {
			if running = append(running, f.standing.GetClaim()); f.standing.GetApplied() > c.standing.GetApplied() {
				c.finding = f
			}
		}
	}
	t.try(ReadRoster{Address: c.address, Stale: true}, t.rosterTimeout(), none, func(r Result) {
		margin := 0 // The other voters that answered, less those that did not.
		for _, m := range r.Roster.Members {
			switch {
			case slices.Contains(own, m.Address) && !t.isOwnName(c.listed.Name):
				c.listed = m
			case m.Role != membership.Voter:
			case slices.ContainsFunc(running, func(claim *wire.Claim) bool { return bytes.Equal(claim.GetId(), m.ID[:]) }):
				margin++
			default:
				margin--
			}
		}
		if c.alive = r.Roster.Leader != "" || margin > 0; c.listed.Name == "" {
			none()
			return
		}
		found(c)
	})
}

func (e *Enrollment) isOwnName(name string) bool {
	parsed, err := membership.ParseName(name)
	return err == nil && parsed.Key() == e.config.Claim.GetNameKey()
}
