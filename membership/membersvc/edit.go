package membersvc

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// edit is the next state while a command builds it. Its members are copies, and may be changed in
// place. Its operations, tombstones and refusals are shared with the previous state, and must be
// replaced instead. If a method fails, the caller discards the edit.
type edit struct {
	*state
	// ended holds the operations that the command ended, in order.
	ended []*operation
	// protocol is the cluster's, if the command is a request.
	protocol uint32
}

// edit starts the state that follows s, for a command at the given log index.
func (s *state) edit(index uint64) *edit {
	next := *s
	next.revision++
	next.index = index
	next.running = slices.Clone(s.running)
	next.members = make([]*member, len(s.members))
	for i, m := range s.members {
		c := *m
		c.seats, c.goal.waits = slices.Clone(m.seats), slices.Clone(m.goal.waits)
		next.members[i] = &c
	}
	return &edit{state: &next}
}

// enter returns the member with the given key. It adds one with the given name if there is none.
func (e *edit) enter(key, name string) *member {
	i, ok := slices.BinarySearchFunc(e.members, key, func(m *member, key string) int { return cmp.Compare(m.key, key) })
	if !ok {
		e.members = slices.Insert(e.members, i, &member{key: key, name: name})
	}
	return e.members[i]
}

// setPolicy replaces the policy. A new preference for the leader ends the back-off of the old one.
func (e *edit) setPolicy(p protocol.Policy) {
	if p.LeaderMembers != e.policy.LeaderMembers || p.LeaderZones != e.policy.LeaderZones || p.LastResort != e.policy.LastResort {
		for _, st := range e.seats() {
			st.handovers = 0
		}
	}
	e.policy = p
}

// removeSeat drops one of m's seats and adds its tombstone.
func (e *edit) removeSeat(m *member, id rsm.Seat, unixTime int64) {
	at := slices.IndexFunc(m.seats, func(st seat) bool { return st.id == id })
	st, memberID := m.seats[at], m.id
	t := &wire.Tombstone{
		Seat: uint64(id), Disk: st.disk[:], Id: memberID[:], Name: m.name, NameKey: m.key,
		UnixTime: unixTime, Succeeded: m.wanted() && !st.abandoned,
	}
	if !t.GetSucceeded() {
		t.By, t.Reason = m.goal.by, m.goal.reason
	} else if op := e.runningNumber(m.goal.retiredBy); op != nil {
		t.By, t.Reason = op.by, op.reason
	}
	i, _ := e.searchTombstone(id)
	e.tombstones = slices.Insert(slices.Clip(e.tombstones), i, tombstone{t, m.goal.before})
	m.seats = slices.Delete(m.seats, at, at+1)
	if !m.seated() {
		m.id, m.seats = uuid.Nil, nil
		e.clearRefusal(m.key) // It was for a name that was taken.
	}
}

// settle completes a command that changed the roster or the goal. Members stop waiting for the
// newcomers that have arrived or are no longer wanted. It then ends the operations that are done,
// and forgets the names that have no seat, no role in the goal and no running operation.
func (e *edit) settle() {
	for _, m := range e.members {
		m.goal.waits = slices.DeleteFunc(m.goal.waits, func(key string) bool {
			other := e.member(key)
			return !other.wanted() || other.arrived(other.goal.role)
		})
	}
	if !e.joint() {
		for _, op := range slices.Clone(e.running) {
			if !slices.ContainsFunc(op.wants, e.unmet) {
				e.end(op, membership.Done, "")
			}
		}
	}
	e.members = slices.DeleteFunc(e.members, func(m *member) bool {
		return !m.seated() && !m.wanted() && !e.concerns(m.key)
	})
}

// end gives a running operation its final state.
func (e *edit) end(op *operation, state membership.State, supersededBy string) {
	e.running = slices.DeleteFunc(e.running, func(o *operation) bool { return o == op })
	for _, m := range e.members {
		if m.goal.retiredBy == op.number {
			m.goal.succession = succession{}
		}
	}
	outcome := *op
	outcome.state, outcome.supersededBy, outcome.wants = state, supersededBy, nil
	e.ended = append(e.ended, &outcome)
	e.lastOutcome++
}

// latest returns the current version of an operation that is running, or that this edit ended.
func (e *edit) latest(key string) *operation {
	return cmp.Or(e.runningKey(key), find(e.ended, func(op *operation) bool { return op.key == key }))
}
