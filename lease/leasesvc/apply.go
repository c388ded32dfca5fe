package leasesvc

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// attachmentBudget is how many references a command may hand back before it
// stops ending leases. A lease ends whole, so the last one may overdraw it.
// Replicas must agree on the number: to change it takes a new kind of command.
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
	switch c.GetKind() {
	case kindGrant:
		err = s.grant(tx, c.GetTtlMillis(), result)
	case kindRenew:
		err = s.renew(tx, c.GetIds(), result)
	case kindRevoke:
		err = s.revoke(tx, c.GetIds(), result)
	case kindReap:
		err = s.reap(tx, c.GetIds())
	default: // A tick has done its work by being stamped.
	}
	if err == nil && s.overlay.counters != before {
		err = s.codec.writeCounters(tx, s.overlay.counters)
	}
	if err != nil {
		return nil, err
	}
	return proto.Marshal(result)
}

func (s *Service) grant(tx *rsm.Tx, ttlMillis []uint64, result *wire.LeaseResult) error {
	n := s.overlay.counters
	if n.count+len(ttlMillis) > lease.MaxLeases {
		return rsm.Rejectf(rsm.ErrLimit,
			"the cluster holds %d leases, and the limit is %d: revoke some, or let them expire", n.count, lease.MaxLeases)
	}
	first := n.lastID + 1
	for i, millis := range ttlMillis {
		ttl := leaseproto.FromMillis(millis)
		if err := s.write(tx, first+lease.ID(i), record{deadline: tx.Now().Add(ttl), ttl: ttl}); err != nil {
			return err
		}
	}
	result.FirstId = uint64(first)
	return nil
}

func (s *Service) renew(tx *rsm.Tx, ids []uint64, result *wire.LeaseResult) error {
	for _, id := range ids {
		r, status, err := s.read(tx, lease.ID(id))
		if err == nil && status == wire.LeaseStatus_LEASE_STATUS_OK {
			r.deadline = tx.Now().Add(r.ttl)
			err = s.write(tx, lease.ID(id), r)
		}
		if err != nil {
			return err
		}
		result.Statuses = append(result.Statuses, status)
		result.TtlMillis = append(result.TtlMillis, leaseproto.ToMillis(r.ttl))
	}
	return nil
}

func (s *Service) revoke(tx *rsm.Tx, ids []uint64, result *wire.LeaseResult) error {
	spent := 0
	for _, id := range ids {
		r, status, err := s.read(tx, lease.ID(id))
		switch {
		case err != nil:
			return err
		case !r.exists():
		case spent >= attachmentBudget:
			status = wire.LeaseStatus_LEASE_STATUS_DEFERRED
		default:
			if err := s.end(tx, lease.ID(id), r); err != nil {
				return err
			}
			s.overlay.counters.revoked++ // Undoing the end restores this too.
			status, spent = wire.LeaseStatus_LEASE_STATUS_OK, spent+r.attachments
		}
		result.Statuses = append(result.Statuses, status)
	}
	return nil
}

// reap takes the leader's list only as a hint. The deadline that counts is the
// one in force at this point of the log, so a renewal that got in first wins.
func (s *Service) reap(tx *rsm.Tx, ids []uint64) error {
	spent := 0
	for _, id := range ids {
		r, status, err := s.read(tx, lease.ID(id))
		if err == nil && status == wire.LeaseStatus_LEASE_STATUS_OVERDUE {
			err = s.end(tx, lease.ID(id), r)
			s.overlay.counters.reaped++ // Undoing the end restores this too.
			spent += r.attachments
		}
		if err != nil || spent >= attachmentBudget {
			return err
		}
	}
	return nil
}

// read returns a lease as the running command sees it.
func (s *Service) read(tx *rsm.Tx, id lease.ID) (r record, status wire.LeaseStatus, err error) {
	r, changed := s.overlay.get(id)
	if !changed {
		if r, err = s.index.get(&tx.View, id); err != nil {
			return record{}, 0, err
		}
	}
	switch {
	case !r.exists():
		return r, s.overlay.counters.absence(id), nil
	case r.deadline <= tx.Now():
		return r, wire.LeaseStatus_LEASE_STATUS_OVERDUE, nil
	}
	return r, wire.LeaseStatus_LEASE_STATUS_OK, nil
}

// write changes a lease, in the state and in the overlay alike.
func (s *Service) write(tx *rsm.Tx, id lease.ID, r record) error {
	s.overlay.put(id, r)
	tx.OnUndo(s.undo)
	return s.codec.writeRecord(tx, id, r)
}
