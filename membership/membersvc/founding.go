package membersvc

import (
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// Found writes a cluster's first state, in which the founders are the voters, in seats 1 to n.
func (s *Service) Found(tx *rsm.Tx, f *wire.Founding) error {
	empty := &state{}
	e := empty.edit(max(tx.Stamp().Index, 1))
	for _, c := range proto.CloneOf(f).GetFounders() {
		if err := checkIDs(c); err != nil {
			return err
		}
		id, disk := protocol.UUID(c.GetId()), protocol.UUID(c.GetDisk())
		for other, st := range e.seats() {
			if other.key == c.GetNameKey() || other.id == id || st.disk == disk {
				return rsm.Errorf(membership.ErrNameTaken, "the founders %s and %s have the same name, UUID or disk", quote(other.name), quote(c.GetName()))
			}
		}
		e.addFounder(c, id)
	}
	e.version++
	if err := e.checkGoal(); err != nil {
		return err
	}
	return s.commit(tx, empty, e)
}

// StartOver begins an epoch in which the claimant is the only server, in a new seat. It drops
// every other seat, cancels every running operation, and switches the policy off.
func (s *Service) StartOver(tx *rsm.Tx, c *wire.Claim, unixTime int64) error {
	if err := CheckClaim(c); err != nil {
		return err
	}
	e := s.working.edit(tx.Stamp().Index)
	// Skip ahead, so that no watcher mistakes a revision of the old epoch for one of the new.
	e.revision = max(e.revision, tx.Stamp().Position)
	for _, op := range slices.Clone(e.running) {
		e.end(op, membership.Cancelled, "")
	}
	// The tombstones let each name keep its UUID when it is added again.
	for _, m := range e.members {
		m.goal = goalEntry{before: m.establishedRole(), origin: origin{reason: "a restore or a forced recovery began a new epoch"}}
		for m.seated() {
			e.removeSeat(m, m.seats[0].id, unixTime)
		}
	}
	e.members, e.policy = nil, protocol.Policy{}
	m := e.addFounder(c, e.chooseID(c))
	e.version++

	// The server gets its name and UUID even if an observer had them.
	o := s.observersIn(tx)
	for _, ref := range []*wire.MembershipRef{m.ref(), {Id: m.id[:]}} {
		if clash := o.find(ref); clash.exists() {
			if err := o.drop(clash); err != nil {
				return err
			}
		}
	}
	return s.commit(tx, s.working, e)
}

// addFounder adds a member that is a proven voter from the start.
func (e *edit) addFounder(c *wire.Claim, id uuid.UUID) *member {
	e.lastSeat++
	m := e.enter(c.GetNameKey(), c.GetName())
	m.id, m.goal = id, goalEntry{role: voter, before: voter}
	m.seats = []seat{{id: e.lastSeat, disk: protocol.UUID(c.GetDisk()), details: detailsOf(c), role: voter, since: e.index, proven: true}}
	return m
}
