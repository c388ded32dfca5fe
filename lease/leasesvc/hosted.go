package leasesvc

import (
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

func (s *Service) Grant(tx *rsm.Tx, ttl time.Duration) (lease.ID, error) {
	if err := leaseproto.CheckTTL(ttl); err != nil {
		return 0, rsm.Reject(err)
	}
	tx = tx.As(rsm.Leases)
	var result wire.LeaseResult
	if err := s.grant(tx, []uint64{leaseproto.ToMillis(ttl)}, &result); err != nil {
		return 0, err
	}
	return lease.ID(result.GetFirstId()), s.codec.writeCounters(tx, s.overlay.counters)
}

func (s *Service) Renew(tx *rsm.Tx, id lease.ID) (time.Duration, error) {
	var result wire.LeaseResult
	err := s.renew(tx.As(rsm.Leases), []uint64{uint64(id)}, &result)
	if err != nil || result.GetStatuses()[0] != wire.LeaseStatus_LEASE_STATUS_OK {
		return 0, err
	}
	return leaseproto.FromMillis(result.GetTtlMillis()[0]), nil
}

func (s *Service) Revoke(tx *rsm.Tx, id lease.ID) error {
	tx = tx.As(rsm.Leases)
	if err := s.revoke(tx, []uint64{uint64(id)}, &wire.LeaseResult{}); err != nil {
		return err
	}
	return s.codec.writeCounters(tx, s.overlay.counters)
}

func (s *Service) Deadline(tx *rsm.Tx, id lease.ID) (rsm.Time, error) {
	r, _, err := s.read(tx.As(rsm.Leases), id)
	return r.deadline, err
}
