package leasesvc

import (
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// Other services call these methods from their own Apply.

// Grant creates a lease within another service's command, so that the lease and its attachments are
// committed together. If the TTL is out of range or the cluster has too many leases, the error is a
// rejection.
func (s *Service) Grant(tx *rsm.Tx, ttl time.Duration) (lease.ID, error) {
	if err := leaseproto.CheckTTL(ttl); err != nil {
		return 0, rsm.Reject(err)
	}
	id, err := s.grant(tx.As(rsm.Leases), []uint64{leaseproto.ToMillis(ttl)})
	return lease.ID(id), err
}

// Renew restarts a lease's TTL within another service's command. It returns that TTL,
// or zero if the lease is not live.
func (s *Service) Renew(tx *rsm.Tx, id lease.ID) (time.Duration, error) {
	tx = tx.As(rsm.Leases)
	if r, status := s.renewed(tx, id); status == statusOK {
		s.write(tx, id, r)
		return r.ttl, nil
	}
	return 0, tx.Err()
}

// Revoke ends a lease within another service's command, unless it has ended.
func (s *Service) Revoke(tx *rsm.Tx, id lease.ID) error {
	tx = tx.As(rsm.Leases)
	s.revoke(tx, []uint64{uint64(id)}, nil)
	s.writeCounters(tx)
	return tx.Err()
}

// FirstReference returns the least reference that tx's service has attached to a lease, or "" if there is none.
func (*Service) FirstReference(tx *rsm.Tx, id lease.ID) string {
	prefix := attachmentKey(id, tx.Service(), nil)
	for key := range tx.As(rsm.Leases).Prefix(prefix) {
		return string(key[len(prefix):])
	}
	return ""
}

// Deadline returns the cluster time from which a lease is overdue, or zero if it has ended.
func (s *Service) Deadline(tx *rsm.Tx, id lease.ID) (rsm.Time, error) {
	r, _ := s.read(tx.As(rsm.Leases), id)
	return r.deadline, tx.Err()
}
