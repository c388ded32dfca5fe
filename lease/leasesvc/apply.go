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
	return rsm.Encode(result), nil
}

// grant creates leases with consecutive IDs, and returns the first.
func (s *Service) grant(tx *rsm.Tx, ttlMillis []uint64) (uint64, error) {
	if err := s.checkRoom(len(ttlMillis)); err != nil {
		return 0, err
	}
	s.beginBlocks(tx)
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
	useJournal := s.overlay.counters.prefersJournal(c.GetIds())
	spent, journaled := 0, s.journaled[:0]
	for _, id := range c.GetIds() {
		r, status := s.renewed(tx, lease.ID(id))
		switch {
		case status == statusOK && useJournal && s.overlay.counters.inBlock(lease.ID(id)):
			s.beginChange(tx)
			s.overlay.put(lease.ID(id), r)
			journaled = append(journaled, id)
		case status == statusOK:
			s.write(tx, lease.ID(id), r)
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
	if s.journaled = journaled; len(journaled) > 0 {
		s.appendToJournal(tx, journaled)
	}
}

// renewed returns a lease as a renewal leaves it. If the status is OK, the caller must store it.
func (s *Service) renewed(tx *rsm.Tx, id lease.ID) (record, wire.LeaseStatus) {
	r, status := s.readOrExtend(tx, id)
	if status == statusOK {
		r.deadline = deadlineAfter(tx.Now(), r.ttl)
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
			s.overlay.counters.revoked++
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
			s.overlay.counters.reaped++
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

// write changes a lease in the overlay. The state has the change by the end of the command.
func (s *Service) write(tx *rsm.Tx, id lease.ID, r record) {
	s.beginChange(tx)
	toggled := s.overlay.put(id, r)
	if !s.overlay.counters.inBlock(id) {
		s.codec.writeRecord(tx, id, r)
	} else if changed := s.overlay.mark(blockOf(id)); toggled {
		changed.toggled ^= 1 << (id % blockSize)
	}
}

// beginChange comes before each change to the overlay, in this service's command or another's.
func (s *Service) beginChange(tx *rsm.Tx) {
	if !s.overlay.running {
		s.overlay.beginCommand()
		s.tx = tx
		tx.OnUndo(s.undoCommand)
		tx.AtEnd(s.endCommand)
	}
}

// storeCommand stores the blocks and the counters that a command has changed, once it has succeeded.
func (s *Service) storeCommand() {
	s.writeBlocks(s.tx)
	s.dropJournal(s.tx)
	if s.overlay.counters != s.overlay.before {
		s.writeCounters(s.tx)
	}
	s.overlay.endCommand()
}

func (s *Service) writeCounters(tx *rsm.Tx) { s.codec.writeCounters(tx, s.overlay.counters) }
