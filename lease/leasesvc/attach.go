package leasesvc

import (
	"bytes"
	"fmt"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// maxRefBytes is the length of the longest reference, which is that of the longest key.
const maxRefBytes = 4 << 10

// maxSingleDeletes is how many bytes of an ending lease's attachments are deleted one by one. The
// rest are deleted by their prefix. Replicas compare their writes, so they must agree on it.
const maxSingleDeletes = 256 << 10

// OnEnd sets a service's hook for the end of a lease. The hook is called for each reference that
// the service attached to the lease, in order, in the transaction that ends the lease. OnEnd must
// be called before the replica starts.
//
// The hook gets its own service's handle on the transaction, in which the lease has
// already ended. It must copy ref to keep it. It cannot refuse: any error stops the node.
func (s *Service) OnEnd(service rsm.ServiceID, hook func(tx *rsm.Tx, id lease.ID, ref []byte) error) {
	s.onEnd[service] = hook
}

// Attach attaches a reference of tx's service to a live lease. Attaching it again only
// updates the record of who attached it. The error is a rejection, and nothing has changed,
// if the lease is not live or is full, or if ref is longer than 4 KiB.
func (s *Service) Attach(tx *rsm.Tx, id lease.ID, ref []byte) error {
	return s.attach(tx, id, ref, false)
}

// AttachForEtcd is like Attach, but accepts an overdue lease, as etcd does.
func (s *Service) AttachForEtcd(tx *rsm.Tx, id lease.ID, ref []byte) error {
	return s.attach(tx, id, ref, true)
}

func (s *Service) attach(tx *rsm.Tx, id lease.ID, ref []byte, evenIfOverdue bool) error {
	service, tx := tx.Service(), tx.As(rsm.Leases)
	if s.onEnd[service] == nil {
		return fmt.Errorf("attach to lease %v: %v has set no hook for the end of a lease", id, service)
	}
	if len(ref) > maxRefBytes {
		return rsm.Rejectf(rsm.ErrLimit,
			"attach to lease %v: the reference has %d bytes, and the limit is 4 KiB", id, len(ref))
	}
	r, status := s.readOrExtend(tx, id)
	if err := leaseproto.StatusError(status); err != nil && (!evenIfOverdue || !r.exists()) {
		return rsm.Reject(fmt.Errorf("attach to lease %v: %w", id, err))
	}
	key, before := attachmentKey(id, service, ref), r
	stored, found := readAttachment(tx, r, key)
	if !found {
		if r.attachments >= lease.MaxAttachments {
			return rsm.Reject(rsm.Mark(rsm.Errorf(lease.ErrTooManyAttachments,
				"attach to lease %v: it has %d attachments, which is the limit: use another lease", id, r.attachments), rsm.ErrLimit))
		}
		r.attachments++
	}
	var by []byte
	if guard := tx.Stamp().Guard; guard != nil {
		by = rsm.Encode(&wire.LeaseAttachment{Caller: guard.GetCaller(), ByObserver: guard.GetObserver() != nil})
	}
	if !found || !bytes.Equal(stored, by) {
		tx.Set(key, by)
	}
	if service == rsm.Membership { // An observer has joined. Its caller, which may have changed, now owns the lease.
		setOwner(tx, id, &r)
	}
	if r != before {
		s.write(tx, id, r)
	}
	return nil
}

// Detach removes a reference of tx's service from a lease, without calling the service's
// hook. If the reference is not there, or the lease has ended, Detach does nothing.
func (s *Service) Detach(tx *rsm.Tx, id lease.ID, ref []byte) error {
	key, tx := attachmentKey(id, tx.Service(), ref), tx.As(rsm.Leases)
	r, _ := s.read(tx, id)
	if _, found := readAttachment(tx, r, key); found {
		tx.Delete(key)
		r.attachments--
		s.write(tx, id, r)
	}
	return tx.Err()
}

func readAttachment(tx *rsm.Tx, r record, key []byte) (value []byte, found bool) {
	if r.attachments == 0 {
		return nil, false
	}
	return tx.Get(key)
}

// end removes a lease, and passes each of its references to the hook of its service.
func (s *Service) end(tx *rsm.Tx, id lease.ID, r record) {
	if s.write(tx, id, record{}); tx.Err() != nil {
		return // No hook runs in a transaction that has failed.
	}
	if r.owned {
		tx.Delete(idKey(ownerSpace, id))
	}
	if r.aliased {
		s.dropAlias(tx, id)
	}
	size := 0
	scanAttachments(&tx.View, id, r, func(key, _ []byte) bool {
		if size += len(key); size <= maxSingleDeletes {
			tx.Delete(key)
		}
		service, ref := rsm.ServiceID(key[idKeyBytes]), key[idKeyBytes+1:]
		if hook := s.onEnd[service]; hook == nil {
			tx.Fail(fmt.Errorf("end lease %v: it holds a reference of %v, which this node does not run", id, service))
		} else if err := hook(tx.As(service), id, ref); rsm.IsRejection(err) {
			// Only the text is kept, since a wrapped rejection would still be a rejection.
			tx.Fail(fmt.Errorf("end lease %v: %v may not refuse to release %.64q, but said: %s", id, service, ref, err.Error()))
		} else if err != nil {
			tx.Fail(fmt.Errorf("end lease %v: release %.64q in %v: %w", id, ref, service, err))
		}
		return tx.Err() == nil
	})
	if size > maxSingleDeletes {
		tx.DeletePrefix(idKey(attachmentSpace, id))
	}
}
