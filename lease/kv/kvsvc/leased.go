package kvsvc

import (
	"iter"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// Affects yields what others have attached to the lease that a put adds its key to.
// The put could fill that lease, or leave those others unable to renew it, for want of
// permission to write the new key. A caller may always add to its own observer's lease.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	return func(yield func(rsm.Reference) bool) {
		var c wire.KVCommand
		if decodeCommand(command, &c) != nil || c.GetLease() == 0 || s.leases.AllAttachedBy(view, lease.ID(c.GetLease()), caller) {
			return
		}
		for a := range s.leases.Attachments(view, lease.ID(c.GetLease()), caller) {
			if a.OwnObserver() || !a.Own && !yield(a.Reference) {
				return
			}
		}
	}
}

// listLeased answers with a page of the keys on a lease, without their values.
func (s *Service) listLeased(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) error {
	size := 0
	for a := range s.leases.Attachments(view, lease.ID(q.GetLease()), nil) {
		if a.Service != rsm.KV || a.Name <= string(q.GetAfter()) {
			continue
		}
		if size += len(a.Name); size > maxPageBytes {
			page.More = true
			break
		}
		key := []byte(a.Name)
		stored, _ := view.Get(recordKey(key))
		record, err := decodeRecord(key, stored)
		if err != nil {
			return err
		}
		record.Value = nil
		page.Entries = append(page.Entries, &wire.KVEntry{Key: key, Record: record, ByObserver: a.ByObserver})
	}
	return nil
}
