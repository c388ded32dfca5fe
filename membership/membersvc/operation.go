package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// operation is the replicated record behind an [Operation].
type operation struct {
	key    string
	number uint64 // Counts up from one.
	kind   wire.MembershipRequest_Kind
	// digest tells a repeat of the request from another use of its key.
	digest string
	// request is the request in words.
	request    string
	by, reason string
	byPolicy   bool

	state        membership.State
	supersededBy string
	// wants is what the operation asked for, while it runs. It is done when
	// the roster shows all of it, and superseded when the goal denies any.
	wants []want
}

// want is a role for a name, on a seat newer than retire.
type want struct {
	key    string
	role   membership.Role
	retire rsm.Seat
}

func (op *operation) concerns(key string) bool {
	return slices.ContainsFunc(op.wants, func(w want) bool { return w.key == key })
}

// concerns reports whether a running operation asks something of the name.
func (s *state) concerns(key string) bool {
	return slices.ContainsFunc(s.running, func(op *operation) bool { return op.concerns(key) })
}

// lacks reports whether the roster has yet to show w, working.
func (s *state) lacks(w want) bool {
	m := s.member(w.key)
	if w.role == none {
		return m.seated()
	}
	if len(m.seats) != 1 {
		return true
	}
	st := m.seats[0]
	return st.role != w.role || !st.proven || st.id <= w.retire
}

// denies reports whether the goal has stopped saying w.
func (s *state) denies(w want) bool {
	goal := s.member(w.key).goal
	return goal.role != w.role || w.retire != 0 && goal.retire != w.retire
}

// runningKey returns the running operation with the given key, or nil.
func (s *state) runningKey(key string) *operation {
	if i := slices.IndexFunc(s.running, func(op *operation) bool { return op.key == key }); i >= 0 {
		return s.running[i]
	}
	return nil
}

// runningNumber returns the running operation with the given number, or nil.
func (s *state) runningNumber(number uint64) *operation {
	if i := slices.IndexFunc(s.running, func(op *operation) bool { return op.number == number }); i >= 0 {
		return s.running[i]
	}
	return nil
}

// status describes the operation, but for its blocker, which depends on health.
func (op *operation) status() *wire.MembershipStatus {
	return &wire.MembershipStatus{
		Key: op.key, Number: op.number, Request: op.request, By: op.by, Reason: op.reason,
		State: string(op.state), SupersededBy: op.supersededBy,
	}
}

func unknownOperation(key string) error {
	return rsm.Errorf(membership.ErrUnknownOperation, "no operation has the key %q; only the latest %d outcomes are kept", key, maxOutcomes)
}
