package membership

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Seating is the applied state at one moment, seen seat by seat. It never
// changes, and what its methods return is the caller's own. The zero Seating is
// empty. It is for package raftnode.
type Seating struct{ applied *state }

func (s Seating) state() *state { return cmp.Or(s.applied, &state{}) }

// Version grows with every change of seats, roles, names or addresses. It is
// zero before there is any state.
func (s Seating) Version() uint64 { return s.state().version }

// Joint reports whether a change of voters is half made.
func (s Seating) Joint() bool { return s.state().joint() }

// Servers returns every seat in order, pending ones too.
func (s Seating) Servers() []*wire.Server {
	var servers []*wire.Server
	for m, st := range s.state().seats() {
		servers = append(servers, m.server(st))
	}
	slices.SortFunc(servers, func(a, b *wire.Server) int { return cmp.Compare(a.GetSeat(), b.GetSeat()) })
	return servers
}

// Claim returns what the roster holds for a seat, or nil.
func (s Seating) Claim(seat rsm.Seat) *wire.Claim {
	m, st := s.state().seat(seat)
	if m == nil {
		return nil
	}
	return proto.CloneOf(&wire.Claim{
		Name: m.name, NameKey: m.key, Id: m.id[:], IdFixed: true, Disk: st.disk[:],
		Address: st.address, Zone: st.zone, Tags: st.tags, Protocol: st.protocol,
		Machine: st.machine, MachineVersion: st.machineVersion,
	})
}

// Tombstone returns what remains of a seat that was dropped, or nil.
func (s Seating) Tombstone(seat rsm.Seat) *wire.Tombstone {
	if i, ok := s.state().searchTombstone(seat); ok {
		return proto.CloneOf(s.applied.tombstones[i].Tombstone)
	}
	return nil
}

// Role returns the role that a seat holds, and what is missing for it to be the
// role that the goal asks, or "". A seat that only waits for its replacement to
// arrive lacks nothing.
func (s Seating) Role(seat rsm.Seat) (role Role, waitingFor string) {
	m, st := s.state().seat(seat)
	if m == nil {
		if t := s.Tombstone(seat); t != nil {
			return none, RemovalError(t).Error()
		}
		return none, "a seat in the roster"
	}
	role = st.holds()
	switch {
	case st.abandoned:
		return role, "its seat to be dropped: " + m.goal.reason
	case role == none:
		return role, "the leader to add it as a learner"
	case role == m.goal.role && (st == m.current() || role == Voter || !m.votes()):
		return role, ""
	case m.goal.role != Voter && len(m.goal.waits) > 0:
		return role, ""
	case !m.wanted():
		return role, "its removal, which " + quote(m.goal.by) + " asked for"
	case st != m.current():
		return role, "its seat to be dropped: another disk has taken its place"
	case m.goal.role == Learner:
		return role, "its demotion to learner"
	case st != m.candidate():
		return role, "another disk to take its place"
	case len(m.goal.waits) > 0:
		return role, "its promotion to voter, together with the arrival of " + quote(s.applied.names(m.goal.waits)...)
	}
	return role, "its promotion to voter, once it has caught up"
}

// Judge says what admitting a claim would do, by the rules that apply does.
func (s Seating) Judge(c *wire.Claim) Verdict {
	v, _ := s.state().judge(c)
	if v.Tombstone != nil {
		v.Tombstone = proto.CloneOf(v.Tombstone)
	}
	return v
}
