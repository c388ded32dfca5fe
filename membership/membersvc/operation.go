package membersvc

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// operation is the replicated record behind a [membership.Operation].
type operation struct {
	key    string
	number uint64 // Counts up from one.
	kind   wire.MembershipRequest_Kind
	// digest distinguishes a repeat of the request from a different request with the same key.
	digest string
	// request is the request in words.
	request string
	origin

	state        membership.State
	supersededBy string
	// wants is what the operation asked for, and is nil once it has ended. The operation is done
	// when the roster meets every want, and superseded when the goal contradicts any.
	wants []want
}

// origin says who asked for a change, and why.
type origin struct {
	by, reason string
	byPolicy   bool
}

// thePolicy is the origin of the operations that the policy starts.
var thePolicy = origin{by: "the policy", byPolicy: true}

// want is one thing that an operation asks for: that the member with the name key has the role. If
// retire is not zero, the member must also be on a newer seat than that.
type want struct {
	key    string
	role   membership.Role
	retire rsm.Seat
}

func (op *operation) concerns(key string) bool {
	return slices.ContainsFunc(op.wants, func(w want) bool { return w.key == key })
}

// concerns reports whether a running operation asks anything of the member with the given name key.
func (s *state) concerns(key string) bool {
	return slices.ContainsFunc(s.running, func(op *operation) bool { return op.concerns(key) })
}

// unmet reports whether the roster does not yet have what w asks for. A member has its role only
// once its seat is proven: the leader has seen it apply the entry that gave it the role.
func (s *state) unmet(w want) bool {
	m := s.member(w.key)
	if w.role == none {
		return m.seated()
	}
	return len(m.seats) != 1 || m.seats[0].role != w.role || !m.seats[0].proven || m.seats[0].id <= w.retire
}

// contradicts reports whether the goal no longer asks for w.
func (s *state) contradicts(w want) bool {
	goal := s.member(w.key).goal
	return goal.role != w.role || w.retire != 0 && goal.retire != w.retire
}

// runningKey returns the running operation with the given key, or nil.
func (s *state) runningKey(key string) *operation {
	return find(s.running, func(op *operation) bool { return op.key == key })
}

// runningNumber returns the running operation with the given number, or nil.
func (s *state) runningNumber(number uint64) *operation {
	return find(s.running, func(op *operation) bool { return op.number == number })
}

// status describes the operation. It leaves out WaitingFor, which depends on health and so differs
// between replicas.
func (op *operation) status() *wire.MembershipStatus {
	return &wire.MembershipStatus{
		Key: op.key, Number: op.number, Request: op.request, By: op.by, Reason: op.reason,
		State: string(op.state), SupersededBy: op.supersededBy,
	}
}

func unknownOperation(key string) error {
	return rsm.Errorf(membership.ErrUnknownOperation, "no operation has the key %q; only the latest %d outcomes are kept", key, maxOutcomes)
}

// checkRepeat refuses r, which has the same key as op, unless it asks for the same change.
func (op *operation) checkRepeat(r *wire.MembershipRequest) error {
	if op.digest != digest(r) {
		return rsm.Errorf(membership.ErrKeyReused, "the key %s was already used to %s; choose another", quote(op.key), op.request)
	}
	return nil
}

// digest returns a hash that is equal for requests that ask for the same change, whatever their
// spelling, order of listing or reason. It is stored, so its input must not change.
func digest(r *wire.MembershipRequest) string {
	text := fmt.Appendf(nil, "%d", r.GetKind())
	for _, refs := range [][]*wire.MembershipRef{r.GetMembers(), r.GetLearners()} {
		keys := make([]string, len(refs))
		for i, ref := range refs {
			keys[i] = protocol.RefKey(ref)
		}
		if r.GetKind() != wire.MembershipRequest_REPLACE {
			keys = without(keys)
		}
		for _, key := range keys {
			text = fmt.Appendf(text, " %d:%s", len(key), key)
		}
		text = append(text, ';')
	}
	sum := sha256.Sum256(text)
	return string(sum[:16])
}
