package membersvc

import (
	"fmt"
	"slices"
	"testing"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// TestPlannerExhaustively checks every roster and goal of a few members, under
// every health and every leader: each step is safe, each idle plan has a
// blocker that names its cause, and once all are healthy the goal is reached in
// a bounded number of steps.
//
// It starts from every combination of the shapes below, which includes some that
// no requests lead to, and follows every step and every claim from there.
func TestPlannerExhaustively(t *testing.T) {
	sweeps := []sweep{
		{members: bubble.Size(5, 3), groups: 1, conditions: 2},
		{members: bubble.Size(3, 2), groups: 2, successions: 1, conditions: 3},
	}
	if *soak {
		sweeps = []sweep{
			{members: 5, groups: 2, conditions: 2},
			{members: 5, groups: 1, successions: 1, conditions: 2},
			{members: 3, groups: 2, successions: 3, conditions: 3},
		}
	}
	for _, w := range sweeps {
		w.t, w.seen = t, map[string]bool{}
		w.seed(w.shapes(), nil)
		t.Logf("up to %d members, %d overlapping changes, %d successions, %d conditions of health: "+
			"%d rosters and goals, %d states with health and leader; %d joint changes, %d transfers, %d idle plans; at most %d steps to the goal",
			w.members, w.groups, w.successions, w.conditions, len(w.seen), w.states, w.joints, w.transfers, w.idlePlans, w.longest)
		if w.joints == 0 || w.transfers == 0 || w.idlePlans == 0 {
			t.Error("the sweep missed a whole kind of plan")
		}
	}
}

// mostSteps allows for three changes of voters (the one under way, one that is
// ready, and one that waits for a new learner), each of four steps: a change of
// learners, a leadership transfer, entering the joint configuration and leaving it.
const mostSteps = 3 * 4

type sweep struct {
	// groups is how many Set or Replace operations overlap. The conditions are
	// healthy, down and, if there are three, lagging.
	members, groups, successions, conditions int

	t                                             *testing.T
	seen                                          map[string]bool
	states, joints, transfers, idlePlans, longest int
}

// shape is a member without its name.
type shape struct {
	seats []membership.Role
	goal  membership.Role
	// group, if not zero, is the operation in which this member is a newcomer, or waits for newcomers.
	group  uint64
	retire bool
}

func (p shape) changesDisk() bool { return p.retire || len(p.seats) > 1 }

func (p shape) arrives() bool {
	return p.goal == voter && !slices.Contains(p.seats, voter) || p.goal == learner && len(p.seats) == 0
}

func (w *sweep) shapes() []shape {
	rosters := [][]membership.Role{nil, {learner}, {voter}}
	if w.successions > 0 {
		rosters = append(rosters, []membership.Role{voter, learner}, []membership.Role{learner, learner})
	}
	var shapes []shape
	for _, seats := range rosters {
		for _, goal := range []membership.Role{voter, learner, none} {
			if seats == nil && goal == none {
				continue
			}
			p := shape{seats: seats, goal: goal}
			shapes = append(shapes, p)
			if w.successions > 0 && len(seats) == 1 && goal != none {
				shapes = append(shapes, shape{seats: seats, goal: goal, retire: true})
			}
			for p.group = 1; p.group <= uint64(w.groups) && (seats == nil || seats[0] != goal); p.group++ {
				shapes = append(shapes, p)
			}
		}
	}
	return shapes
}

// seed visits each multiset of shapes once: the planner treats all names alike.
func (w *sweep) seed(shapes, chosen []shape) {
	if s := build(chosen); s.wanted(voter) > 0 && count(s.members, (*member).votes) > 0 {
		w.visit(s)
	}
	if len(chosen) == w.members {
		return
	}
	changing := len(slices.DeleteFunc(slices.Clone(chosen), func(p shape) bool { return !p.changesDisk() }))
	for i, p := range shapes {
		if !p.changesDisk() || changing < w.successions {
			w.seed(shapes[i:], append(slices.Clip(chosen), p))
		}
	}
}

// firstLoner is the first number given to the operations that each own a single name.
const firstLoner = 10

func build(shapes []shape) *state {
	s := &state{version: 1, index: 1}
	name := func(i int) string { return string(rune('a' + i)) }
	for i, p := range shapes {
		m := &member{key: name(i), name: name(i), goal: goalEntry{role: p.goal, owner: firstLoner + uint64(i)}}
		for j, role := range p.seats {
			s.lastSeat++
			m.seats = append(m.seats, seat{id: s.lastSeat, role: role, since: 1, proven: j == 0})
		}
		if p.retire {
			m.goal.retire = s.lastSeat
		}
		if p.group != 0 {
			m.goal.owner = p.group
			for j, other := range shapes {
				if j != i && other.group == p.group && other.arrives() && (p.goal != learner || !p.arrives()) {
					m.goal.waits = append(m.goal.waits, name(j))
				}
			}
		}
		s.members = append(s.members, m)
	}
	return s
}

// signature is the same for states that differ only in names and seat numbers.
// Who waits for whom follows from the groups.
func signature(s *state) string {
	bit := func(b bool) byte {
		if b {
			return 1
		}
		return 0
	}
	var parts []string
	for _, m := range s.members {
		group := min(m.goal.owner, firstLoner)
		if len(m.goal.waits) == 0 && m.votes() == (m.goal.role == voter) && (!m.wanted() || m.arrived(m.goal.role)) {
			group = firstLoner // It no longer affects its group.
		}
		part := []byte{byte(m.goal.role), byte(group), byte(len(m.goal.waits)), bit(m.targetSeat() == nil)}
		for _, st := range m.seats {
			part = append(part, byte(st.role)<<2|bit(st.outgoing)<<1|bit(st.proven))
		}
		parts = append(parts, string(part))
	}
	slices.Sort(parts)
	return fmt.Sprint(parts)
}

func (w *sweep) visit(s *state) {
	key := signature(s)
	if w.seen[key] || w.t.Failed() {
		return
	}
	w.seen[key] = true

	config := s.configuration()
	seats := slices.Concat(config.Voters, config.Learners)
	leaders := append(subtract(config.Outgoing, config.Voters), config.Voters...)
	var steps []step
	var targets []rsm.Configuration
	var nexts, claims []*state
	for _, m := range s.members {
		if m.wanted() && m.targetSeat() == nil {
			claims = append(claims, claimed(s, m.key))
		}
	}
	for _, leader := range leaders {
		if len(claims) == 0 {
			w.converge(s, leader)
		}
		h := allHealthy(s, leader)
		w.eachHealth(h, subtract(seats, []rsm.Seat{leader}), func() {
			w.states++
			p := s.plan(h)
			i := slices.IndexFunc(steps, func(q step) bool { return sameStep(p, q) })
			if i < 0 {
				next := advanced(s, p)
				i, steps, targets, nexts = len(steps), append(steps, p), append(targets, next.configuration()), append(nexts, next)
			}
			if fault := w.check(s, h, p, config, targets[i]); fault != "" {
				w.t.Fatalf("%s\nstep %+v\nhealth %+v\n%s", fault, p, h, dump(s))
			}
		})
	}
	for _, next := range append(nexts, claims...) {
		w.visit(next)
	}
}

func sameStep(p, q step) bool {
	return p.leave == q.leave && slices.Equal(p.add, q.add) && slices.Equal(p.drop, q.drop) &&
		slices.Equal(p.promote, q.promote) && slices.Equal(p.demote, q.demote) && slices.Equal(p.prove, q.prove)
}

func (w *sweep) eachHealth(h rsm.Health, seats []rsm.Seat, check func()) {
	if len(seats) == 0 {
		check()
		return
	}
	well := h.Seats[seats[0]]
	for _, p := range []rsm.Progress{{}, well, {Answering: true}}[:w.conditions] {
		h.Seats[seats[0]] = p
		w.eachHealth(h, seats[1:], check)
	}
	h.Seats[seats[0]] = well
}

// check says what is wrong with a plan, or "".
func (w *sweep) check(s *state, h rsm.Health, p step, from, to rsm.Configuration) string {
	switch {
	case p.idle():
		if from.Quorum(answering(h)) {
			w.idlePlans++
			return unexplained(s, h)
		}
		return ""
	case len(p.transferTo) > 0:
		w.transfers++
		for _, seat := range p.transferTo {
			if fault := unsafeTransfer(from, seat, h); fault != "" {
				return fault
			}
		}
		return ""
	case p.changesVoters():
		w.joints++
	}
	for m, st := range s.seats() {
		switch early := slices.ContainsFunc(m.goal.waits, func(key string) bool {
			other := s.member(key).current()
			return other == nil || !slices.Contains(to.Voters, other.id)
		}); {
		case early && (slices.Contains(p.promote, st.id) || slices.Contains(p.demote, st.id)):
			return "a vote changes before the arrivals that it waits for"
		case slices.Contains(p.drop, st.id) && st == m.current() && (m.wanted() || len(m.goal.waits) > 0):
			return "a member is dropped that is wanted, or still waits"
		case slices.Contains(p.promote, st.id) && (m.goal.role != voter || st.id <= m.goal.retire):
			return "a seat gets a vote that the goal does not give it"
		case slices.Contains(p.demote, st.id) && m.goal.role == voter && !slices.Contains(p.promote, m.current().id):
			return "a member loses a vote that the goal gives it"
		}
	}
	return unsafeChange(from, to, h, nil)
}

// unexplained reports a name that is not as the goal asks, though the planner
// is idle and no blocker is named.
func unexplained(s *state, h rsm.Health) string {
	for _, m := range s.members {
		op := &operation{wants: []want{{m.key, m.goal.role, m.goal.retire}}}
		if !s.unmet(op.wants[0]) {
			continue
		}
		if text := s.blocker(op, h); text == nextStep || text == finishingChange {
			return fmt.Sprintf("the planner is idle, and says that %s waits for %s", m.name, text)
		}
	}
	return ""
}

// converge follows the planner to the goal with every seat healthy. Every wanted machine must have a seat.
func (w *sweep) converge(from *state, leader rsm.Seat) {
	s := from
	for n := 0; ; n++ {
		p := s.plan(allHealthy(s, leader))
		if p.idle() {
			w.longest = max(w.longest, n)
			break
		}
		if n == mostSteps {
			w.t.Fatalf("the goal is not reached in %d steps from\n%s", n, dump(from))
		}
		if len(p.transferTo) > 0 {
			leader = p.transferTo[0]
		} else {
			s = advanced(s, p)
		}
	}
	for _, m := range from.members {
		if s.joint() || s.unmet(want{m.key, m.goal.role, m.goal.retire}) {
			w.t.Fatalf("all are healthy, and the planner stops at\n%sfrom\n%s", dump(s), dump(from))
		}
	}
}

func allHealthy(s *state, leader rsm.Seat) rsm.Health {
	h := rsm.Health{Leader: leader, Seats: map[rsm.Seat]rsm.Progress{}}
	for _, st := range s.seats() {
		if st.role != none {
			h.Seats[st.id] = rsm.Progress{Answering: true, CaughtUp: true, Applied: s.index}
		}
	}
	return h
}

func advanced(s *state, p step) *state {
	e := s.edit(s.index + 1)
	e.advance(p, 0)
	return e.state
}

func claimed(s *state, key string) *state {
	e := s.edit(s.index + 1)
	e.lastSeat++
	m := e.member(key)
	m.seats = append(m.seats, seat{id: e.lastSeat})
	return e.state
}

func dump(s *state) string {
	text := ""
	for _, m := range s.members {
		text += fmt.Sprintf("  %s: goal %+v\n", m.name, m.goal)
		for _, st := range m.seats {
			text += fmt.Sprintf("    seat %d: %v, outgoing %t, proven %t, abandoned %t\n", st.id, st.role, st.outgoing, st.proven, st.abandoned)
		}
	}
	return text
}
