package membersvc

import (
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// maxRecent is how many of the operations that have ended a [Summary] lists.
const maxRecent = 5

// Summary is the membership as a node's own status shows it.
type Summary struct {
	Servers   []Server
	Goal      []membership.Target
	Joint     bool
	Placement membership.Placement
	// Versions are the cluster's.
	Versions *wire.Versions
	// MajorityAnswers and MajorityHealthy say whether the voters that answer the leader, and
	// those that have also caught up, are a quorum.
	MajorityAnswers, MajorityHealthy bool
	// Tolerance is as in [RosterView.Tolerance].
	Tolerance int
	// Observers counts all observers, and DownObservers those that have no lease.
	Observers, DownObservers int
	// Running counts the running operations. Ended has the last few to have ended, newest first.
	Running int
	Ended   []membership.Status
}

// Server is a voter or a learner, and what the leader observes of the seat that stands for it.
type Server struct {
	membership.Member
	Seat     rsm.Seat
	Progress rsm.Progress
}

// Summary returns the membership as of the last commit. It reads only memory, so unlike a query it
// answers while the disk hangs or the replica is suspended.
func (s *Service) Summary(h rsm.Health) Summary {
	s.mu.Lock()
	applied, recent := s.history[len(s.history)-1], s.recent
	sum := Summary{Observers: len(s.observers.byKey), DownObservers: len(s.observers.down), Versions: s.versions.Load()}
	s.mu.Unlock()

	view := RosterView{applied}
	sum.Placement = applied.placement(h)
	sum.Joint, sum.Running, sum.Tolerance = applied.joint(), len(applied.running), view.Tolerance(h)
	sum.MajorityAnswers, sum.MajorityHealthy = view.MajorityAnswers(h), applied.configuration().Quorum(healthy(h))
	for _, m := range applied.members {
		if m.seated() {
			id := m.activeSeat().id
			sum.Servers = append(sum.Servers, Server{listed(m.encode(h)), id, h.Seats[id]})
		}
	}
	for _, t := range applied.targets() {
		sum.Goal = append(sum.Goal, membership.Target{Name: t.GetName(), Role: membership.Role(t.GetRole()), After: t.GetAfter()})
	}
	for _, op := range slices.Backward(recent) {
		sum.Ended = append(sum.Ended, op.describe())
	}
	return sum
}

// MajorityAnswers reports whether the voters that answer the leader are a quorum.
func (v RosterView) MajorityAnswers(h rsm.Health) bool {
	return v.state.configuration().Quorum(answering(h))
}

// describe returns the operation's status, apart from what it is waiting for.
func (op *operation) describe() membership.Status {
	return membership.Status{Key: op.key, Request: op.request, By: op.by, Reason: op.reason, State: op.state, SupersededBy: op.supersededBy}
}

// listed returns the fields of a member that a node's status shows.
func listed(w *wire.MembershipMember) membership.Member {
	m := membership.Member{
		Name: w.GetName(), ID: protocol.UUID(w.GetId()), Role: membership.Role(w.GetRole()), ChangingDisk: w.GetChangingDisk(),
		Address: w.GetAddress(), Zone: w.GetZone(), Tags: map[string]string{}, Build: w.GetBuild(), Library: w.GetLibrary(),
		Protocol: int(w.GetProtocol()), Machine: w.GetMachine(), MachineVersion: int(w.GetMachineVersion()),
		Healthy: w.GetHealthy(), Lag: w.GetLag(), LastContact: time.Duration(w.GetLastContact()),
		LagIsLowerBound: w.GetLagIsLowerBound(), LastContactIsLowerBound: w.GetLastContactIsLowerBound(),
	}
	for _, tag := range w.GetTags() {
		m.Tags[tag.GetKey()] = tag.GetValue()
	}
	return m
}

// loadRecent returns the last maxRecent operations to have ended, oldest first.
func loadRecent(view *rsm.View, lastOutcome uint64, outcomes map[string]*operation) (recent []*operation) {
	for n := lastOutcome - min(lastOutcome, maxRecent) + 1; n <= lastOutcome; n++ {
		if key, _ := view.Get(numbered(outcomePrefix, n)); outcomes[string(key)] != nil {
			recent = append(recent, outcomes[string(key)])
		}
	}
	return recent
}
