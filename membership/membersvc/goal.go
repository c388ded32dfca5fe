package membersvc

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// draft holds a new operation, and the edit in which that operation is changing the goal.
type draft struct {
	*edit
	op *operation
	// displaced has the numbers of the operations that this one overrides: for each goal entry that
	// it changed, the operation that had last changed that entry.
	displaced []uint64
	// changed is set if the operation changed the goal.
	changed bool
}

func (e *edit) newOperation(r *wire.MembershipRequest, by origin) *operation {
	e.lastOperation++
	by.reason = r.GetReason()
	return &operation{
		key: r.GetKey(), number: e.lastOperation, kind: r.GetKind(), digest: digest(r), request: protocol.Describe(r),
		origin: by, state: membership.Running,
	}
}

// submit edits the goal as r asks, and starts its operation. The request's key must be new.
func (e *edit) submit(r *wire.MembershipRequest, by origin) error {
	named, err := e.enterNamed(r)
	if err != nil {
		return err
	}
	d := &draft{edit: e, op: e.newOperation(r, by)}
	switch kind := r.GetKind(); kind {
	case wire.MembershipRequest_ADD:
		d.add(named[0], voter)
	case wire.MembershipRequest_ADD_LEARNER:
		d.add(named[0], learner)
	case wire.MembershipRequest_REMOVE:
		d.setGoal(named[0], none, nil)
	case wire.MembershipRequest_PROMOTE, wire.MembershipRequest_DEMOTE:
		switch m := named[0]; {
		case !m.seated() && !m.wanted():
			return rsm.Errorf(rsm.ErrInvalid, "%s has been removed; add it to bring it back", quote(m.name))
		case kind == wire.MembershipRequest_PROMOTE:
			d.add(m, voter)
		default:
			d.setGoal(m, learner, nil)
		}
	case wire.MembershipRequest_REPLACE:
		d.replace(named[0], named[1])
	default:
		d.set(named[:len(r.GetMembers())], named[len(r.GetMembers()):], kind == wire.MembershipRequest_SET)
	}
	e.running = append(e.running, d.op)
	e.supersede(d.op, d.displaced)
	d.adopt()
	e.settle()
	if !d.changed && len(e.running) > maxRunning && e.runningKey(d.op.key) != nil {
		return rsm.Errorf(rsm.ErrLimit, "the goal already asks for this, and the limit of %d running operations is reached; "+
			"wait for one of those, or repeat the request under its key", maxRunning)
	}
	return e.checkGoal()
}

// add gives m a target role, but never demotes it.
func (d *draft) add(m *member, role membership.Role) {
	if m.goal.role == voter {
		role = voter
	}
	d.setGoal(m, role, m.waitsAs(role))
}

// waitsAs returns the keys of the newcomers that m is to wait for once role is its target role.
// Those are the ones that it waits for now if the target role stays the same, and otherwise none.
func (m *member) waitsAs(role membership.Role) []string {
	if m.goal.role == role {
		return m.goal.waits
	}
	return nil
}

// replacedLearnerProtocol is the first protocol at which a learner that is replaced twice always leaves.
const replacedLearnerProtocol = 2

func (d *draft) replace(old, replacement *member) {
	if first := d.unprovenReplacement(old); first != nil && first != replacement && old != replacement {
		// The first Replace will be undone, which would keep old if it was a learner.
		if old.goal.before == learner && d.protocol >= replacedLearnerProtocol {
			d.op.wants = append(d.op.wants, want{key: old.key})
		}
		old = first
	}
	role := d.inheritedRole(old, replacement)
	if old == replacement {
		d.setGoal(old, role, old.waitsAs(role))
		d.retire(old)
		return
	}

	var arrival, together []string
	if !replacement.arrived(role) {
		arrival = []string{replacement.key}
		if role == voter {
			together = slices.Concat(replacement.waitsAs(voter), old.waitsAs(voter))
		}
	}
	// If old is itself a newcomer, the members that waited for it now wait for its replacement.
	for _, m := range d.members {
		if m != replacement && slices.Contains(m.goal.waits, old.key) {
			d.setGoal(m, m.goal.role, without(slices.Concat(m.goal.waits, arrival), old.key))
		}
	}
	d.setGoal(replacement, role, without(together, old.key, replacement.key))
	d.lowerRole(old, none, arrival)
}

// unprovenReplacement returns the newcomer that has taken old's vote in a Replace that is still
// running, or nil. Such a newcomer may have died before it applied its own promotion. A second
// Replace of old must then replace the newcomer, or the cluster would gain a voter.
func (d *draft) unprovenReplacement(old *member) *member {
	for _, op := range d.running {
		if op.kind != wire.MembershipRequest_REPLACE || old.votes() || !slices.Contains(op.wants, want{key: old.key}) {
			continue
		}
		for _, w := range op.wants {
			if m := d.member(w.key); w.role == voter && m.votes() && m.goal.owner == op.number {
				return m
			}
		}
	}
	return nil
}

// inheritedRole returns the role that replacement gets when it replaces old. That is old's target
// role, or else the role that old had before it was asked to leave. If replacement's target role is
// already voter, it keeps that.
func (d *draft) inheritedRole(old, replacement *member) membership.Role {
	if replacement.goal.role == voter {
		return voter
	}
	last := cmp.Or(d.tombstoneOf(old.key), &tombstone{})
	return cmp.Or(old.goal.role, old.goal.before, last.role, replacement.goal.role, voter)
}

// retire asks for m to move to a new disk. If m already has a second, newer seat, that seat
// satisfies the request.
func (d *draft) retire(m *member) {
	if m.goal.retire == 0 && m.seated() {
		m.goal.retire, m.goal.retiredBy, m.goal.edited = m.seats[0].id, d.op.number, d.revision
		d.clearRefusal(m.key) // A new disk may have been refused because the name was taken.
		d.changed = true
	}
	d.op.wants[len(d.op.wants)-1].retire = m.goal.retire
}

// set gives the listed members their target roles. If whole is set, it also asks for every member
// that is not listed to leave.
func (d *draft) set(voters, learners []*member, whole bool) {
	roles := map[*member]membership.Role{}
	var arrivals []string
	for i, m := range slices.Concat(voters, learners) {
		if roles[m] = voter; i >= len(voters) {
			roles[m] = learner
		}
		if !m.arrived(roles[m]) {
			arrivals = append(arrivals, m.key)
		}
	}
	for _, m := range d.members {
		switch role, listed := roles[m]; {
		case !listed && (!whole || !m.seated() && !m.wanted()):
		case role == voter && !m.votes():
			d.setGoal(m, voter, without(arrivals, m.key))
		case role == none, role == learner && m.votes():
			d.lowerRole(m, role, arrivals)
		default:
			d.setGoal(m, role, nil)
		}
	}
}

// lowerRole asks for m to be demoted or removed once the given newcomers have arrived. If m is
// itself still joining or already leaving (see [member.establishedRole]), the cluster loses nothing
// with it, so the change does not wait.
func (d *draft) lowerRole(m *member, role membership.Role, arrivals []string) {
	if m.establishedRole() == none {
		arrivals = nil
	}
	d.setGoal(m, role, without(arrivals, m.key))
}

// without returns a sorted copy of keys, with no duplicates and none of those in drop.
func without(keys []string, drop ...string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(keys))), func(key string) bool { return slices.Contains(drop, key) })
}

// setGoal sets m's target role, and the newcomers that m waits for. If that changes m's goal entry,
// this operation becomes the entry's owner, and the operation that owned it will be superseded.
func (d *draft) setGoal(m *member, role membership.Role, waits []string) {
	d.op.wants = append(d.op.wants, want{key: m.key, role: role})
	if m.goal.role == role && slices.Equal(m.goal.waits, waits) {
		return
	}
	d.displaced, d.changed = append(d.displaced, m.goal.owner), true
	d.own(m)
	m.goal.role, m.goal.waits, m.goal.edited = role, waits, d.revision
}

// own records this operation as the last to have changed m's goal entry (its owner), along with the
// role that undoing the operation would restore.
func (d *draft) own(m *member) {
	m.goal.owner, m.goal.before, m.goal.origin = d.op.number, m.establishedRole(), d.op.origin
}

// adopt makes this operation the owner of the goal entries that it asked for but found already set,
// if the member does not have the role yet and the operation that set the entry has ended.
// Cancelling this operation then undoes those entries too.
func (d *draft) adopt() {
	for _, w := range d.op.wants {
		if m := d.member(w.key); m.establishedRole() != w.role && d.runningNumber(m.goal.owner) == nil {
			d.own(m)
		}
	}
}

// supersede ends, as superseded by the operation by, the running operations whose numbers are in
// displaced and those that the goal now contradicts. A superseded Replace is undone, which can
// contradict another operation, so supersede repeats until none is left.
func (e *edit) supersede(by *operation, displaced []uint64) {
	superseded := func(op *operation) bool {
		return op != by && (slices.Contains(displaced, op.number) || slices.ContainsFunc(op.wants, e.contradicts))
	}
	for op := find(e.running, superseded); op != nil; op = find(e.running, superseded) {
		for _, m := range e.members {
			if op.kind == wire.MembershipRequest_REPLACE && m.goal.owner == op.number && (by.state != membership.Running || !by.concerns(m.key)) {
				e.undo(m, by.by, "the operation "+quote(op.key)+" was superseded by "+quote(by.key))
			}
		}
		e.end(op, membership.Superseded, by.key)
	}
}

// undo resets m's target role to the role that m had before its goal entry was last changed, and
// stops m waiting for newcomers. If m has gained or lost a vote since then, that change stays. It
// reports whether the target role changed.
func (e *edit) undo(m *member, by, reason string) bool {
	role := none
	switch {
	case m.votes():
		role = voter
	case m.goal.before == voter:
		role = m.goal.role
	case m.seated():
		role = m.goal.before
	}
	m.goal.waits = nil
	if role == m.goal.role {
		return false
	}
	m.goal.role, m.goal.edited, m.goal.by, m.goal.reason = role, e.revision, by, reason
	return true
}

// cancel withdraws a running operation.
func (e *edit) cancel(op *operation, by string) error {
	reason := "the operation " + quote(op.key) + " was cancelled"
	var made, undone bool // Whether some change has taken effect, and whether some was undone.
	for _, m := range e.members {
		if m.goal.retiredBy == op.number {
			kept := e.cancelSuccession(m, by, reason)
			made, undone = made || !kept, undone || kept
		}
		if m.goal.owner == op.number {
			made = made || m.votes() != (m.goal.before == voter)
			undone = e.undo(m, by, reason) || undone
		}
	}
	if made && !undone {
		return rsm.Errorf(membership.ErrTooLate, "the operation %s (%s) has already made its change, and is only finishing; "+
			"ask for the opposite instead", quote(op.key), op.request)
	}
	e.end(op, membership.Cancelled, "")
	cancelled := *e.latest(op.key)
	cancelled.by = by
	e.supersede(&cancelled, nil)
	e.settle()
	return e.checkGoal()
}

// cancelSuccession cancels m's move to a new disk. It keeps the old seat, and marks the newer seats
// abandoned. If a newer seat has already taken over, it does nothing and returns false.
func (e *edit) cancelSuccession(m *member, by, reason string) bool {
	if voting := m.votingSeat(); !m.seated() || m.seats[0].id > m.goal.retire || voting != nil && voting.id > m.goal.retire {
		return false
	}
	for i := range m.seats {
		if st := &m.seats[i]; st.id > m.goal.retire {
			st.abandoned = true
			e.version++
		}
	}
	m.goal.edited, m.goal.by, m.goal.reason = e.revision, by, reason
	return true
}

func (s *state) checkGoal() error {
	if s.wanted(voter) == 0 {
		return rsm.Errorf(membership.ErrNoVoter, "no voter would be left; add or promote another member first")
	}
	return protocol.CheckCounts(s.wanted(voter), s.wanted(learner))
}
