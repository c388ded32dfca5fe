package fsm

import (
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// A founder that has lost its disk may have no seed that leads to its former cluster. That
// cluster's members keep dialling its address, though, so it can find the cluster through these
// callers. An unrelated cluster may also dial an address that one of its members once had. So a
// caller counts only if its roster has this node's name at this node's address.

// ErrSecondCluster stops a founder that turns out to be a member of an older cluster.
var ErrSecondCluster = rsm.NewError("second-cluster", "this node has founded a second cluster")

// maxCallers bounds the callers that are waiting to be asked for their roster.
const maxCallers = 16

// findFormerCluster asks each caller since its last run for its roster. It calls found with
// the first whose cluster has this node as a member, or else calls none.
func (t *task) findFormerCluster(found func(finding), none func()) {
	addresses := slices.Sorted(maps.Keys(t.callers))
	clear(t.callers)
	forEach(addresses, func(address string, next func()) {
		ask := t.within(t.probeTimeout())
		ask.call(Probe{Address: address}, t.probeTimeout(), func(probe Result) {
			if cluster := probe.Standing.GetCluster(); probe.Err != nil || !t.nameMatches(cluster) || sameID(cluster, t.Cluster()) {
				next()
				return
			}
			ask.call(ReadRoster{Address: address, Stale: true}, t.rosterTimeout(), func(r Result) {
				if slices.ContainsFunc(r.Roster.Members, func(m membership.Member) bool {
					return t.isOwnName(m.Name) && m.Address == t.config.Claim.GetAddress()
				}) {
					found(finding{address: address, standing: probe.Standing})
				} else {
					next()
				}
			})
		})
	}, none)
}

func (e *Enrollment) isOwnName(name string) bool {
	parsed, err := membership.ParseName(name)
	return err == nil && parsed.Key() == e.config.Claim.GetNameKey()
}

// watchCallers fails the job with [ErrSecondCluster] if a caller's cluster has this node as a member.
func (t *task) watchCallers() {
	t.await(func() bool { return len(t.callers) > 0 }, func() {
		t.findFormerCluster(func(f finding) {
			t.fail(fmt.Errorf("%w: it started on an empty directory, but cluster %s already has a member %q at %s, as its member %q at %s has since reported; "+
				"to return to that cluster, move this directory away and start the node again; to keep the new one, set ClusterID (--cluster-id) to %s",
				ErrSecondCluster, describe(f.standing.GetCluster()), t.config.Claim.GetName(), t.config.Claim.GetAddress(),
				f.standing.GetClaim().GetName(), f.address, t.local.Identity.ClusterID))
		}, func() { t.sleep(t.retryPause(), nil, t.watchCallers) })
	})
}
