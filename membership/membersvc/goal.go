package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// caller is whoever makes a request.
type caller struct {
	name   string
	policy bool
}

// thePolicy is the caller of the operations that the policy starts.
var thePolicy = caller{name: "the policy", policy: true}

// draft is a new operation while it edits the goal.
type draft struct {
	*edit
	op *operation
	// displaced holds the numbers of the operations that it took a name from.
	displaced []uint64
	// changed says that it asked for something that the goal did not say.
	changed bool
}

func (e *edit) newOperation(r *wire.MembershipRequest, by caller) *operation {
	e.lastOperation++
	return &operation{
		key: r.GetKey(), number: e.lastOperation, kind: r.GetKind(), digest: digest(r), request: protocol.Describe(r),
		by: by.name, reason: r.GetReason(), byPolicy: by.policy, state: membership.Running,
	}
}

// submit starts the operation that r asks for, whose key must be new.
func (e *edit) submit(r *wire.MembershipRequest, by caller) error {
	d := &draft{edit: e, op: e.newOperation(r, by)}
	var err error
	switch r.GetKind() {
	case wire.MembershipRequest_ADD:
		err = d.add(r.GetMembers()[0], voter)
	case wire.MembershipRequest_ADD_LEARNER:
		err = d.add(r.GetMembers()[0], learner)
	case wire.MembershipRequest_REMOVE:
		err = d.change(r.GetMembers()[0], none)
	case wire.MembershipRequest_PROMOTE:
		err = d.change(r.GetMembers()[0], voter)
	case wire.MembershipRequest_DEMOTE:
		err = d.change(r.GetMembers()[0], learner)
	case wire.MembershipRequest_REPLACE:
		err = d.replace(r.GetMembers()[0], r.GetMembers()[1])
	default:
		err = d.set(r.GetMembers(), r.GetLearners(), r.GetKind() == wire.MembershipRequest_SET)
	}
	if err != nil {
		return err
	}
	e.running = append(e.running, d.op)
	e.supersede(d.op, d.displaced)
	d.adopt()
	if err := e.checkGoal(); err != nil {
		return err
	}
	e.settle()
	if !d.changed && len(e.running) > maxRunning && e.runningKey(d.op.key) != nil {
		return rsm.Errorf(rsm.ErrLimit, "the goal already asks for this, and the limit of %d running operations is reached; "+
			"wait for one of those, or repeat the request under its key", maxRunning)
	}
	return nil
}

// add never demotes.
func (d *draft) add(ref *wire.MembershipRef, role membership.Role) error {
	name, err := d.resolve(ref)
	if err != nil {
		return err
	}
	m := d.enter(name)
	if m.goal.role == voter {
		d.say(m, voter, m.goal.waits)
	} else {
		d.say(m, role, m.waitsAs(role))
	}
	return nil
}

// change gives a known name another role, or none, without waiting for anyone.
func (d *draft) change(ref *wire.MembershipRef, role membership.Role) error {
	name, err := d.resolveKnown(ref)
	if err != nil {
		return err
	}
	m := d.enter(name)
	if role != none && !m.seated() && !m.wanted() {
		return rsm.Errorf(rsm.ErrInvalid, "%s has been removed; add it to bring it back", quote(m.name))
	}
	if role == voter {
		d.say(m, role, m.waitsAs(role))
	} else {
		d.say(m, role, nil)
	}
	return nil
}

// waitsAs returns the waits that stay when the name is asked to have a role.
func (m *member) waitsAs(role membership.Role) []string {
	if m.goal.role == role {
		return m.goal.waits
	}
	return nil
}

func (d *draft) replace(oldRef, newRef *wire.MembershipRef) error {
	oldName, err := d.resolveKnown(oldRef)
	if err != nil {
		return err
	}
	newName, err := d.resolve(newRef)
	if err != nil {
		return err
	}
	old, heir := d.enter(oldName), d.enter(newName)
	if first := d.unprovenHeir(old); first != nil && first != heir && old != heir {
		old = first
	}
	role := d.inheritance(old, heir)
	if old == heir {
		d.say(heir, role, heir.waitsAs(role))
		d.retire(heir)
		return nil
	}

	var arrival, together []string
	if !heir.arrived(role) {
		arrival = []string{heir.key}
		if role == voter {
			together = slices.Concat(heir.waitsAs(voter), old.waitsAs(voter))
		}
	}
	// If the old one is itself a newcomer, whoever waited for it now waits for
	// its heir.
	for _, m := range d.members {
		if m != heir && slices.Contains(m.goal.waits, old.key) {
			d.say(m, m.goal.role, without(slices.Concat(m.goal.waits, arrival), old.key))
		}
	}
	d.say(heir, role, without(together, old.key, heir.key))
	d.depart(old, none, arrival)
	return nil
}

// unprovenHeir returns the newcomer that has taken old's vote in a replacement
// that is still running, because it never showed that it works. To replace old
// again is then to replace that newcomer, or the cluster would gain a voter.
func (d *draft) unprovenHeir(old *member) *member {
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

// inheritance returns the role that heir gets by replacing old: the one that
// old has, is to have or last had, unless that would demote heir.
func (d *draft) inheritance(old, heir *member) membership.Role {
	var buried membership.Role
	if t := d.tombstoneOf(old.key); t != nil {
		buried = t.role
	}
	if heir.goal.role != voter {
		for _, role := range []membership.Role{old.goal.role, old.goal.before, buried, heir.goal.role} {
			if role != none {
				return role
			}
		}
	}
	return voter
}

// retire asks for another disk to hold m. If a succession is under way, its
// successor will do.
func (d *draft) retire(m *member) {
	if m.goal.retire == 0 && m.seated() {
		m.goal.retire, m.goal.retiredBy, m.goal.edited = m.seats[0].id, d.op.number, d.revision
		d.changed = true
	}
	d.op.wants[len(d.op.wants)-1].retire = m.goal.retire
}

// set gives the listed names their roles, and if whole, removes the rest.
func (d *draft) set(voters, learners []*wire.MembershipRef, whole bool) error {
	roles := map[string]membership.Role{}
	var arrivals []string
	for i, ref := range slices.Concat(voters, learners) {
		name, err := d.resolve(ref)
		if err != nil {
			return err
		}
		m, role := d.enter(name), voter
		if i >= len(voters) {
			role = learner
		}
		if roles[m.key] == voter && role == learner {
			return rsm.Errorf(rsm.ErrInvalid, "%s is listed as both a voter and a learner", quote(m.name))
		}
		if roles[m.key] = role; !m.arrived(role) {
			arrivals = append(arrivals, m.key)
		}
	}
	for _, m := range d.members {
		switch role, listed := roles[m.key]; {
		case !listed && (!whole || !m.seated() && !m.wanted()):
		case role == voter && !m.votes():
			d.say(m, voter, without(arrivals, m.key))
		case role == none, role == learner && m.votes():
			d.depart(m, role, arrivals)
		default:
			d.say(m, role, nil)
		}
	}
	return nil
}

// depart lowers m's role once the arrivals are there, or at once if it has no
// standing to lose.
func (d *draft) depart(m *member, role membership.Role, arrivals []string) {
	if m.standing() == none {
		arrivals = nil
	}
	d.say(m, role, without(arrivals, m.key))
}

// without returns a sorted copy of keys, without repeats or the given ones.
func without(keys []string, drop ...string) []string {
	return sortedSet(slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(drop, key) }))
}

// say records what the operation wants of m, and takes m's entry unless it
// says that already.
func (d *draft) say(m *member, role membership.Role, waits []string) {
	d.op.wants = append(d.op.wants, want{key: m.key, role: role})
	if m.goal.role == role && slices.Equal(m.goal.waits, waits) {
		return
	}
	d.displaced, d.changed = append(d.displaced, m.goal.owner), true
	d.take(m)
	m.goal.role, m.goal.waits, m.goal.edited = role, waits, d.revision
}

func (d *draft) take(m *member) {
	m.goal.before, m.goal.owner = m.standing(), d.op.number
	m.goal.by, m.goal.reason, m.goal.byPolicy = d.op.by, d.op.reason, d.op.byPolicy
}

// adopt takes the unfinished entries that the operation agrees with and whose
// owner has ended, so that cancelling it withdraws them.
func (d *draft) adopt() {
	for _, w := range d.op.wants {
		if m := d.member(w.key); m.standing() != w.role && d.runningNumber(m.goal.owner) == nil {
			d.take(m)
		}
	}
}

// supersede ends the operations that were displaced, or that the goal now
// denies. Undoing a replacement can deny another, so it goes on until none is.
func (e *edit) supersede(by *operation, displaced []uint64) {
	for {
		i := slices.IndexFunc(e.running, func(op *operation) bool {
			return op != by && (slices.Contains(displaced, op.number) || slices.ContainsFunc(op.wants, e.denies))
		})
		if i < 0 {
			return
		}
		op := e.running[i]
		for _, m := range e.members {
			if op.kind == wire.MembershipRequest_REPLACE && m.goal.owner == op.number && (by.state != membership.Running || !by.concerns(m.key)) {
				e.undo(m, by.by, "the operation "+quote(op.key)+" was superseded by "+quote(by.key))
			}
		}
		e.end(op, membership.Superseded, by.key)
	}
}

// undo returns m's entry to the role that m had, with no waits. A vote that
// was given or taken since stands. It reports whether the role changed.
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
	var made, undone bool
	for _, m := range e.members {
		if m.goal.retiredBy == op.number {
			kept := e.reprieve(m, by, reason)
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
	if err := e.checkGoal(); err != nil {
		return err
	}
	e.settle()
	return nil
}

// reprieve keeps the seat that was to be retired and abandons its successors,
// unless one of them has taken over. It reports whether it could.
func (e *edit) reprieve(m *member, by, reason string) bool {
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
