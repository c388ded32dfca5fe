package membersvc

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

func (s *Service) StartOver(tx *rsm.Tx, c *wire.Claim, unixTime int64) error {
	if err := CheckClaim(c); err != nil {
		return err
	}
	old := s.working
	e := old.edit(tx.Stamp().Index)
	// No watcher must take a revision of the old epoch for one of the new.
	e.revision = max(e.revision, tx.Stamp().Position)
	e.startOver(c, unixTime)
	// The one server left must have its name, even if an observer had it.
	o := s.observersIn(tx)
	for _, ref := range []*wire.MembershipRef{e.members[0].ref(), {Id: e.members[0].id[:]}} {
		if namesake := o.find(ref); namesake.exists() {
			if err := o.drop(namesake); err != nil {
				return err
			}
		}
	}
	return cmp.Or(o.err, s.commit(tx, old, e))
}

func (e *edit) startOver(c *wire.Claim, unixTime int64) {
	for _, op := range slices.Clone(e.running) {
		e.end(op, membership.Cancelled, "")
	}
	// The tombstones let each name keep its UUID when it is added again.
	for _, m := range e.members {
		m.goal = entry{before: m.standing(), reason: "a restore or a forced recovery began a new epoch"}
		for m.seated() {
			e.bury(m, m.seats[0].id, unixTime)
		}
	}
	e.members, e.policy = nil, protocol.Policy{}

	id := e.identify(c)
	e.lastSeat++
	m := e.enter(memberName{c.GetName(), c.GetNameKey()})
	m.id, m.goal = id, entry{role: voter, before: voter}
	m.seats = []seat{{id: e.lastSeat, disk: protocol.UUID(c.GetDisk()), details: detailsOf(c), role: voter, since: e.index, proven: true}}
	e.version++
}
