package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// RosterView is the roster and the goal at one moment, by seat. It never changes, and the caller
// may keep and change what its methods return.
type RosterView struct{ state *state }

// Version returns the roster's version, which grows with every change of seats, roles, names or
// addresses. It is zero before there is any state.
func (v RosterView) Version() uint64 { return v.state.version }

// Joint reports whether the configuration is joint.
func (v RosterView) Joint() bool { return v.state.joint() }

// Servers returns every seat in order, including those not yet in Raft's configuration.
func (v RosterView) Servers() []*wire.Server {
	var servers []*wire.Server
	for m, st := range v.state.seats() {
		servers = append(servers, m.server(st))
	}
	slices.SortFunc(servers, func(a, b *wire.Server) int { return cmp.Compare(a.GetSeat(), b.GetSeat()) })
	return servers
}

// Claim returns what the roster records about a seat, or nil.
func (v RosterView) Claim(seat rsm.Seat) *wire.Claim {
	m, st := v.state.seat(seat)
	if m == nil {
		return nil
	}
	return proto.CloneOf(&wire.Claim{
		Name: m.name, NameKey: m.key, Id: m.id[:], IdFixed: true, Disk: st.disk[:],
		Address: st.address, Zone: st.zone, Tags: st.tags, Protocol: st.protocol,
		Machine: st.machine, MachineVersion: st.machineVersion,
	})
}

// Tombstone returns the record of a dropped seat, and nil for any other seat. If the record is no
// longer kept, it has only the seat.
func (v RosterView) Tombstone(seat rsm.Seat) *wire.Tombstone {
	if i, ok := v.state.searchTombstone(seat); ok {
		return proto.CloneOf(v.state.tombstones[i].Tombstone)
	}
	if m, _ := v.state.seat(seat); m == nil && seat != 0 && seat <= v.state.lastSeat {
		return &wire.Tombstone{Seat: uint64(seat)}
	}
	return nil
}

// Role returns the role that a seat holds, or zero. A seat in either half of a joint
// configuration is a voter.
func (v RosterView) Role(seat rsm.Seat) membership.Role {
	if _, st := v.state.seat(seat); st != nil {
		return st.holds()
	}
	return none
}

// WaitingFor says what must happen for a seat to hold the role that the goal gives it. It returns
// "" if the seat holds that role, or only waits for its replacement to arrive.
func (v RosterView) WaitingFor(seat rsm.Seat) string {
	m, st := v.state.seat(seat)
	if m == nil {
		if t := v.Tombstone(seat); t != nil {
			return RemovalError(t).Error()
		}
		return "a seat in the roster"
	}
	switch role := st.holds(); {
	case st.abandoned:
		return "its seat to be dropped: " + m.goal.reason
	case role == none:
		return "the leader to add it as a learner"
	case role == m.goal.role && (st == m.current() || role == voter || !m.votes()):
		return ""
	case m.goal.role != voter && len(m.goal.waits) > 0:
		return ""
	case !m.wanted():
		return "its removal, which " + quote(m.goal.by) + " asked for"
	case st != m.current():
		return "its seat to be dropped: another disk has taken its place"
	case m.goal.role == learner:
		return "its demotion to learner"
	case st != m.targetSeat():
		return "another disk to take its place"
	case len(m.goal.waits) > 0:
		return "its promotion to voter, together with the arrival of " + quote(v.state.names(m.goal.waits)...)
	}
	return "its promotion to voter, once it has caught up"
}

// Tolerance returns how many more voters could fail, whichever they were, and still leave a healthy
// majority. It is also zero if there is no healthy majority now.
func (v RosterView) Tolerance(h rsm.Health) int {
	config := v.state.configuration()
	spare := func(voters []rsm.Seat) int { return max(margin(voters, healthy(h))-1, 0) / 2 }
	if config.Joint() {
		return min(spare(config.Voters), spare(config.Outgoing))
	}
	return spare(config.Voters)
}

// Serving returns the seats that observers should be spread over: those that answer the leader, and
// that are not about to be dropped.
func (v RosterView) Serving(h rsm.Health) []rsm.Seat {
	return v.state.seatsWhere(func(m *member, st *seat) bool {
		return h.Seats[st.id].Answering && st == m.current() && (m.wanted() || len(m.goal.waits) > 0)
	})
}

// Priorities returns the priority that the policy gives each seat, or nil if it has no preference.
func (v RosterView) Priorities() rsm.Priorities { return v.state.priorities() }

// Running returns the running operations, oldest first.
func (v RosterView) Running(h rsm.Health) (running []membership.Status) {
	for _, op := range v.state.running {
		status := op.describe()
		status.WaitingFor = v.state.blocker(op, h)
		running = append(running, status)
	}
	return running
}

// RemovalError returns an [rsm.ErrRemoved] that says who dropped a seat, when and why.
func RemovalError(t *wire.Tombstone) error {
	if t.GetName() == "" {
		return rsm.Errorf(rsm.ErrRemoved, "this directory's seat, %d, was removed from the cluster or taken over by another disk, "+
			"too many removals ago to say when or why", t.GetSeat())
	}
	text := fmt.Sprintf("%q was removed from the cluster", t.GetName())
	if t.GetSucceeded() {
		text = fmt.Sprintf("another disk took this one's place as %q", t.GetName())
	}
	text += " at " + time.Unix(t.GetUnixTime(), 0).UTC().Format(time.RFC3339)
	if t.GetBy() != "" {
		text += fmt.Sprintf(", as asked by %q", t.GetBy())
	}
	if t.GetReason() != "" {
		text += fmt.Sprintf(", for the reason %q", t.GetReason())
	}
	return rsm.Errorf(rsm.ErrRemoved, "%s", text)
}

// roster returns the servers and the goal. Of the observers, it includes only the count and version in header.
func (s *state) roster(h rsm.Health, header *wire.ObserverHeader, versions *wire.Versions) *wire.MembershipRoster {
	r := &wire.MembershipRoster{
		Version: s.version + header.GetVersion(), Joint: s.joint(), Leader: s.nameOf(h.Leader), Goal: s.targets(), Observers: header.GetCount(),
		Versions: versions,
	}
	placement := s.placement(h)
	r.Preferred, r.LastResort, r.Unmet = placement.Preferred, placement.LastResort, placement.Unmet
	for _, m := range s.members {
		if m.seated() {
			r.Members = append(r.Members, m.encode(h))
		}
	}
	return r
}

// targets returns the goal as callers see it.
func (s *state) targets() []*wire.MembershipTarget {
	var targets []*wire.MembershipTarget
	for _, m := range s.members {
		if m.seated() || m.wanted() {
			targets = append(targets, &wire.MembershipTarget{Name: m.name, Role: uint32(m.goal.role), After: s.names(m.goal.waits)})
		}
	}
	return targets
}

// encode returns the description of m that the API returns. The member must have a seat.
func (m *member) encode(h rsm.Health) *wire.MembershipMember {
	st := m.current()
	tags, build := buildinfo.Split(st.tags)
	w := &wire.MembershipMember{
		Name: m.name, Id: m.id[:], Role: uint32(learner), ChangingDisk: len(m.seats) > 1,
		Address: st.address, Zone: st.zone, Tags: tags, Build: build.Program, Library: build.Library,
		Protocol: st.protocol, Machine: st.machine, MachineVersion: st.machineVersion,
	}
	if slices.ContainsFunc(m.seats, func(st seat) bool { return st.holds() == voter }) {
		w.Role = uint32(voter)
	}
	id := m.activeSeat().id
	if p, ok := h.Seats[id]; ok {
		w.Healthy, w.Lag, w.LastContact = healthy(h)(id), h.Commit-min(max(p.Match, p.StoredBefore), h.Commit), int64(p.Silence)
		w.LagIsLowerBound, w.LastContactIsLowerBound = p.StoredUnknown, !p.Answering && p.Match == 0 // Match starts at zero in each term.
	}
	return w
}

func (m *member) server(st *seat) *wire.Server {
	return &wire.Server{Seat: uint64(st.id), Name: m.name, Address: st.address}
}
