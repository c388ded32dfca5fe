package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// summary returns the roster without its members and goal.
func (s *state) summary(leader string) *wire.MembershipRoster {
	return &wire.MembershipRoster{Version: s.version, Joint: s.joint(), Leader: leader}
}

func (s *state) roster(h rsm.Health) *wire.MembershipRoster {
	r := s.summary(s.nameOf(h.Leader))
	for _, m := range s.members {
		if m.seated() {
			r.Members = append(r.Members, m.shown(h))
		}
	}
	r.Goal = s.targets()
	return r
}

func (s *state) targets() []*wire.MembershipTarget {
	var targets []*wire.MembershipTarget
	for _, m := range s.members {
		if m.seated() || m.wanted() {
			targets = append(targets, &wire.MembershipTarget{Name: m.name, Role: uint32(m.goal.role), After: s.names(m.goal.waits)})
		}
	}
	return targets
}

// shown returns a seated member as callers see it.
func (m *member) shown(h rsm.Health) *wire.MembershipMember {
	st := m.current()
	shown := &wire.MembershipMember{
		Name: m.name, Id: m.id[:], Role: uint32(learner), ChangingDisk: len(m.seats) > 1,
		Address: st.address, Zone: st.zone, Tags: st.tags, Protocol: st.protocol,
	}
	if slices.ContainsFunc(m.seats, func(st seat) bool { return st.holds() == voter }) {
		shown.Role = uint32(voter)
	}
	id := m.acting().id
	if p, ok := h.Seats[id]; ok {
		shown.Healthy, shown.Lag, shown.LastContact = healthy(h)(id), h.Commit-min(p.Match, h.Commit), int64(p.Silence)
	}
	return shown
}

// acting returns the seat whose health is a seated member's.
func (m *member) acting() *seat {
	if st := m.votingSeat(); st != nil {
		return st
	}
	return m.current()
}

func (m *member) server(st *seat) *wire.Server {
	return &wire.Server{Seat: uint64(st.id), Name: m.name, Address: st.address}
}
