package leasesvc

import (
	"bytes"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// Affects yields what is attached to the leases that a command renews or revokes.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	return func(yield func(rsm.Reference) bool) {
		var c wire.LeaseCommand
		if decodeCommand(command, &c) != nil {
			return
		}
		slices.Sort(c.GetIds())
		for _, id := range slices.Compact(c.GetIds()) {
			for a := range s.Attachments(view, lease.ID(id), caller) {
				if !yield(a.Reference) {
					return
				}
			}
		}
	}
}

func (*Service) Attachments(view *rsm.View, id lease.ID, caller []byte) iter.Seq[Attachment] {
	return func(yield func(Attachment) bool) {
		view := view.Of(rsm.Leases)
		r := new(codec).readRecord(view, id)
		if r.attachments == 0 {
			return
		}
		var (
			by          wire.LeaseAttachment
			decoded     []byte // What by was decoded from. Most attachments of a lease have the same.
			ownObserver bool
			left        = r.attachments
		)
		for key, value := range view.Prefix(idKey(attachmentSpace, id)) {
			if len(key) <= idKeyBytes || !bytes.Equal(value, decoded) && proto.Unmarshal(value, &by) != nil {
				view.Fail(fmt.Errorf("an attachment of lease %v is damaged: %.64x, %.64x", id, key, value))
				return
			}
			decoded = append(decoded[:0], value...)
			ref := rsm.Reference{Service: rsm.ServiceID(key[idKeyBytes]), Name: string(key[idKeyBytes+1:])}
			ref.Own = len(caller) > 0 && bytes.Equal(by.GetCaller(), caller) || ref.Service == rsm.Machine && ownObserver
			ownObserver = ownObserver || ref.Service == rsm.Membership && ref.Own
			// The count saves stepping over the deleted attachments of other leases.
			if left--; !yield(Attachment{Reference: ref, ByObserver: by.GetByObserver()}) || left == 0 {
				return
			}
		}
	}
}

// Attachment is a reference on a lease.
type Attachment struct {
	rsm.Reference
	// ByObserver says that the observer process that held the lease attached it.
	ByObserver bool
}

// OwnObserver reports whether a is the name of an observer that the caller itself runs.
func (a Attachment) OwnObserver() bool { return a.Service == rsm.Membership && a.Own }
