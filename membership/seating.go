package membership

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
)

// seating shows a state as a [wiring.Seating], where its methods are described.
type seating struct{ applied *state }

func (s seating) Version() uint64 { return s.applied.version }

func (s seating) Joint() bool { return s.applied.joint() }

func (s seating) Servers() []*wire.Server {
	var servers []*wire.Server
	for m, st := range s.applied.seats() {
		servers = append(servers, m.server(st))
	}
	slices.SortFunc(servers, func(a, b *wire.Server) int { return cmp.Compare(a.GetSeat(), b.GetSeat()) })
	return servers
}

func (s seating) Claim(seat rsm.Seat) *wire.Claim {
	m, st := s.applied.seat(seat)
	if m == nil {
		return nil
	}
	return proto.CloneOf(&wire.Claim{
		Name: m.name, NameKey: m.key, Id: m.id[:], IdFixed: true, Disk: st.disk[:],
		Address: st.address, Zone: st.zone, Tags: st.tags, Protocol: st.protocol,
		Machine: st.machine, MachineVersion: st.machineVersion,
	})
}

func (s seating) Tombstone(seat rsm.Seat) *wire.Tombstone {
	if i, ok := s.applied.searchTombstone(seat); ok {
		return proto.CloneOf(s.applied.tombstones[i].Tombstone)
	}
	return nil
}

func (s seating) IsVoter(seat rsm.Seat) bool {
	role, _ := s.role(seat)
	return role == Voter
}

func (s seating) IsLearner(seat rsm.Seat) bool {
	role, _ := s.role(seat)
	return role == Learner
}

func (s seating) WaitingFor(seat rsm.Seat) string {
	_, waitingFor := s.role(seat)
	return waitingFor
}

// role returns the role that a seat holds, and what it is waiting for.
func (s seating) role(seat rsm.Seat) (role Role, waitingFor string) {
	m, st := s.applied.seat(seat)
	if m == nil {
		if t := s.Tombstone(seat); t != nil {
			return none, wiring.RemovalError(t).Error()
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

func (s seating) Judge(c *wire.Claim) wiring.Verdict {
	v, _ := s.applied.judge(c)
	if v.Tombstone != nil {
		v.Tombstone = proto.CloneOf(v.Tombstone)
	}
	return v
}
