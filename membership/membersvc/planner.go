package membersvc

import (
	"cmp"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// The planner is a pure function from the roster, the goal and the observed
// health to the leader's next step. It keeps no state, so a new leader
// continues where the last one stopped. Its rules:
//
//  1. A newcomer enters as a learner, and gets a vote only while it is healthy.
//  2. Every change of voters is one explicit joint change, entered only when
//     both halves have a healthy majority.
//  3. A leader that is to lose its vote transfers leadership first. If no
//     healthy voter stays, it does so inside the joint configuration. So it does
//     if only voters of last resort stay, and the change brings a better one.
//  4. A voter's seat is dropped only after it has been demoted and the joint
//     configuration has been left.

// plan returns the next step, which is idle if the goal is reached or nothing
// can be done towards it.
func (s *state) plan(h rsm.Health) step {
	config := s.configuration()
	if h.Leader == 0 || !config.Quorum(answering(h)) {
		return step{}
	}
	next := step{prove: s.proofs(h)}
	if config.Joint() {
		if !slices.Contains(config.Voters, h.Leader) {
			return step{transferTo: s.transferees(config.Voters, h)}
		}
		next.leave = true
		return next
	}

	next.drop = s.seatsWhere(func(m *member, st *seat) bool { return m.removable(st, h) })
	next.add = s.seatsWhere(func(m *member, st *seat) bool { return st.role == none && !m.removable(st, h) })
	if len(next.add)+len(next.drop) > 0 {
		return next
	}

	chosen, _ := s.choose(h)
	to := s.transferees(subtract(config.Voters, chosen.demote), h)
	if lastResort := s.priorities().IsLastResort; len(failing(to, lastResort)) == 0 && len(failing(chosen.promote, lastResort)) > 0 {
		to = nil
	}
	switch {
	case !slices.Contains(chosen.demote, h.Leader) || len(to) == 0:
		next.promote, next.demote = chosen.promote, chosen.demote
	case len(next.prove) == 0:
		// The transfer waits until no seat is left to mark as proven, so that a transfer that keeps
		// failing does not block other operations.
		next.transferTo = to
	}
	return next
}

// proofs returns the seats that can now be marked as proven: those that are not yet, but have their
// target role and have applied the entry that gave it to them.
func (s *state) proofs(h rsm.Health) []rsm.Seat {
	return s.seatsWhere(func(m *member, st *seat) bool {
		p := h.Seats[st.id]
		return m.awaitsProof(st) && p.Answering && p.Applied >= st.since
	})
}

// awaitsProof reports whether one of m's seats has its target role, and is not yet proven.
func (m *member) awaitsProof(st *seat) bool {
	return !st.proven && m.wanted() && st.role == m.goal.role && st == m.current()
}

// removable reports whether one of m's seats should be dropped now.
func (m *member) removable(st *seat, h rsm.Health) bool {
	switch {
	case st.role == voter:
		return false
	case st.abandoned, !m.wanted() && len(m.goal.waits) == 0 && !m.votes():
		return true
	case st == m.current():
		return m.outlived(st, h)
	}
	// st belongs to a disk that m is moving away from. If it is a proven learner, it stays until
	// the new disk's seat is proven or healthy.
	return !st.proven || m.votes() || m.goal.role == voter || m.current().proven || healthy(h)(m.current().id)
}

// successorSilence is how long a successor may be silent while the disk that it was to succeed works.
const successorSilence = 20 * time.Second

// outlived reports whether m's current seat is a successor that has gone silent before taking over,
// while the old seat is healthy again. If an operation has asked for the move, it waits instead.
func (m *member) outlived(st *seat, h rsm.Health) bool {
	old, p := &m.seats[0], h.Seats[st.id]
	return old != st && !st.proven && m.goal.retire == 0 && !p.Answering && p.Silence >= successorSilence &&
		healthy(h)(old.id) && !m.removable(old, h)
}

// transferees returns the voters to which leadership can be transferred: the healthy ones, in order of
// priority. If the goal keeps any of those as voters it returns only them, so that one transfer is enough.
func (s *state) transferees(voters []rsm.Seat, h rsm.Health) []rsm.Seat {
	able := passing(voters, healthy(h))
	slices.SortStableFunc(able, s.priorities().Compare)
	if kept := subtract(able, s.leaving()); len(kept) > 0 {
		return kept
	}
	return able
}

// leaving returns the seats that the goal gives no vote.
func (s *state) leaving() []rsm.Seat {
	return s.seatsWhere(func(m *member, st *seat) bool { return m.goal.role != voter || st != m.targetSeat() })
}

// move is a set of promotions and demotions that must be made together.
type move struct {
	// keys has the name keys of the members involved, and owners the numbers of the operations that
	// asked for the move.
	keys            []string
	owners          []uint64
	promote, demote []rsm.Seat
}

func (a move) plus(b move) move {
	return move{
		keys: slices.Concat(a.keys, b.keys), owners: slices.Concat(a.owners, b.owners),
		promote: slices.Concat(a.promote, b.promote), demote: slices.Concat(a.demote, b.demote),
	}
}

// after returns what the voters would be after the move.
func (a move) after(voters []rsm.Seat) []rsm.Seat {
	return append(subtract(voters, a.demote), a.promote...)
}

// choose returns the change of voters to make now. It also returns the moves that are ready but
// held back, because they would leave too many voters or too few healthy ones.
func (s *state) choose(h rsm.Health) (chosen move, held []move) {
	voters, moves := s.configuration().Voters, s.moves(h)
	safe := func(m move) bool {
		after := m.after(voters)
		return majority(voters, healthy(h)) && majority(after, healthy(h)) && len(after) <= protocol.MaxVoters
	}
	var all move
	for _, m := range moves {
		all = all.plus(m)
	}
	if safe(all) {
		return all, nil
	}
	// One unsafe change of voters must not block the others. The changes that add most to the
	// healthy majority go first, since they may make the rest safe.
	gain := func(m move) int { return margin(m.promote, healthy(h)) - margin(m.demote, healthy(h)) }
	slices.SortStableFunc(moves, func(a, b move) int { return cmp.Compare(gain(b), gain(a)) })
	for _, m := range moves {
		if with := chosen.plus(m); safe(with) {
			chosen = with
		} else {
			held = append(held, m)
		}
	}
	return chosen, held
}

// moves returns the promotions and demotions that wait for no newcomer which is not yet ready to be
// promoted. Two are grouped into one move if one waits for the other, or if the same operation
// asked for both.
func (s *state) moves(h rsm.Health) []move {
	// A member is ready if it can be promoted, and so can every newcomer that it waits for.
	ready := map[string]bool{}
	for _, m := range s.members {
		st := m.targetSeat()
		ready[m.key] = m.goal.role == voter && st != nil && st.role == learner && healthy(h)(st.id)
	}
	waiting := func(m *member) bool {
		return slices.ContainsFunc(m.goal.waits, func(key string) bool { return !ready[key] })
	}
	for again := true; again; {
		again = false
		for _, m := range s.members {
			if ready[m.key] && waiting(m) {
				ready[m.key], again = false, true
			}
		}
	}

	var moves []move
	for _, m := range s.members {
		voting := m.votingSeat()
		if !ready[m.key] && (voting == nil || m.goal.role == voter || waiting(m)) {
			continue
		}
		next := move{keys: append([]string{m.key}, m.goal.waits...)}
		if ready[m.key] {
			next.promote = []rsm.Seat{m.targetSeat().id}
		}
		if voting != nil {
			next.demote = []rsm.Seat{voting.id}
		}
		// If the member's vote only moves from its old disk to its new one, the move has no owner,
		// so it is not grouped with the rest of the operation that last changed the member's goal.
		if !ready[m.key] || voting == nil {
			next.owners = []uint64{m.goal.owner}
		}
		moves = join(moves, next)
	}
	return moves
}

// join appends next to moves, after merging into it those that involve one of the same members or
// operations.
func join(moves []move, next move) []move {
	var apart []move
	for _, m := range moves {
		if overlap(m.keys, next.keys) || overlap(m.owners, next.owners) {
			next = m.plus(next)
		} else {
			apart = append(apart, m)
		}
	}
	return append(apart, next)
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(x T) bool { return slices.Contains(b, x) })
}
