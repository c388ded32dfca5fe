package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// edit is the next state while a command builds it. Its members are its own to
// change; operations and tombstones are shared, and are replaced instead. An
// edit whose method has failed is thrown away.
type edit struct {
	*state
	// ended holds the operations that the command ended, in order.
	ended []*operation
}

// edit starts the state that follows s, for a command in the given entry.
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

// enter returns the member with the given name, making an entry if need be.
func (e *edit) enter(name memberName) *member {
	i, ok := e.search(name.key)
	if !ok {
		e.members = slices.Insert(e.members, i, &member{key: name.key, name: name.text})
	}
	return e.members[i]
}

// bury drops a seat and leaves its tombstone.
func (e *edit) bury(m *member, id rsm.Seat, unixTime int64) {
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
		*m = member{key: m.key, name: m.name, goal: m.goal}
	}
}

// settle draws the consequences of a command: it lifts the waits that are
// over, ends the operations that are done, and forgets the names that nothing
// refers to any more. Every command ends with it.
func (e *edit) settle() {
	for _, m := range e.members {
		m.goal.waits = slices.DeleteFunc(m.goal.waits, func(key string) bool {
			other := e.member(key)
			return !other.wanted() || other.arrived(other.goal.role)
		})
	}
	if !e.joint() {
		for _, op := range slices.Clone(e.running) {
			if !slices.ContainsFunc(op.wants, e.lacks) {
				e.end(op, membership.Done, "")
			}
		}
	}
	e.members = slices.DeleteFunc(e.members, func(m *member) bool {
		return !m.seated() && !m.wanted() && !e.concerns(m.key)
	})
}

// end takes an operation off the running list.
func (e *edit) end(op *operation, state membership.State, supersededBy string) {
	e.running = slices.DeleteFunc(e.running, func(o *operation) bool { return o == op })
	for _, m := range e.members {
		if m.goal.retiredBy == op.number {
			m.goal.retire, m.goal.retiredBy = 0, 0
		}
	}
	outcome := *op
	outcome.state, outcome.supersededBy, outcome.wants = state, supersededBy, nil
	e.ended = append(e.ended, &outcome)
	e.lastOutcome++
}

// latest returns what has become of an operation that was running in this edit.
func (e *edit) latest(key string) *operation {
	if op := e.runningKey(key); op != nil {
		return op
	}
	return e.ended[slices.IndexFunc(e.ended, func(op *operation) bool { return op.key == key })]
}
