package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// AwaitEpoch is the job that waits until a restored or recovered directory may begin its epoch.
// That is when no other epoch of the cluster is found to have a leader or a quorum. It probes the
// seeds, the servers in the directory's roster, and the members that dial this node.
type AwaitEpoch struct{}

// epochWait is the state of [AwaitEpoch].
type epochWait struct {
	*task
	// firstSeen and lastSeen are when a member of another epoch first and last answered. LastSeen
	// starts as the time at which the job began, since such a member may have been answering until
	// this node restarted.
	firstSeen, lastSeen time.Time
}

// While an epoch is pending, the Founding field of the directory's identity is reused as a flag,
// and lists no founders. A record with no epoch means that the directory was restored as a new
// cluster. A record with an epoch means that the old epoch has been seen with a leader or a quorum.
// The identity file cannot gain a field for this, because v0.1.0 could not read it.

func (AwaitEpoch) start(t *task) {
	// A backup that was restored as a new cluster has no relation to the servers in its roster.
	if record, _ := Founding(t.local.Identity); record != nil && record.GetCluster().GetEpoch() == nil {
		t.succeed()
		return
	}
	t.addServers(t.local.Roster.Servers())
	(&epochWait{task: t, lastSeen: t.now}).check()
}

// check surveys for members of other epochs, and finds out whether they are working: whether they
// have a leader, or enough voters to elect one. A suspended replica does not count as a member.
func (w *epochWait) check() {
	var members []string
	listened, leader, silent := w.listenLeft() == 0, false, w.voters()
	w.survey(func(f finding, next func()) {
		if !f.inOtherEpochOf(w.Cluster()) {
			next()
			return
		}
		w.addServers(f.standing.GetServers())
		w.call(ReadRoster{Address: f.address, Stale: true}, w.probeTimeout(), func(r Result) {
			if !errors.Is(r.Err, rsm.ErrDiverged) {
				members = append(members, f.address)
				silent = slices.DeleteFunc(silent, func(voter *wire.Claim) bool { return bytes.Equal(voter.GetDisk(), f.standing.GetClaim().GetDisk()) })
				// A member is assumed to have a leader unless it says that it has none, or has no state.
				leader = leader || r.Roster.Leader != "" || r.Err != nil && !errors.Is(r.Err, rsm.ErrNotMember)
			}
			next()
		})
	}, func([]finding) {
		slices.Sort(members)
		decide := func() { w.decide(slices.Compact(members), listened) }
		id := w.local.Identity
		if working := leader || 2*len(silent) < len(w.voters()); !working || id.Founding != nil {
			decide()
			return
		}
		id.Founding, _ = proto.Marshal(&wire.Founding{Cluster: &wire.Cluster{Epoch: w.Cluster().GetEpoch()}}) // It holds only numbers, so it cannot fail.
		w.do(StoreIdentity{id}, decide)
	})
}

// decide ends the job if the new epoch may begin, and otherwise waits and checks again. Members are
// the addresses at which other epochs answered. Listened means that, when the survey began, the
// node had been up long enough for any running member to have dialled it.
//
// A cluster that was once found working counts as alive until all its members have been gone for
// epochPatience. Otherwise its next short outage, or a restart of this node, would let the new epoch begin.
func (w *epochWait) decide(members []string, listened bool) {
	if len(members) > 0 {
		if w.lastSeen = w.now; w.firstSeen.IsZero() {
			w.firstSeen = w.now
		}
	}
	switch timeout, worked := w.config.ElectionTimeout, w.local.Identity.Founding != nil; {
	case worked && w.now.Sub(w.lastSeen) < epochPatience*timeout:
		w.reportWaiting(fmt.Sprintf("the cluster that this directory was restored or recovered from to stop: it has had a leader or a quorum since then, "+
			"and no new epoch begins while it runs (its members now answer at %q); if that cluster is to go on, move this directory away and start the node again; "+
			"if it is to be replaced, stop all its nodes, and this one begins %d election timeouts later", members, epochPatience), false)
	case len(members) > 0 && w.now.Sub(w.firstSeen) < electionPatience*timeout:
		w.reportWaiting(fmt.Sprintf("the members of the old epoch at %s to show that they cannot elect a leader", strings.Join(members, ", ")), false)
	case !listened:
		w.reportWaiting("any member of the old epoch to dial this node, before the new one begins", false)
	default:
		w.setReport(Report{})
		w.succeed()
		return
	}
	w.pause(w.retryPause(), w.check)
}

// CompleteEpoch is the job that stores the directory's seat in its new epoch. The caller starts
// it once the roster has been reset to this node alone, and that reset is durable.
type CompleteEpoch struct{}

func (CompleteEpoch) start(t *task) {
	seat := t.local.Roster.Servers()[0].GetSeat()
	t.storeSeat(t.Cluster(), seat, t.local.Roster.Claim(rsm.Seat(seat)).GetId(), nil, func() {
		id := t.local.Identity
		t.log(slog.LevelWarn, "began a new epoch as the only voter", "cluster", id.ClusterName, "id", id.ClusterID, "epoch", id.Epoch)
		t.succeed()
	})
}
