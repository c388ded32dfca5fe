package fsm

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// AwaitEpoch is the job that waits until a restored or recovered directory may begin its epoch.
// That is when no seed, server in its roster or caller is in a working epoch of the same cluster.
type AwaitEpoch struct{}

// epochWait is the state of [AwaitEpoch].
type epochWait struct {
	*task
	// firstSeen and lastSeen are when a member of another epoch answered.
	firstSeen, lastSeen time.Time
	// workingAt holds the members' addresses when the old epoch was last found working: it had
	// a leader, or enough voters to elect one.
	workingAt []string
}

func (AwaitEpoch) start(t *task) {
	// A backup that was restored as a new cluster has no relation to the servers in its roster.
	if t.local.Identity.Founding != nil {
		t.succeed()
		return
	}
	t.addServers(t.local.Roster.Servers())
	(&epochWait{task: t}).check()
}

// check surveys for members of other epochs, and finds out whether they are working.
func (w *epochWait) check() {
	listened, own := w.listenLeft() == 0, w.Cluster()
	w.survey(skip, func(findings []finding) {
		var members []string
		voters, silent := len(w.voters()), w.voters()
		for _, f := range findings {
			if f.standing.GetSeat() != 0 && sameID(f.standing.GetCluster(), own) && !f.memberOf(own) {
				members = slices.Compact(append(members, f.address))
				silent = slices.DeleteFunc(silent, func(voter *wire.Claim) bool { return bytes.Equal(voter.GetDisk(), f.standing.GetClaim().GetDisk()) })
				w.addServers(f.standing.GetServers())
			}
		}
		if voters-len(silent) > voters/2 {
			w.decide(members, true, listened)
			return
		}
		// A member is assumed to have a leader unless it says that it has none.
		forEach(members, func(address string, next func()) {
			w.call(ReadStatus{address}, w.probeTimeout(), func(r Result) {
				if r.Err == nil && r.Status.GetLeader() == "" {
					next()
					return
				}
				w.decide(members, true, listened)
			})
		}, func() { w.decide(members, false, listened) })
	})
}

// decide ends the job, or waits and checks again. Members are the addresses at which other epochs
// answered. Listened means that the survey began after the time to listen for callers had passed.
//
// A cluster that was once found working counts as alive until all its members have been gone for
// epochPatience. Otherwise its next short outage would let the new epoch begin.
func (w *epochWait) decide(members []string, working, listened bool) {
	if len(members) > 0 {
		if w.lastSeen = w.now; w.firstSeen.IsZero() {
			w.firstSeen = w.now
		}
	}
	if working {
		w.workingAt = members
	}
	switch timeout := w.config.ElectionTimeout; {
	case w.workingAt != nil && w.now.Sub(w.lastSeen) < epochPatience*timeout:
		w.reportWaiting(fmt.Sprintf("the cluster that this directory was restored or recovered from to stop: it has had a leader or a quorum since this node started, at %s, "+
			"and no new epoch begins while it runs; if that cluster is to go on, move this directory away and start the node again; "+
			"if it is to be replaced, stop all its nodes, and this one begins %d election timeouts later", strings.Join(w.workingAt, ", "), epochPatience), false)
	case w.workingAt == nil && len(members) > 0 && w.now.Sub(w.firstSeen) < electionPatience*timeout:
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
