package membersvc

import (
	"cmp"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// GraceProtocol is the first protocol version in which observers' leases are extended after a server
// shuts down or is removed.
const GraceProtocol = 2

const (
	// gracePeriod is more than one observer takes to find a server, at the client's longest timeouts.
	gracePeriod = 30 * time.Second
	// maxExtension bounds how long a lease is kept alive past its holder's deadline.
	maxExtension = time.Hour
)

// grace decides for how long observers' leases are extended after a departure: a server's graceful
// shutdown, or its removal.
//
// The cluster cannot tell an observer that is waiting to reconnect from one that has died, nor know
// how long thousands will take. So it extends the leases for as long as late observers keep coming
// back. It extends those of all observers, since the reconnections delay the renewals on the other
// servers too. The holders are not told, so each still counts from its own last renewal.
//
// DepartedAt is the time of the last departure, and returnedAt that of the last late renewal.
type grace struct{ departedAt, returnedAt rsm.Time }

// end returns the time until which a lease with the given TTL is extended.
func (g grace) end(ttl time.Duration) rsm.Time {
	if g.departedAt == 0 {
		return 0
	}
	return max(g.departedAt, g.returnedAt).Add(ttl + gracePeriod)
}

// endFor is like [grace.end], for an observer whose lease was extended for the departure at its
// ExtendedFor. Later departures do not count, so that a series of restarts cannot keep a dead observer up.
func (g grace) endFor(o observer, ttl time.Duration) rsm.Time {
	g.departedAt = rsm.Time(o.GetExtendedFor())
	return min(g.end(ttl), rsm.Time(o.GetHolderDeadline()).Add(maxExtension))
}

// afterRenewal returns the grace after an observer has renewed its lease. A late renewal prolongs it,
// unless the one before came long after the departure. So an observer that is always late cannot
// prolong it for ever.
func (g grace) afterRenewal(was observer, ttl time.Duration, now rsm.Time) grace {
	if previous := rsm.Time(was.GetHolderDeadline()).Add(-ttl); was.GetExtendedFor() != 0 && previous < g.departedAt.Add(gracePeriod) {
		g.returnedAt = now
	}
	return g
}

func loadGrace(view *rsm.View) grace {
	var record wire.ObserverGrace
	readRecord(view, observerGraceKey, &record)
	return grace{rsm.Time(record.GetDepartedAt()), rsm.Time(record.GetReturnedAt())}
}

func (o *observerTx) setGrace(g grace) {
	s := o.service
	if previous := s.grace; g != previous {
		s.grace = g
		o.tx.OnUndo(func() { s.grace = previous })
		writeRecord(o.tx, observerGraceKey, &wire.ObserverGrace{DepartedAt: int64(g.departedAt), ReturnedAt: int64(g.returnedAt)})
	}
}

// DepartureCommand returns the command with which a server says that it is about to shut down. It
// needs [GraceProtocol].
func DepartureCommand() rsm.Command {
	body := rsm.Encode(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Departure{Departure: &wire.ServerDeparture{}}})
	return rsm.Command{Service: rsm.Membership, Body: body, Repeatable: true}
}

func (o *observerTx) serverDeparted() {
	if o.tx.Versions().GetProtocol() >= GraceProtocol && o.header().GetCount() > 0 {
		o.setGrace(grace{departedAt: max(o.tx.Now(), 1), returnedAt: o.service.grace.returnedAt})
	}
}

// leaseOverdue is the lease service's hook. It returns the time until which an overdue lease is
// extended, or zero. Only an observer's is, during the grace period, and not once it has been closed.
func (s *Service) leaseOverdue(tx *rsm.Tx, id lease.ID, deadline rsm.Time, ttl time.Duration) rsm.Time {
	if s.grace.end(ttl) <= tx.Now() {
		return 0
	}
	o := s.observersIn(tx)
	was := o.holderOf(id)
	if !was.exists() || was.GetReleased() {
		return 0
	}
	if was.GetExtendedFor() != 0 {
		return s.grace.endFor(was, ttl)
	}
	is := was.copied()
	is.HolderDeadline, is.ExtendedFor = cmp.Or(was.GetHolderDeadline(), int64(deadline)), int64(s.grace.departedAt)
	o.replace(was, is)
	return s.grace.endFor(is, ttl)
}

// holderOf returns the observer whose name is attached to a lease, if there is one.
func (o *observerTx) holderOf(id lease.ID) observer {
	return o.current(o.service.leases.FirstReference(o.tx, id))
}
