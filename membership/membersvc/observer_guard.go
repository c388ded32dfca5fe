package membersvc

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// CheckHolder implements [rsm.HolderChecker]. It rejects a command from a process that no longer
// holds its observer's name on the given lease.
func (s *Service) CheckHolder(tx *rsm.Tx, h *wire.ObserverHolder) error {
	if holder := s.observersIn(tx).current(h.GetNameKey()); !holder.heldBy(h.GetNonce()) || holder.GetLease() != h.GetLease() {
		return rsm.Rejectf(lease.ErrNotFound, "the observer's lease %d has ended, or another process has its name", h.GetLease())
	}
	return nil
}

// Affects implements [rsm.Affecter]. For each observer that a command takes over, renames or drops,
// it yields what is attached to that observer's lease.
//
// It yields nothing for a renewal, or for a restart under the same identity. What is attached to an
// observer's lease is meant to last as long as the observer does, and would be deleted if the
// renewal were refused.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	return func(yield func(rsm.Reference) bool) {
		var c wire.MembershipCommand
		if proto.Unmarshal(command, &c) != nil {
			return
		}
		o, join := observers{view}, c.GetObserver().GetJoin()
		for _, target := range o.targetsOf(&c) {
			renamed := join != nil && target.key() != join.GetClaim().GetNameKey()
			if renamed && !yield(rsm.Reference{Service: rsm.Membership, Name: target.key()}) {
				return
			}
			for a := range s.leases.Attachments(view, target.lease(), caller) {
				if a.OwnObserver() && join != nil && !join.GetFresh() {
					break
				}
				// Skip the observer's own name, which is in the command or was yielded above. Removing
				// an observer does not need permission to act as it.
				if a.Service != rsm.Membership && !yield(a.Reference) {
					return
				}
			}
		}
	}
}

// targetsOf returns the observers whose leases a command may resume or revoke.
func (o observers) targetsOf(c *wire.MembershipCommand) []observer {
	var first, second observer
	switch join, leave, request := c.GetObserver().GetJoin(), c.GetObserver().GetLeave(), c.GetRequest(); {
	case join != nil:
		first, second = o.named(join.GetClaim().GetNameKey()), o.withIDOf(join)
	case leave != nil && o.named(leave.GetNameKey()).heldBy(leave.GetNonce()):
		first = o.named(leave.GetNameKey())
	case request.GetKind() == wire.MembershipRequest_REMOVE && len(request.GetMembers()) > 0:
		first = o.find(request.GetMembers()[0])
	}
	targets := slices.DeleteFunc([]observer{first, second}, func(o observer) bool { return !o.exists() })
	return slices.CompactFunc(targets, func(a, b observer) bool { return a.key() == b.key() })
}
