package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// These say what an operation is waiting for when it needs only time, and no action from an
// operator.
const (
	nextStep        = "the leader to take the next step"
	finishingChange = "the leader to finish the change of voters"
)

// blocker says what a running operation is waiting for, as text that follows "waiting for". The
// text has no number that changes over time, so that a new text always means a new situation.
func (s *state) blocker(op *operation, h rsm.Health) string {
	if text := s.noQuorum(h); text != "" {
		return text
	}
	if config := s.configuration(); config.Joint() {
		if !slices.ContainsFunc(config.Voters, healthy(h)) {
			return "one of " + s.seatNames(config.Voters) + " to catch up with the log, so that it can take over as leader"
		}
		return finishingChange
	}
	_, held := s.choose(h)
	var texts []string
	for _, w := range op.wants {
		if !s.unmet(w) {
			continue
		}
		for _, key := range append([]string{w.key}, s.member(w.key).goal.waits...) {
			m := s.member(key)
			if text := cmp.Or(m.nodeBlocker(h, s.refusal(key)), s.quorumBlocker(m, held, h)); text != "" && !slices.Contains(texts, text) {
				texts = append(texts, text)
			}
		}
	}
	return cmp.Or(strings.Join(texts, "; and for "), nextStep)
}

// noQuorum says why the cluster cannot commit, or returns "".
func (s *state) noQuorum(h rsm.Health) string {
	config := s.configuration()
	if h.Leader == 0 {
		voters := s.seatNames(config.Voters)
		if config.Joint() {
			voters += " and of " + s.seatNames(config.Outgoing)
		}
		return "a leader, which takes a majority of the voters " + voters +
			" (start those that are down; if their disks are lost, it takes a forced recovery: see Recover, or quorate recover)"
	}
	for _, half := range [][]rsm.Seat{config.Voters, config.Outgoing} {
		if len(half) > 0 && !majority(half, answering(h)) {
			return fmt.Sprintf("a majority of the voters %s to answer (start %s)", s.seatNames(half), s.seatNames(failing(half, answering(h))))
		}
	}
	return ""
}

// nodeBlocker says what m's own node must do before m can have its target role, or returns "".
// Refusal is the last refusal of a node with m's name, if any.
func (m *member) nodeBlocker(h rsm.Health, refusal *wire.MembershipRefusal) string {
	st, name := m.targetSeat(), quote(m.name)
	switch {
	case !m.wanted():
		return ""
	case st == nil && refusal != nil:
		return name + " to be admitted (" + describeRefusal(refusal) + ")"
	case st == nil && m.seated():
		return "another disk to claim " + name + " (start a node of that name on an empty directory, or cancel; if one runs, read its own status)"
	case st == nil:
		return name + " to join (start a node of that name, or cancel; if one runs, read its own status: its cluster name, certificate or seeds may be wrong)"
	case st.role == none, st.proven && st.role == m.goal.role, st.role == voter && m.goal.role == learner:
		return ""
	case !h.Seats[st.id].Answering:
		return fmt.Sprintf("%s to answer at %q (start it, or replace or remove it; if it runs, read its own status)", name, st.address)
	case h.Seats[st.id].DiskStalled:
		return name + " to write to its disk, which has stalled (repair it, or replace or remove the member)"
	case !h.Seats[st.id].CaughtUp:
		return name + " to catch up with the log (if it does not, check its disk and its network)"
	}
	return ""
}

// quorumBlocker says why the planner is holding back m's promotion or demotion, or returns "". Held
// has the changes of voters that it is holding back.
func (s *state) quorumBlocker(m *member, held []move, h rsm.Health) string {
	i := slices.IndexFunc(held, func(a move) bool { return slices.Contains(a.keys, m.key) })
	if i < 0 {
		return ""
	}
	voters := s.configuration().Voters
	after := held[i].after(voters)
	switch {
	case !majority(voters, healthy(h)):
		return fmt.Sprintf("%s to be healthy, since a change needs a healthy majority of the voters %s (start or mend it)",
			s.seatNames(failing(voters, healthy(h))), s.seatNames(voters))
	case len(after) == 0:
		return "another member to become a voter, since none would be left (start one that the goal asks for)"
	case !majority(after, healthy(h)):
		return fmt.Sprintf("%s to be healthy, since the voters %s would have no healthy majority (start it, or remove or replace it first)",
			s.seatNames(failing(after, healthy(h))), s.seatNames(after))
	case len(after) > protocol.MaxVoters:
		return fmt.Sprintf("a voter to leave, since the limit is %d (finish or cancel the operation that it waits for)", protocol.MaxVoters)
	}
	// This change of voters is safe by itself. The planner will consider it again after the changes
	// that it chose first.
	return ""
}

// seatNames lists the members that have the given seats, in the roster's order.
func (s *state) seatNames(seats []rsm.Seat) string {
	var names []string
	for _, m := range s.members {
		if m.lastSeat(func(st seat) bool { return slices.Contains(seats, st.id) }) != nil {
			names = append(names, m.name)
		}
	}
	return quote(names...)
}

// names returns the names of the members with the given keys.
func (s *state) names(keys []string) []string {
	var names []string
	for _, key := range keys {
		names = append(names, s.member(key).name)
	}
	return names
}
