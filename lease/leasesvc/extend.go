package leasesvc

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// OverdueHook returns the cluster time until which an overdue lease is to be kept alive. It gets
// the membership service's handle on the transaction, and the lease's deadline and TTL.
type OverdueHook func(tx *rsm.Tx, id lease.ID, deadline rsm.Time, ttl time.Duration) (until rsm.Time)

// OnOverdue sets the hook with which the membership service extends observers' leases. It must be
// called before the replica starts.
//
// The hook is called when a command is about to reap an overdue lease that has an attachment, or to
// refuse to renew it or attach to it. So the outcome does not depend on which command comes first.
func (s *Service) OnOverdue(hook OverdueHook) { s.onOverdue = hook }

// readOrExtend is like read, but first extends an overdue lease if the hook asks for that. It does
// so by at most the TTL, so that a renewal never brings a deadline forward.
func (s *Service) readOrExtend(tx *rsm.Tx, id lease.ID) (record, wire.LeaseStatus) {
	r, status := s.read(tx, id)
	if status != statusOverdue || r.attachments == 0 || s.onOverdue == nil {
		return r, status
	}
	until := s.onOverdue(tx.As(rsm.Membership), id, r.deadline, r.ttl)
	if until <= tx.Now() {
		return r, status
	}
	r.deadline = min(until, deadlineAfter(tx.Now(), r.ttl))
	s.write(tx, id, r)
	return r, statusOK
}
