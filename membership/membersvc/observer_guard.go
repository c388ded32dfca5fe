package membersvc

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership/internal/protocol"
)

var _ interface {
	rsm.Affecter
	rsm.HolderChecker
} = (*Service)(nil)

// CheckHolder rejects a command of a process that no longer holds its name on the lease.
func (s *Service) CheckHolder(tx *rsm.Tx, h *wire.ObserverHolder) error {
	o := s.observersIn(tx)
	if holder := o.current(h.GetNameKey()); o.err == nil && (!holder.heldBy(h.GetNonce()) || holder.GetLease() != h.GetLease()) {
		return rsm.Rejectf(lease.ErrNotFound, "the observer's lease %d has ended, or another process has its name", h.GetLease())
	}
	return o.err
}

// Affects yields what is attached to the lease of an observer that a command takes
// over, renames or drops.
//
// An observer's renewal affects nothing in this sense, and nor does its restart under
// the same identity. Whoever attaches something to an observer's lease does so to have
// it last as long as that observer, and to refuse the renewal would delete it.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	return func(yield func(rsm.Reference) bool) {
		var c wire.MembershipCommand
		if proto.Unmarshal(command, &c) != nil {
			return
		}
		o, join := &observers{view: view}, c.GetObserver().GetJoin()
		defer func() { view.Fail(o.err) }()
		for _, target := range o.targetsOf(&c) {
			renamed := join != nil && target.key() != join.GetClaim().GetNameKey()
			if renamed && !yield(rsm.Reference{Service: rsm.Membership, Name: target.key()}) {
				return
			}
			for a := range s.leases.Attachments(view, target.lease(), caller) {
				if a.OwnObserver() && join != nil && !join.GetFresh() {
					break
				}
				// The name is in the command or was yielded above. To remove an observer
				// does not take permission to be it.
				if a.Service != rsm.Membership && !yield(a.Reference) {
					return
				}
			}
		}
	}
}

// targetsOf returns the observers whose leases a command may resume or revoke.
func (o *observers) targetsOf(c *wire.MembershipCommand) (targets []observer) {
	add := func(found observer) {
		if found.exists() && (len(targets) == 0 || targets[0].key() != found.key()) {
			targets = append(targets, found)
		}
	}
	switch join, leave, request := c.GetObserver().GetJoin(), c.GetObserver().GetLeave(), c.GetRequest(); {
	case join != nil:
		add(o.named(join.GetClaim().GetNameKey()))
		if join.GetClaim().GetIdFixed() || join.GetIdRemembered() {
			add(o.withID(protocol.UUID(join.GetClaim().GetId())))
		}
	case leave != nil:
		if holder := o.named(leave.GetNameKey()); holder.heldBy(leave.GetNonce()) {
			add(holder)
		}
	case request.GetKind() == wire.MembershipRequest_REMOVE && len(request.GetMembers()) > 0:
		add(o.find(request.GetMembers()[0]))
	}
	return targets
}
