package leasesvc

import (
	"bytes"
	"fmt"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// maxRefBytes is the length of the longest reference, which is that of the
// longest key.
const maxRefBytes = 4 << 10

func (s *Service) OnEnd(service rsm.ServiceID, hook func(tx *rsm.Tx, id lease.ID, ref []byte) error) {
	s.onEnd[service] = hook
}

func (s *Service) Attach(tx *rsm.Tx, id lease.ID, ref []byte) error {
	owner, tx := tx.Service(), tx.As(rsm.Leases)
	if s.onEnd[owner] == nil {
		return fmt.Errorf("attach to lease %v: %v has set no hook for the end of a lease", id, owner)
	}
	if len(ref) > maxRefBytes {
		return rsm.Rejectf(rsm.ErrLimit,
			"attach to lease %v: the reference has %d bytes, and the limit is 4 KiB", id, len(ref))
	}
	r, status, err := s.read(tx, id)
	if err != nil {
		return err
	}
	if err := leaseproto.StatusError(status); err != nil {
		return rsm.Reject(fmt.Errorf("attach to lease %v: %w", id, err))
	}
	key := attachmentKey(id, owner, ref)
	by, err := attacher(tx)
	if err != nil {
		return err
	}
	if stored, found := attachment(tx, r, key); found {
		if !bytes.Equal(stored, by) {
			tx.Set(key, by)
			tally(tx, id, stored, -1)
			tally(tx, id, by, 1)
		}
		return nil
	}
	if r.attachments >= lease.MaxAttachments {
		return rsm.Reject(rsm.Mark(rsm.Errorf(lease.ErrTooManyAttachments,
			"attach to lease %v: it has %d attachments, which is the limit: use another lease", id, r.attachments), rsm.ErrLimit))
	}
	tx.Set(key, by)
	tally(tx, id, by, 1)
	r.attachments++
	return s.write(tx, id, r)
}

func (s *Service) Detach(tx *rsm.Tx, id lease.ID, ref []byte) error {
	owner, tx := tx.Service(), tx.As(rsm.Leases)
	r, _, err := s.read(tx, id)
	if err != nil {
		return err
	}
	key := attachmentKey(id, owner, ref)
	by, found := attachment(tx, r, key)
	if !found {
		return nil
	}
	tx.Delete(key)
	tally(tx, id, by, -1)
	r.attachments--
	return s.write(tx, id, r)
}

func attachment(tx *rsm.Tx, r record, key []byte) (value []byte, found bool) {
	if r.attachments == 0 {
		return nil, false
	}
	return tx.Get(key)
}

// end removes a lease and hands its references back.
func (s *Service) end(tx *rsm.Tx, id lease.ID, r record) error {
	if err := s.write(tx, id, record{}); err != nil || r.attachments == 0 {
		return err
	}
	left := r.attachments
	for key, by := range tx.Prefix(idKey(attachmentSpace, id)) {
		if len(key) <= idKeyBytes {
			return fmt.Errorf("the stored key of an attachment of lease %v is damaged: %x", id, key)
		}
		tx.Delete(key)
		tally(tx, id, by, -1)
		if err := s.handBack(tx, id, rsm.ServiceID(key[idKeyBytes]), bytes.Clone(key[idKeyBytes+1:])); err != nil {
			return err
		}
		// Looking for one more could mean stepping over the deleted
		// attachments of a great many other leases.
		if left--; left == 0 {
			return nil
		}
	}
	return fmt.Errorf("the state is damaged: %d of the %d attachments of lease %v are missing", left, r.attachments, id)
}

func (s *Service) handBack(tx *rsm.Tx, id lease.ID, owner rsm.ServiceID, ref []byte) error {
	hook := s.onEnd[owner]
	if hook == nil {
		return fmt.Errorf("end lease %v: it holds a reference of %v, which this node does not run", id, owner)
	}
	err := hook(tx.As(owner), id, ref)
	if rsm.IsRejection(err) {
		// Only the words are kept, since a wrapped rejection would still be one.
		return fmt.Errorf("end lease %v: %v may not refuse to take %.64q back, but said: %s", id, owner, ref, err.Error())
	}
	if err != nil {
		return fmt.Errorf("end lease %v: hand %.64q back to %v: %w", id, ref, owner, err)
	}
	return nil
}
