package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// Where the leader should be is a pure function of the state and the observed health. Its rules:
//
//  1. Leadership moves only to a voter of a higher priority than the leader's, so it comes to rest.
//  2. That voter must be able to serve in the leader's place ([state.obstacle]).
//  3. It must have been healthy for its hold-down, which doubles with each transfer to it. The
//     transfers are counted in the replicated state before they are made. So one that fails counts
//     too, and the count outlasts every crash and change of leader.

// These are in election timeouts.
const (
	// firstHoldDown is how long a voter must have been healthy before the first transfer to it. A
	// leader of last resort waits only for lastResortHoldDown.
	firstHoldDown      = 5
	lastResortHoldDown = 1
	// provenLeadership is how long a voter must lead for its hold-down to start again from the first.
	provenLeadership = firstHoldDown << maxDoublings
)

// maxDoublings is how often a hold-down can double.
const maxDoublings = 6

// betterLeader returns the voter to which leadership should be transferred now, or nil. HealthyFor
// returns for how many election timeouts a seat has been healthy.
func (s *state) betterLeader(h rsm.Health, healthyFor func(rsm.Seat) int) *seat {
	priorities := s.priorities()
	for _, id := range s.outranking(h.Leader, priorities) {
		if _, st := s.seat(id); s.obstacle(id, h, priorities) == "" && healthyFor(id) >= s.holdDown(st, h, priorities) {
			return st
		}
	}
	return nil
}

// outranking returns the seats whose priority is above the leader's, the highest first. Among equals,
// those with fewer counted transfers come first.
func (s *state) outranking(leader rsm.Seat, priorities rsm.Priorities) []rsm.Seat {
	ids := s.seatsWhere(func(m *member, st *seat) bool { return st == m.activeSeat() && priorities[st.id] > priorities[leader] })
	handovers := func(id rsm.Seat) uint32 { _, st := s.seat(id); return st.handovers }
	slices.SortStableFunc(ids, func(a, b rsm.Seat) int {
		return cmp.Or(priorities.Compare(a, b), cmp.Compare(handovers(a), handovers(b)))
	})
	return ids
}

// obstacle says what keeps a seat from taking over from the leader, as text that follows its name, or
// returns "". It must reach every voter that the leader does, or the transfer would cut one off. To
// take over from a last resort, a quorum is enough.
func (s *state) obstacle(id rsm.Seat, h rsm.Health, priorities rsm.Priorities) string {
	config, p := s.configuration(), h.Seats[id]
	switch {
	case !slices.Contains(config.Voters, id):
		return "is not a voter"
	case slices.Contains(s.leaving(), id):
		return "is to lose its vote"
	case config.Joint():
		return "waits for the change of voters to end"
	case !p.Answering:
		return "is not answering"
	case p.Stopping:
		return "is shutting down"
	case !p.CaughtUp:
		return "is not keeping up with the log"
	case p.Unreached > 0 && !priorities.IsLastResort(h.Leader):
		return "cannot reach every voter that the leader can"
	case 2*(count(config.Voters, answering(h))-p.Unreached) <= len(config.Voters):
		return "cannot reach a majority of the voters"
	}
	return ""
}

// holdDown returns for how many election timeouts a seat must have been healthy before it takes over.
// It is the longest while a newcomer is catching up, since a change of leader would restart its snapshot.
func (s *state) holdDown(st *seat, h rsm.Health, priorities rsm.Priorities) int {
	doublings := min(st.handovers, maxDoublings)
	if priorities.IsLastResort(h.Leader) {
		return lastResortHoldDown << doublings
	}
	if s.newcomerIsCatchingUp(h) {
		doublings = maxDoublings
	}
	return firstHoldDown << doublings
}

func (s *state) newcomerIsCatchingUp(h rsm.Health) bool {
	return len(s.seatsWhere(func(_ *member, st *seat) bool {
		p := h.Seats[st.id]
		return st.role == learner && !st.proven && p.Answering && !p.CaughtUp && !p.DiskStalled
	})) > 0
}

// placement describes the policy's preference for the leader, and why it is not met.
func (s *state) placement(h rsm.Health) (p membership.Placement) {
	priorities := s.priorities()
	active := s.seatsWhere(func(m *member, st *seat) bool { return st == m.activeSeat() })
	slices.SortFunc(active, func(a, b rsm.Seat) int {
		return cmp.Or(priorities.Compare(a, b), cmp.Compare(s.nameOf(a), s.nameOf(b)))
	})
	for _, id := range active {
		if priorities.IsLastResort(id) {
			p.LastResort = append(p.LastResort, s.nameOf(id))
		} else if priorities[id] > 0 {
			p.Preferred = append(p.Preferred, s.nameOf(id))
		}
	}

	var sentences []string
	if reasons := s.whyNotLeading(h, priorities); len(reasons) > 0 {
		sentences = append(sentences, fmt.Sprintf("The policy prefers another leader to %s, but %s.", quote(s.nameOf(h.Leader)), strings.Join(reasons, "; ")))
	}
	for _, sel := range preferenceOf(s.policy).all() {
		switch {
		case len(s.seatsWhere(sel.selects)) > 0:
		case sel.zone:
			sentences = append(sentences, "The policy prefers the zone "+quote(sel.text)+", which has no voter or learner.")
		default:
			sentences = append(sentences, "The policy names "+quote(sel.text)+", which is not a voter or a learner.")
		}
	}
	p.Unmet = strings.Join(sentences, " ")
	return p
}

// whyNotLeading says, for each seat that the policy prefers to the leader, why it does not lead.
func (s *state) whyNotLeading(h rsm.Health, priorities rsm.Priorities) (reasons []string) {
	if !s.configuration().Quorum(answering(h)) { // There is no leader, or it has yet to hear from the voters.
		return nil
	}
	for _, id := range s.outranking(h.Leader, priorities) {
		m, st := s.seat(id)
		reason := s.obstacle(id, h, priorities)
		if reason == "" {
			reason = "must first stay healthy for an election timeout"
			if n := s.holdDown(st, h, priorities); n > 1 {
				reason = fmt.Sprintf("must first stay healthy for %d election timeouts", n)
			}
			if s.newcomerIsCatchingUp(h) && !priorities.IsLastResort(h.Leader) {
				reason += ", while a newcomer catches up"
			} else if st.handovers > 0 {
				reason += ", a wait that doubles with each transfer to it"
			}
		}
		if m.votes() || priorities[id] > 0 { // Nobody expects an ordinary learner to lead.
			reasons = append(reasons, quote(m.name)+" "+reason)
		}
	}
	return reasons
}
