package enroll

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// electionPatience is how many election timeouts the members of another epoch are given
// to elect a leader, before a new epoch begins beside them.
const electionPatience = 3

// otherEpoch is what one survey found of the cluster's other epochs.
type otherEpoch struct {
	// members are the addresses at which a member answered, sorted.
	members []string
	// working says that they have a leader, or are enough voters to elect one.
	working bool
}

// epochGate decides when a restored or recovered directory may begin its epoch.
type epochGate struct {
	timeout time.Duration
	// firstMet and lastMet are when a member of another epoch answered.
	firstMet, lastMet time.Time
	// workingAt is where the cluster was last found working.
	workingAt []string
}

// obstacle takes a survey, and says what the epoch must wait for, or "".
//
// A cluster that has once been found working is taken to be alive until all its members have
// been gone for a while. Otherwise its next outage would let the epoch begin.
func (g *epochGate) obstacle(found otherEpoch, now time.Time) string {
	if len(found.members) > 0 {
		if g.lastMet = now; g.firstMet.IsZero() {
			g.firstMet = now
		}
	}
	if found.working {
		g.workingAt = found.members
	}
	switch {
	case g.workingAt != nil && now.Sub(g.lastMet) < epochPatience*g.timeout:
		return fmt.Sprintf("the cluster that this directory was restored or recovered from to stop: it has had a leader or a quorum since this node started, at %s, "+
			"and no new epoch begins beside it; if that cluster is to go on, move this directory away and start the node again; "+
			"if it is to be replaced, stop all its nodes, and this one begins %d election timeouts later", strings.Join(g.workingAt, ", "), epochPatience)
	case g.workingAt == nil && len(found.members) > 0 && now.Sub(g.firstMet) < electionPatience*g.timeout:
		return fmt.Sprintf("the members of the old epoch at %s to show that they cannot elect a leader", strings.Join(found.members, ", "))
	}
	return ""
}

// AwaitEpoch returns once the directory's pending epoch may begin: when none of the
// seeds, the servers in its roster and the node's callers is in a working epoch of the cluster.
func (e *Enroller) AwaitEpoch(ctx context.Context) error {
	// A directory that founds a cluster of its own has nothing to do with its backup's roster.
	if e.Store.Identity().Founding != nil {
		return nil
	}
	seating, _ := e.Members.Seating()
	e.Remember(seating.Servers())
	gate := epochGate{timeout: e.ElectionTimeout}
	for {
		listened := e.listenLeft() == 0
		found := e.surveyOtherEpochs(ctx, voters(seating))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		switch obstacle := gate.obstacle(found, time.Now()); {
		case obstacle != "":
			e.wait(obstacle, false)
		case !listened:
			e.wait("any member of the old epoch to dial this node, before the new one begins", false)
		default:
			e.update(func(r *Report) { *r = Report{} })
			return nil
		}
		pause(ctx, e.retryPause(), e.news)
	}
}

func (e *Enroller) surveyOtherEpochs(ctx context.Context, voters []*wire.Claim) (found otherEpoch) {
	own, silent := e.Cluster(), slices.Clone(voters)
	for f := range e.survey(ctx) {
		if c := f.standing.GetCluster(); f.standing.GetSeat() != 0 && bytes.Equal(c.GetId(), own.GetId()) && !own.Same(c) {
			found.members = append(found.members, f.address)
			silent = slices.DeleteFunc(silent, func(voter *wire.Claim) bool { return bytes.Equal(voter.GetDisk(), f.standing.GetClaim().GetDisk()) })
			e.Remember(f.standing.GetServers())
		}
	}
	slices.Sort(found.members)
	found.members = slices.Compact(found.members)
	found.working = len(voters)-len(silent) > len(voters)/2 ||
		slices.ContainsFunc(found.members, func(address string) bool { return e.mayHaveLeader(ctx, address) })
	return found
}

// mayHaveLeader reports false only if the node at an address says that it has no leader.
func (e *Enroller) mayHaveLeader(ctx context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, e.probeTimeout())
	defer cancel()
	conn, err := e.Network.Connect(ctx, address)
	if err != nil {
		return true
	}
	defer conn.Close()
	status, err := conn.Status(ctx)
	return err != nil || status.GetLeader() != ""
}

// StartOver resets the roster to this node alone. It is the membership service's
// step at the beginning of an epoch.
func (e *Enroller) StartOver(tx *rsm.Tx) error {
	return e.Members.StartOver(tx, e.claim(), time.Now().Unix())
}

// EpochBegun stores the seat that StartOver gave the directory, once that step is
// durable.
func (e *Enroller) EpochBegun() error {
	seating, _ := e.Members.Seating()
	seat := seating.Servers()[0].GetSeat()
	if err := e.sit(e.Cluster(), seat, seating.Claim(rsm.Seat(seat)).GetId(), nil); err != nil {
		return err
	}
	id := e.Store.Identity()
	e.Logger.Warn("began a new epoch as the only voter", "cluster", id.ClusterName, "id", id.ClusterID, "epoch", id.Epoch)
	return nil
}
