package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// apply runs an observer's command. A command from a process that no longer holds its name does nothing.
func (o *observerTx) apply(c *wire.ObserverCommand) (proto.Message, error) {
	if join := c.GetJoin(); join != nil {
		return o.join(join)
	}
	p := senderOf(c)
	switch was := o.current(p.GetNameKey()); {
	case c.GetKind() == nil:
		return nil, errUnknownKind
	case !was.heldBy(p.GetNonce()):
	case c.GetRenew() != nil && was.up():
		return o.renew(was)
	case c.GetLeave() != nil:
		return nil, o.drop(was)
	case c.GetReply() != nil || c.GetRelease() != nil:
		is := was.copied()
		is.Replied = max(was.GetReplied(), min(c.GetReply().GetProbe(), was.GetProbed()))
		is.Released = was.GetReleased() || c.GetRelease() != nil
		o.replace(was, is)
	}
	return nil, nil
}

// senderOf returns the process that sent a command other than a join, or nil.
func senderOf(c *wire.ObserverCommand) *wire.ObserverProcess {
	return cmp.Or(c.GetReply().GetProcess(), c.GetRelease(), c.GetLeave(), c.GetRenew())
}

func (o *observerTx) renew(holder observer) (*wire.ObserverRenewal, error) {
	ttl, err := o.service.leases.Renew(o.tx, holder.lease())
	if ttl == 0 {
		return nil, err
	}
	// The record is read again, since an overdue lease is extended before it is renewed.
	if holder = o.current(holder.key()); holder.GetHolderDeadline() != 0 {
		// The holder itself has renewed, so its deadline is the lease's again and need not be
		// stored separately.
		is := holder.copied()
		is.HolderDeadline, is.ExtendedFor = 0, 0
		o.replace(holder, is)
		o.setGrace(o.service.grace.afterRenewal(holder, ttl, o.tx.Now()))
	}
	return &wire.ObserverRenewal{Lease: holder.GetLease(), TtlMillis: uint64(ttl.Milliseconds())}, nil
}

// join admits a process (the joiner) as an observer. If another process (the holder) has the name,
// the joiner may instead be told to wait while the holder is probed.
func (o *observerTx) join(j *wire.ObserverJoin) (*wire.ObserverAdmission, error) {
	was, id, err := o.match(j)
	if err != nil {
		return nil, rsm.Reject(err)
	}
	holderDeadline, err := o.holderDeadline(was)
	if err != nil {
		return nil, err
	}
	// Renew the lease even if the joiner must wait, so that the joiner can still resume it afterwards.
	var ttl time.Duration
	if was.up() {
		if ttl, err = o.service.leases.Renew(o.tx, was.lease()); err != nil {
			return nil, err
		}
	}
	succeeds := ttl != 0 && !was.heldBy(j.GetClaim().GetDisk())
	// The process that holds the name may still be running behind a partition, unless it has
	// released the name.
	displaces := succeeds && !was.GetReleased()
	if displaces {
		if pending, err := o.probeHolder(j, was, ttl, holderDeadline); pending != nil || err != nil {
			return pending, err
		}
	}

	// A process that is rejoining does not revoke another process's lease, because that process may
	// still hold locks on it. The lease is left to expire.
	fresh := j.GetFresh() || ttl == 0
	keepOldLease := succeeds && j.GetSince() != 0
	if err := o.detach(was, fresh && !keepOldLease); err != nil {
		return nil, err
	}
	c, stamp := j.GetClaim(), o.tx.Stamp()
	held, handovers := was.lease(), was.GetHandovers()
	switch {
	case fresh:
		handovers = nil
		if held, err = o.service.leases.Grant(o.tx, time.Duration(j.GetTtl())); err != nil {
			return nil, err
		}
	case displaces && holderDeadline == 0:
		handovers = addHandover(handovers, stamp, ttl)
	case succeeds:
		handovers = addHandover(handovers, stamp, 0)
	}
	if err := o.service.leases.Attach(o.tx, held, []byte(c.GetNameKey())); err != nil {
		return nil, err
	}
	var markedSince uint64
	if min(o.tx.Versions().GetProtocol(), c.GetProtocol()) >= rsm.GuardProtocol {
		if markedSince = was.GetMarkedSince(); fresh || markedSince == 0 {
			markedSince = stamp.Position
		}
	}
	o.replace(was, observer{&wire.ObserverRecord{
		Claim: &wire.Claim{
			Name: c.GetName(), NameKey: c.GetNameKey(), Id: id[:], Disk: c.GetDisk(),
			Zone: c.GetZone(), Tags: c.GetTags(), Protocol: c.GetProtocol(),
		},
		Caller: callerOf(o.tx), Lease: uint64(held), Position: stamp.Position, PruneAfter: j.GetPruneAfter(),
		Handovers: handovers, MarkedSince: markedSince,
	}})
	return &wire.ObserverAdmission{
		Id: id[:], Lease: uint64(held), Position: stamp.Position,
		Resumed: !fresh, Handovers: handovers, Time: int64(stamp.Time), MarkedSince: markedSince,
	}, nil
}

// waitingProtocol is the first protocol version in which a process cannot take over an observer's
// name while the previous holder's session may be live. In earlier versions the new process is
// admitted, and its own client must wait for that session to end.
const waitingProtocol = 2

// holderDeadline returns the cluster time at which the session of the process that holds an
// observer's name ends, unless that process renews it. It is zero if the observer is down, or the
// cluster's protocol is below [waitingProtocol].
func (o *observerTx) holderDeadline(holder observer) (rsm.Time, error) {
	switch {
	case !holder.up() || o.tx.Versions().GetProtocol() < waitingProtocol:
		return 0, nil
	case holder.GetHolderDeadline() != 0:
		return rsm.Time(holder.GetHolderDeadline()), nil
	}
	return o.service.leases.Deadline(o.tx, holder.lease())
}

// maxHandovers is how many handovers of an observer's name to a new process its record keeps. A
// handover settles once the old process's session cannot be live. Three is enough for the last that
// has settled, the next to settle, and the latest.
const maxHandovers = 3

// addHandover records that an observer's name has passed to a new process. The handover settles
// after unsettledFor, when the old process can no longer believe that its session is live. Earlier
// handovers are kept, so that a short-lived process neither shortens nor restarts the wait for
// the process before it.
func addHandover(earlier []*wire.ObserverHandover, stamp rsm.Stamp, unsettledFor time.Duration) []*wire.ObserverHandover {
	next := &wire.ObserverHandover{Position: stamp.Position, SettledAt: int64(stamp.Time.Add(unsettledFor))}
	for _, h := range earlier {
		next.SettledAt = max(next.GetSettledAt(), h.GetSettledAt())
	}
	all := append(slices.Clone(earlier), next)
	for len(all) > 1 && rsm.Time(all[1].GetSettledAt()) <= stamp.Time {
		all = all[1:]
	}
	return append(all[:min(len(all), maxHandovers)-1], next)
}

// match returns the existing observer that the process joining with j would become, if any, and the
// UUID that the process is to have. It refuses a process that was removed, or whose name or UUID is
// taken.
func (o *observerTx) match(j *wire.ObserverJoin) (was observer, id uuid.UUID, err error) {
	c, servers := j.GetClaim(), o.service.working
	id, was = protocol.UUID(c.GetId()), o.named(c.GetNameKey())
	for _, t := range []*wire.ObserverTombstone{o.tombstone(c.GetNameKey()), o.tombstone(id.String())} {
		if protocol.UUID(t.GetNonce()) == protocol.UUID(c.GetDisk()) || j.GetSince() != 0 && j.GetSince() <= t.GetPosition() {
			text := fmt.Sprintf("the observer %s was removed from the cluster, as asked by %s", quote(t.GetName()), quote(t.GetBy()))
			if t.GetReason() != "" {
				text += fmt.Sprintf(", for the reason %+q", t.GetReason())
			}
			return was, id, rsm.Errorf(rsm.ErrRemoved, "%s", text)
		}
	}
	if m := servers.member(c.GetNameKey()); m != nil {
		return was, id, rsm.Errorf(membership.ErrNameTaken, "the observer %s cannot take the name of the server %s; choose another",
			quote(c.GetName()), quote(m.name))
	}
	if m := servers.memberByID(id); m != nil && c.GetIdFixed() {
		return was, id, rsm.Errorf(membership.ErrNameTaken, "the observer %s cannot take the UUID %s, which belongs to the server %s; "+
			"configure another or none", quote(c.GetName()), id, quote(m.name))
	}
	switch owner := o.withIDOf(j); {
	case was.exists() && was.id() != id && (owner.exists() || c.GetIdFixed()):
		return was, id, rsm.Errorf(membership.ErrNameTaken, "the name %s belongs to the observer %s, not to %s; "+
			"choose another name, or remove that observer", quote(was.name()), was.id(), id)
	case was.exists() || owner.exists():
		was = cmp.Or(was, owner)
		return was, was.id(), nil
	case o.header().GetCount() >= maxObservers:
		return was, id, rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d observers, "+
			"counting those that are down and not yet pruned; remove some first", maxObservers)
	}
	// A UUID derived from this name may belong to a member that has since been renamed.
	for servers.memberByID(id) != nil || o.withID(id).exists() {
		id = uuid.NewSHA1(id, []byte(c.GetNameKey()))
	}
	return was, id, nil
}

// probeHolder decides whether a joining process (the joiner) may take an observer's name from the
// process that has it on a live lease (the holder). A probe asks the holder to show that it is
// running. probeHolder returns nil, nil if the joiner may take over, which is once a probe has gone
// unanswered and holderDeadline has passed. Otherwise it rejects the joiner or tells it when to ask
// again.
//
// The probe and the reply both go through the log. So the two processes may be connected to any
// servers, positions show whether a reply came after the probe, and the holder's time to reply
// does not run while the cluster cannot commit.
func (o *observerTx) probeHolder(j *wire.ObserverJoin, holder observer, ttl time.Duration, holderDeadline rsm.Time) (*wire.ObserverAdmission, error) {
	probe, patience, stamp := j.GetProbe(), time.Duration(j.GetPatience()), o.tx.Stamp()
	// The joiner has just renewed the lease, so the holder's own deadline is stored separately.
	is := holder.copied()
	is.HolderDeadline = int64(holderDeadline)
	switch {
	case probe.GetPosition() <= holder.GetPosition() || probe.GetPosition() > holder.GetProbed():
		probe = &wire.ObserverProbe{Position: stamp.Position, Deadline: int64(stamp.Time.Add(patience))}
		is.Probed = stamp.Position
	case holder.GetReplied() >= probe.GetPosition():
		return nil, rsm.Rejectf(membership.ErrNameTaken, "%s is the same member as the observer %s (%s), which answered just now and runs as %s; "+
			"stop that process or choose another name", quote(j.GetClaim().GetName()), quote(holder.name()), holder.id(), quote(holder.GetCaller()))
	case stamp.Time >= max(rsm.Time(probe.GetDeadline()), holderDeadline):
		return nil, nil
	}
	if is.GetProbed() != holder.GetProbed() || is.GetHolderDeadline() != holder.GetHolderDeadline() {
		o.replace(holder, is)
	}
	// The joiner asks again in time to renew the lease, at the probe's deadline, and at the
	// holder's.
	next := rsm.Time(probe.GetDeadline())
	if next <= stamp.Time {
		next = holderDeadline
	}
	return &wire.ObserverAdmission{Probe: probe, Wait: int64(min(ttl/3, next.Sub(stamp.Time)))}, nil
}

// detach takes an observer's name off its lease, if it has one. With revoke, it also ends the lease.
func (o *observerTx) detach(was observer, revoke bool) error {
	if !was.up() {
		return nil
	}
	if err := o.service.leases.Detach(o.tx, was.lease(), []byte(was.key())); err != nil || !revoke {
		return err
	}
	return o.service.leases.Revoke(o.tx, was.lease())
}

// drop deletes an observer from the roster, and ends its lease.
func (o *observerTx) drop(was observer) error {
	o.replace(was, observer{})
	return o.detach(was, true)
}

// remove drops an observer and leaves tombstones, so that no process that has held the name can rejoin.
func (o *observerTx) remove(was observer, by, reason string) error {
	t := &wire.ObserverTombstone{
		Name: was.name(), Nonce: was.GetClaim().GetDisk(), Position: o.tx.Stamp().Position, By: by, Reason: reason,
	}
	writeRecord(o.tx, observerTombstonePrefix+was.key(), t)
	writeRecord(o.tx, observerTombstonePrefix+was.id().String(), t)
	return o.drop(was)
}

// leaseEnded marks the observer that was attached to a lease as down.
func (s *Service) leaseEnded(tx *rsm.Tx, id lease.ID, key []byte) error {
	o := s.observersIn(tx)
	if was := o.named(string(key)); was.lease() == id {
		is := was.copied()
		is.Lease, is.Handovers, is.DownAt, is.Position = 0, nil, int64(tx.Now()), tx.Stamp().Position
		o.replace(was, is)
	}
	return nil
}

// prune drops the listed observers, except those whose records have changed since the leader listed them.
func (o *observerTx) prune(p *wire.ObserverPruning) {
	for i, position := range p.GetPositions()[:min(len(p.GetPositions()), len(p.GetNameKeys()))] {
		if was := o.named(p.GetNameKeys()[i]); was.exists() && !was.up() && was.GetPosition() == position {
			o.replace(was, observer{})
		}
	}
}
