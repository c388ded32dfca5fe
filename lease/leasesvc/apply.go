package leasesvc

import (
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// attachmentBudget limits the work of one command that ends leases: once it has released this many
// attachments, it ends no more leases. A lease always ends with all its attachments, so the last
// lease may take the command over the budget. Replicas must agree on the number, so changing it
// requires a new kind of command.
const attachmentBudget = 96

// Apply runs a committed command.
func (s *Service) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	c, result := &s.command, &s.result
	if err := decodeCommand(command, c); err != nil {
		return nil, err
	}
	if err := validate(c); err != nil {
		return nil, rsm.Reject(err)
	}
	result.FirstId, result.Statuses, result.TtlMillis = 0, result.GetStatuses()[:0], result.GetTtlMillis()[:0]

	before := s.overlay.counters
	var err error
	if c.GetEtcd() {
		for i, etcdID := range c.GetIds() {
			c.Ids[i] = uint64(s.Resolve(tx, int64(etcdID)))
		}
	}
	switch c.GetKind() {
	case kindGrant:
		if len(c.GetAliases()) > 0 {
			result.Statuses, err = s.grantAliased(tx, c.GetAliases(), c.GetTtlMillis(), result.GetStatuses())
		} else {
			result.FirstId, err = s.grant(tx, c.GetTtlMillis())
		}
	case kindRenew:
		s.renewAll(tx, c, result)
	case kindRevoke:
		result.Statuses = s.revoke(tx, c.GetIds(), result.GetStatuses())
	case kindReap:
		s.reap(tx, c.GetIds())
	default: // A tick changes no lease. It exists only to advance the cluster clock.
	}
	if err != nil {
		return nil, err
	}
	if s.overlay.counters != before {
		s.writeCounters(tx)
	}
	return rsm.Encode(result), nil
}

// grant creates leases with consecutive IDs, and returns the first.
func (s *Service) grant(tx *rsm.Tx, ttlMillis []uint64) (uint64, error) {
	if err := s.checkRoom(len(ttlMillis)); err != nil {
		return 0, err
	}
	first := s.nextIDs(tx, len(ttlMillis))
	for i, millis := range ttlMillis {
		s.create(tx, first+lease.ID(i), record{ttl: leaseproto.FromMillis(millis)})
	}
	return uint64(first), nil
}

// checkRoom returns a rejection unless the cluster may have n more leases.
func (s *Service) checkRoom(n int) error {
	if count := s.overlay.counters.count; count+n > lease.MaxLeases {
		return rsm.Rejectf(rsm.ErrLimit,
			"the cluster holds %d leases, and the limit is %d: revoke some, or let them expire", count, lease.MaxLeases)
	}
	return nil
}

// create stores a new lease, once it has given r a deadline and an owner.
func (s *Service) create(tx *rsm.Tx, id lease.ID, r record) {
	r.deadline = deadlineAfter(tx.Now(), r.ttl)
	setOwner(tx, id, &r)
	s.write(tx, id, r)
}

// renewAll renews a command's leases, and appends a status and a TTL for each to result.
//
// When etcd refuses a renewal, the lease's keys are gone and its ID is free. So a renewal through etcd's API
// ends a lease that it finds overdue.
func (s *Service) renewAll(tx *rsm.Tx, c *wire.LeaseCommand, result *wire.LeaseResult) {
	spent := 0
	for _, id := range c.GetIds() {
		r, status := s.renew(tx, lease.ID(id))
		switch {
		case status != statusOverdue || !c.GetEtcd():
		case spent >= attachmentBudget:
			status = wire.LeaseStatus_LEASE_STATUS_DEFERRED
		default:
			s.reap(tx, []uint64{id})
			status, spent = wire.LeaseStatus_LEASE_STATUS_ENDED, spent+r.attachments
		}
		result.Statuses = append(result.Statuses, status)
		result.TtlMillis = append(result.TtlMillis, leaseproto.ToMillis(r.ttl))
	}
}

func (s *Service) renew(tx *rsm.Tx, id lease.ID) (record, wire.LeaseStatus) {
	r, status := s.readOrExtend(tx, id)
	if status == statusOK {
		r.deadline = deadlineAfter(tx.Now(), r.ttl)
		s.write(tx, id, r)
	}
	return r, status
}

// revoke ends leases, and appends a status for each to statuses.
func (s *Service) revoke(tx *rsm.Tx, ids []uint64, statuses []wire.LeaseStatus) []wire.LeaseStatus {
	spent := 0
	for _, id := range ids {
		r, status := s.read(tx, lease.ID(id))
		switch {
		case !r.exists():
		case spent >= attachmentBudget:
			status = wire.LeaseStatus_LEASE_STATUS_DEFERRED
		default:
			s.end(tx, lease.ID(id), r)
			s.overlay.counters.revoked++ // Undoing the end restores this too.
			status, spent = statusOK, spent+r.attachments
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// reap ends the listed leases that are overdue at this point of the log, and skips the others. It
// stops early once it has released attachmentBudget references.
func (s *Service) reap(tx *rsm.Tx, ids []uint64) {
	spent := 0
	for _, id := range ids {
		if r, status := s.readOrExtend(tx, lease.ID(id)); status == statusOverdue {
			s.end(tx, lease.ID(id), r)
			s.overlay.counters.reaped++ // Undoing the end restores this too.
			if spent += r.attachments; spent >= attachmentBudget {
				return
			}
		}
	}
}

// read returns a lease as the running command sees it.
func (s *Service) read(tx *rsm.Tx, id lease.ID) (record, wire.LeaseStatus) {
	r, changed := s.overlay.get(id)
	if !changed {
		r = s.index.get(&tx.View, id)
	}
	switch {
	case !r.exists():
		return r, s.overlay.counters.absence(id)
	case r.deadline <= tx.Now():
		return r, statusOverdue
	}
	return r, statusOK
}

// write changes a lease in both the state and the overlay.
func (s *Service) write(tx *rsm.Tx, id lease.ID, r record) {
	s.overlay.put(id, r)
	tx.OnUndo(s.undo)
	s.codec.writeRecord(tx, id, r)
}

func (s *Service) writeCounters(tx *rsm.Tx) { s.codec.writeCounters(tx, s.overlay.counters) }
