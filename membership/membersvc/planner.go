package membersvc

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// The planner is a pure function from the roster, the goal and the observed
// health to the leader's next step. It remembers nothing, so a new leader
// carries on where the last one stopped. Its rules:
//
//  1. A newcomer enters as a learner, and gets a vote only while it is healthy.
//  2. Every change of voters is one explicit joint change, entered only when
//     both halves have a healthy majority.
//  3. A leader that is to lose its vote hands over first; where no healthy
//     voter stays, inside the joint configuration.
//  4. A voter is demoted, the joint configuration left, and only then is its
//     seat dropped.

// plan returns the next step, which is idle if the goal is reached or nothing
// can be done towards it.
func (s *state) plan(h rsm.Health) step {
	config := s.configuration()
	if h.Leader == 0 || !quorate(config, answering(h)) {
		return step{}
	}
	next := step{prove: s.proofs(h)}
	if config.Joint() {
		if !slices.Contains(config.Voters, h.Leader) {
			return step{handOver: s.heirs(config.Voters, h)}
		}
		next.leave = true
		return next
	}

	for m, st := range s.seats() {
		if m.spent(st, h) {
			next.drop = append(next.drop, st.id)
		} else if st.role == none {
			next.add = append(next.add, st.id)
		}
	}
	if len(next.add)+len(next.drop) > 0 {
		return next
	}

	chosen, _ := s.choose(h)
	if slices.Contains(chosen.demote, h.Leader) {
		if heirs := s.heirs(subtract(config.Voters, chosen.demote), h); len(heirs) > 0 {
			// Proofs go first, so that a hand-over that keeps failing holds up
			// no other operation.
			if len(next.prove) == 0 {
				next.handOver = heirs
			}
			return next
		}
	}
	next.promote, next.demote = chosen.promote, chosen.demote
	return next
}

// proofs returns the seats that have shown that they work in the role that the
// goal asks of them.
func (s *state) proofs(h rsm.Health) []rsm.Seat {
	var proven []rsm.Seat
	for m, st := range s.seats() {
		p := h.Seats[st.id]
		if !st.proven && m.wanted() && st.role == m.goal.role && st == m.current() && p.Answering && p.Applied >= st.since {
			proven = append(proven, st.id)
		}
	}
	return proven
}

// spent reports whether one of m's seats is to be dropped now.
func (m *member) spent(st *seat, h rsm.Health) bool {
	switch {
	case st.role == voter:
		return false
	case st.abandoned, !m.wanted() && len(m.goal.waits) == 0 && !m.votes():
		return true
	case st == m.current():
		return false
	}
	// A working learner stays until its successor works.
	return !st.proven || m.votes() || m.goal.role == voter || m.current().proven || healthy(h)(m.current().id)
}

// heirs returns the healthy ones among voters, or better, those of them that
// the goal keeps, so that leadership moves once.
func (s *state) heirs(voters []rsm.Seat, h rsm.Health) []rsm.Seat {
	var able, lasting []rsm.Seat
	for _, id := range voters {
		if !healthy(h)(id) {
			continue
		}
		able = append(able, id)
		if m, st := s.seat(id); m.goal.role == voter && st == m.candidate() {
			lasting = append(lasting, id)
		}
	}
	if len(lasting) > 0 {
		return lasting
	}
	return able
}

// move is a change of voters that is made whole or not at all.
type move struct {
	// keys are the members that it concerns, and owners the operations.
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

// after returns the voters that the move leaves.
func (a move) after(voters []rsm.Seat) []rsm.Seat {
	return append(subtract(voters, a.demote), a.promote...)
}

// choose returns the change of voters to make now, and the moves that are
// ready but would leave too many voters, or too few healthy ones.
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
	// One move that is stuck must not hold up the others. Those that add most
	// to the healthy majority go first, since they may make room for the rest.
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

// moves returns the changes of vote that wait for no one. Those that are tied
// by a wait, or that one operation asked for, make one move.
func (s *state) moves(h rsm.Health) []move {
	ready := map[string]bool{}
	for _, m := range s.members {
		st := m.candidate()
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
			next.promote = []rsm.Seat{m.candidate().id}
		}
		if voting != nil {
			next.demote = []rsm.Seat{voting.id}
		}
		// A succession is nobody's request, whoever last edited the entry.
		if !ready[m.key] || voting == nil {
			next.owners = []uint64{m.goal.owner}
		}
		moves = join(moves, next)
	}
	return moves
}

// join adds next to moves, merged with those that share a member or an owner.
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
