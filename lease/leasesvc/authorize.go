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

// This file decides what an Authorize hook is asked about a request that affects a lease.
//
// A lease that is granted under a hook has an owner: the caller that granted it, or the
// caller that last joined as its observer. Two rules keep other callers from harming the owner.
//
//   - The owner needs no permission for what other remote callers attached. They chose to attach it.
//   - To revoke a lease, or to fill it, another caller needs permission for some key of the
//     owner's. If the owner has none on the lease, the hook is asked about a stand-in key.

// standInPrefix, followed by a lease's ID, forms a key that represents the lease to the Authorize
// hook. The hook is asked about it when another caller would revoke or fill a lease that has none
// of its owner's keys. The key is never stored.
const standInPrefix = "quorate/lease/"

// Attachment is something that is attached to a lease: a key, an observer's name, or an item of the
// user's state machine.
type Attachment struct {
	rsm.Reference
	// ByObserver is true if the attachment was made by the observer process that held the lease.
	ByObserver bool
	byOwner    bool
}

// OwnObserver reports whether a is the name of an observer that the caller itself runs.
func (a Attachment) OwnObserver() bool { return a.Service == rsm.Membership && a.Own }

// Affects yields what a caller needs permission for to renew or revoke a command's leases.
func (*Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	return func(yield func(rsm.Reference) bool) {
		var c wire.LeaseCommand
		if decodeCommand(command, &c) != nil {
			return
		}
		if c.GetEtcd() {
			resolveAll(view, c.GetIds())
		}
		// Without a guard, the state may have changed by the time that the command is applied.
		if c.GetKind() == kindRevoke && len(c.GetIds()) > 1 && view.Versions().GetProtocol() >= rsm.GuardProtocol {
			c.Ids = undeferred(view.Of(rsm.Leases), c.GetIds())
		}
		slices.Sort(c.GetIds())
		for _, id := range slices.Compact(c.GetIds()) {
			if !readAccess(view, lease.ID(id), caller).affected(c.GetKind() == kindRevoke, yield) {
				return
			}
		}
	}
}

// undeferred returns the leases that [Service.revoke] would reach before it has spent its budget.
// The caller sends the others again, so reading their attachments each time would be quadratic.
func undeferred(view *rsm.View, ids []uint64) []uint64 {
	var c codec
	spent, ended := 0, map[uint64]bool{}
	for i, id := range ids {
		if spent >= attachmentBudget {
			return ids[:i]
		}
		if !ended[id] {
			ended[id], spent = true, spent+c.readRecord(view, lease.ID(id)).attachments
		}
	}
	return ids
}

// AffectedByPut yields what a caller needs permission for to attach a key to a lease. For the
// lease's owner it yields nothing, in constant time. For any other caller it yields what others
// have attached, since the new key could keep those others from renewing the lease.
func (*Service) AffectedByPut(view *rsm.View, id lease.ID, caller []byte) iter.Seq[rsm.Reference] {
	return func(yield func(rsm.Reference) bool) {
		// Half of MaxAttachments is reserved for the lease's owner. To use that half, another
		// caller needs the same permission as to revoke the lease.
		if l := readAccess(view, id, caller); !l.isOwner(caller) {
			l.affected(l.record.attachments >= lease.MaxAttachments/2, func(r rsm.Reference) bool { return r.Own || yield(r) })
		}
	}
}

// Attachments yields what is attached to a lease: an observer's name first, then the keys in order,
// then the machine's references. Those that the given caller attached have Own set. If that caller
// owns the lease, what other remote callers attached is left out. With a nil caller, everything is
// yielded.
//
// It reads only view, which may be any service's, so it may run on any goroutine. A command must
// call it before it changes the lease, since a block is stored only at the command's end.
func (*Service) Attachments(view *rsm.View, id lease.ID, caller []byte) iter.Seq[Attachment] {
	return readAccess(view, id, caller).attachments
}

// access holds what is needed to authorize one caller's request on one lease.
type access struct {
	view          *rsm.View
	id            lease.ID
	record        record
	owner, caller []byte
}

func readAccess(view *rsm.View, id lease.ID, caller []byte) access {
	l := access{view: view.Of(rsm.Leases), id: id, caller: caller}
	if l.record = new(codec).readRecord(l.view, id); l.record.owned {
		owner, _ := l.view.Get(idKey(ownerSpace, id))
		l.owner = bytes.Clone(owner)
	}
	return l
}

func (l access) isOwner(caller []byte) bool { return l.record.owned && bytes.Equal(l.owner, caller) }

// affected yields the lease's attachments that the caller needs permission for, and reports whether
// yield wants more. TakesAway says that the request could revoke or fill the lease. If so, and
// another caller owns the lease but has no key on it, affected also yields a key made from
// [standInPrefix].
func (l access) affected(takesAway bool, yield func(rsm.Reference) bool) bool {
	standIn := takesAway && l.record.owned && !l.isOwner(l.caller)
	for a := range l.attachments {
		if !yield(a.Reference) {
			return false
		}
		standIn = standIn && (a.Service != rsm.KV || !a.byOwner)
	}
	return !standIn || yield(rsm.Reference{Service: rsm.KV, Name: standInPrefix + l.id.String()})
}

func (l access) attachments(yield func(Attachment) bool) {
	var (
		by          wire.LeaseAttachment
		decoded     []byte // What by was decoded from. Most attachments of a lease have the same value.
		ownObserver bool
	)
	scanAttachments(l.view, l.id, l.record, func(key, value []byte) bool {
		if !bytes.Equal(value, decoded) && proto.Unmarshal(value, &by) != nil {
			l.view.Fail(fmt.Errorf("an attachment of lease %v is damaged: %.64x, %.64x", l.id, key, value))
			return false
		}
		decoded = append(decoded[:0], value...)
		a := Attachment{ByObserver: by.GetByObserver(), byOwner: l.isOwner(by.GetCaller())}
		a.Service, a.Name = rsm.ServiceID(key[idKeyBytes]), string(key[idKeyBytes+1:])
		a.Own = len(l.caller) > 0 && bytes.Equal(by.GetCaller(), l.caller) || a.Service == rsm.Machine && ownObserver
		ownObserver = ownObserver || a.OwnObserver()
		exempt := l.isOwner(l.caller) && !a.byOwner && len(by.GetCaller()) > 0
		return exempt || yield(a)
	})
}

// setOwner makes the running command's caller the owner of the lease whose record is r. If the
// command has no caller, as on a node without an Authorize hook, the lease has no owner. It updates
// r, which must then be written.
func setOwner(tx *rsm.Tx, id lease.ID, r *record) {
	caller := tx.Stamp().Guard.GetCaller()
	if len(caller) > 0 {
		tx.Set(idKey(ownerSpace, id), bytes.Clone(caller))
	} else if r.owned {
		tx.Delete(idKey(ownerSpace, id))
	}
	r.owned = len(caller) > 0
}
