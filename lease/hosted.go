package lease

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func (s *service) Grant(tx *rsm.Tx, ttl time.Duration) (ID, error) {
	if !ttlInRange(ttl) {
		return 0, rsm.Reject(ttlError(ttl.String()))
	}
	tx = tx.As(rsm.Leases)
	var result wire.LeaseResult
	if err := s.grant(tx, []uint64{toMillis(ttl)}, &result); err != nil {
		return 0, err
	}
	return ID(result.GetFirstId()), s.codec.writeCounters(tx, s.overlay.counters)
}

func (s *service) Renew(tx *rsm.Tx, id ID) (time.Duration, error) {
	var result wire.LeaseResult
	err := s.renew(tx.As(rsm.Leases), []uint64{uint64(id)}, &result)
	if err != nil || result.GetStatuses()[0] != wire.LeaseStatus_LEASE_STATUS_OK {
		return 0, err
	}
	return fromMillis(result.GetTtlMillis()[0]), nil
}

func (s *service) Revoke(tx *rsm.Tx, id ID) error {
	tx = tx.As(rsm.Leases)
	if err := s.revoke(tx, []uint64{uint64(id)}, &wire.LeaseResult{}); err != nil {
		return err
	}
	return s.codec.writeCounters(tx, s.overlay.counters)
}

func (s *service) Deadline(tx *rsm.Tx, id ID) (rsm.Time, error) {
	r, _, err := s.read(tx.As(rsm.Leases), id)
	return r.deadline, err
}
