package fsm

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
)

// A node can start a cluster with no other node's agreement in two ways: by founding it alone, and
// by beginning an epoch. Either is a mistake if the earlier cluster was only out of reach, so the
// node stops when that cluster proves to be alive. It does so only while it is the only voter. A
// cluster of several voters is what an operator meant to have, and no outside node can stop it.

// ErrSecondCluster stops a node that founded a cluster or began an epoch alone, and then finds that
// its earlier cluster is still running. It applies only while the node is the only voter.
var ErrSecondCluster = rsm.NewError("second-cluster", "this node has started a second cluster")

// watchForFirstCluster checks, for as long as this node is the only voter, whether the cluster that
// it was in before is still running. After a restore or a recovery it polls for older epochs. After
// founding alone, it examines the other clusters that dial it. It starts once [Report.Settled] is
// set, since a replica that is replaying its log has an out-of-date roster.
func (t *task) watchForFirstCluster() {
	watch := &task{Enrollment: t.Enrollment, id: t.id}
	watch.await(func() bool { return t.report.Settled && t.onlyVoter() != nil }, func() {
		watch.await(func() bool { return t.onlyVoter() == nil }, watch.stop)
		if record, _ := Founding(t.local.Identity); t.local.Identity.Epoch > 1 {
			watch.watchOlderEpochs()
		} else if len(record.GetFounders()) == 1 && t.config.ClusterID == uuid.Nil && !t.config.Supervised { // A configured or recorded ID says which cluster is intended.
			watch.watchCallers()
		}
	})
}

// watchCallers fails the job if another cluster that dials this node is alive, and has this node as
// a member.
func (t *task) watchCallers() {
	t.await(func() bool { return len(t.callers) > 0 }, func() {
		t.findFormerClusters(func(c formerCluster, next func()) {
			if !c.alive || !t.isOwnName(c.listed.Name) {
				next()
				return
			}
			t.fail(fmt.Errorf("%w: it started on an empty directory, but %v; to return to that cluster, move this directory away and start the node again; "+
				"to keep the new one, set ClusterID (--cluster-id) to %s", ErrSecondCluster, c, t.local.Identity.ClusterID))
		}, func() { t.sleep(t.retryPause(), nil, t.watchCallers) })
	})
}

// watchOlderEpochs fails the job if an older epoch of the cluster serves linearizable reads. It
// polls, because that epoch's members dial this node only if it is at a member's address.
//
// Two reads must succeed, an election timeout apart. One is not enough, because diverged replicas
// that have just restarted may answer a read before they have compared their digests.
func (t *task) watchOlderEpochs() {
	t.probeAll(nil, t.config.Seeds, slices.Sorted(maps.Keys(t.contacts)), func(f finding, next func()) {
		epoch := f.standing.GetCluster().GetEpoch().GetNumber()
		if !f.inOtherEpochOf(t.Cluster()) || epoch > t.local.Identity.Epoch {
			next()
			return
		}
		read := func(ok func(Result)) { t.try(ReadRoster{Address: f.address}, t.rosterTimeout(), next, ok) }
		read(func(Result) {
			t.sleep(t.config.ElectionTimeout, nil, func() {
				read(func(Result) {
					t.fail(fmt.Errorf("%w: it was restored or recovered, but epoch %d of the cluster has a leader, as its member %q at %s reports; "+
						"to return to that epoch, move this directory away and start the node again; "+
						"to keep this node's data instead, stop every node of that epoch, and run Recover (quorate recover) on this directory",
						ErrSecondCluster, epoch, f.standing.GetClaim().GetName(), f.address))
				})
			})
		})
	}, func([]finding) { t.pause(t.config.ElectionTimeout, t.watchOlderEpochs) })
}
