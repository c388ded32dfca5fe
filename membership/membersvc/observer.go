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

// apply runs an observer's command. Those of a process that no longer holds its
// name do nothing.
func (o *observerTx) apply(c *wire.ObserverCommand) (proto.Message, error) {
	holder := func(p *wire.ObserverProcess) (observer, bool) {
		was := o.current(p.GetNameKey())
		return was, was.heldBy(p.GetNonce())
	}
	switch kind := c.GetKind().(type) {
	case *wire.ObserverCommand_Join:
		return o.join(kind.Join)
	case *wire.ObserverCommand_Renew:
		if was, held := holder(kind.Renew); held && was.up() {
			return o.renew(was)
		}
	case *wire.ObserverCommand_Reply:
		if was, held := holder(kind.Reply.GetProcess()); held {
			is := was.copied()
			is.Replied = max(was.GetReplied(), min(kind.Reply.GetProbe(), was.GetProbed()))
			o.replace(was, is)
		}
	case *wire.ObserverCommand_Release:
		if was, held := holder(kind.Release); held {
			is := was.copied()
			is.Released = true
			o.replace(was, is)
		}
	case *wire.ObserverCommand_Leave:
		if was, held := holder(kind.Leave); held {
			return nil, o.drop(was)
		}
	default:
		return nil, errUnknownKind
	}
	return nil, nil
}

func (o *observerTx) renew(holder observer) (*wire.ObserverRenewal, error) {
	ttl, err := o.service.leases.Renew(o.tx, holder.lease())
	if ttl == 0 {
		return nil, err
	}
	if holder.GetHolderDeadline() != 0 {
		// The lease's own deadline is the holder's again.
		is := holder.copied()
		is.HolderDeadline = 0
		o.replace(holder, is)
	}
	return &wire.ObserverRenewal{Lease: holder.GetLease(), TtlMillis: uint64(ttl.Milliseconds())}, nil
}

// join admits a process as an observer, or sets off or waits for the probe of the
// process that holds its name.
func (o *observerTx) join(j *wire.ObserverJoin) (*wire.ObserverAdmission, error) {
	was, id, err := o.identify(j)
	if err != nil {
		return nil, rsm.Reject(err)
	}
	holderDeadline, err := o.holderDeadline(was)
	if err != nil {
		return nil, err
	}
	// The lease is renewed even for a claimant that must wait, so that it is
	// still there to be resumed.
	var ttl time.Duration
	if was.up() {
		if ttl, err = o.service.leases.Renew(o.tx, was.lease()); err != nil {
			return nil, err
		}
	}
	succeeds := ttl != 0 && !was.heldBy(j.GetClaim().GetDisk())
	// A process that has not said that it has stopped may only be cut off.
	displaces := succeeds && !was.GetReleased()
	if displaces {
		if pending, err := o.contest(j, was, ttl, holderDeadline); pending != nil || err != nil {
			return pending, err
		}
	}

	// A process that comes back was not told to end another's lease, under that
	// one's locks. It leaves the lease to run out.
	fresh := j.GetFresh() || ttl == 0
	spared := succeeds && j.GetSince() != 0
	if err := o.unhang(was, fresh && !spared); err != nil {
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
		handovers = handOver(handovers, stamp, ttl)
	case succeeds:
		handovers = handOver(handovers, stamp, 0)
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

// waitingProtocol is the first protocol in which a claimant is not admitted while the
// holder's session may be live. Before it, the claimant's own client has to wait.
const waitingProtocol = 2

// holderDeadline returns the cluster time from which the session of the process that
// holds a name cannot be live, unless it renews. It is zero if the observer is down, or
// the cluster is below [waitingProtocol].
func (o *observerTx) holderDeadline(holder observer) (rsm.Time, error) {
	switch {
	case !holder.up() || o.tx.Versions().GetProtocol() < waitingProtocol:
		return 0, nil
	case holder.GetHolderDeadline() != 0:
		return rsm.Time(holder.GetHolderDeadline()), nil
	}
	return o.service.leases.Deadline(o.tx, holder.lease())
}

// maxHandovers is enough for one that has settled, the next to, and the latest.
const maxHandovers = 3

// handOver adds a handover from a process that may take its session for live for
// some time yet. The earlier ones are kept so that a process which stops soon after
// it starts neither cuts short the wait for the one before, nor begins it again.
func handOver(earlier []*wire.ObserverHandover, stamp rsm.Stamp, doubt time.Duration) []*wire.ObserverHandover {
	next := &wire.ObserverHandover{Position: stamp.Position, SettledAt: int64(stamp.Time.Add(doubt))}
	for _, h := range earlier {
		next.SettledAt = max(next.GetSettledAt(), h.GetSettledAt())
	}
	all := append(slices.Clone(earlier), next)
	for len(all) > 1 && rsm.Time(all[1].GetSettledAt()) <= stamp.Time {
		all = all[1:]
	}
	return append(all[:min(len(all), maxHandovers)-1], next)
}

// identify returns the observer that a claimant is, if there is one yet, and the
// UUID that it is to have.
func (o *observerTx) identify(j *wire.ObserverJoin) (was observer, id uuid.UUID, err error) {
	c, servers := j.GetClaim(), o.service.working
	id, was = protocol.UUID(c.GetId()), o.named(c.GetNameKey())
	for _, t := range []*wire.ObserverTombstone{o.tombstone(c.GetNameKey()), o.tombstone(id.String())} {
		if protocol.UUID(t.GetNonce()) == protocol.UUID(c.GetDisk()) || j.GetSince() != 0 && j.GetSince() <= t.GetPosition() {
			return was, id, observerRemovalError(t)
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
	var owner observer
	if c.GetIdFixed() || j.GetIdRemembered() {
		owner = o.withID(id)
	}
	switch {
	case was.exists() && was.id() != id && (owner.exists() || c.GetIdFixed()):
		return was, id, rsm.Errorf(membership.ErrNameTaken, "the name %s belongs to the observer %s, not to %s; "+
			"choose another name, or remove that observer", quote(was.name()), was.id(), id)
	case was.exists() || owner.exists():
		was = cmp.Or(was, owner)
		return was, was.id(), nil
	case o.header().GetCount() >= o.service.maxObservers:
		return was, id, rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d observers, "+
			"counting those that are down and not yet pruned; remove some first", o.service.maxObservers)
	}
	// A UUID that is derived from a name may have gone with a renamed member.
	for servers.memberByID(id) != nil || o.withID(id).exists() {
		id = uuid.NewSHA1(id, []byte(c.GetNameKey()))
	}
	return was, id, nil
}

// contest decides between a claimant and the process that holds its name on a live
// lease. It returns nothing if the claimant is to succeed that process, which is once
// the probe has gone unanswered and holderDeadline has passed.
//
// The probe and the reply both go through the log. So the two processes may be on
// any servers, a reply is later than the claim by its position, and the holder's
// time to give one stands still while the cluster could not take it.
func (o *observerTx) contest(j *wire.ObserverJoin, holder observer, ttl time.Duration, holderDeadline rsm.Time) (*wire.ObserverAdmission, error) {
	probe, patience, stamp := j.GetProbe(), time.Duration(j.GetPatience()), o.tx.Stamp()
	// The claimant has just renewed the lease, so the holder's deadline is kept apart.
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
	// The claimant asks again in time to renew the lease, and at each of the two deadlines.
	next := rsm.Time(probe.GetDeadline())
	if next <= stamp.Time {
		next = holderDeadline
	}
	return &wire.ObserverAdmission{Probe: probe, Wait: int64(min(ttl/3, next.Sub(stamp.Time)))}, nil
}

// unhang takes an observer off its lease, if it has one, and may end that lease.
func (o *observerTx) unhang(was observer, revoke bool) error {
	if !was.up() {
		return nil
	}
	if err := o.service.leases.Detach(o.tx, was.lease(), []byte(was.key())); err != nil || !revoke {
		return err
	}
	return o.service.leases.Revoke(o.tx, was.lease())
}

// drop takes an observer out of the roster, and ends its lease.
func (o *observerTx) drop(was observer) error {
	o.replace(was, observer{})
	return o.unhang(was, true)
}

// remove is drop for good: no process that has held the name may join again.
func (o *observerTx) remove(was observer, by, reason string) error {
	t := &wire.ObserverTombstone{
		Name: was.name(), Nonce: was.GetClaim().GetDisk(), Position: o.tx.Stamp().Position, By: by, Reason: reason,
	}
	o.write(observerTombstonePrefix+was.key(), t)
	o.write(observerTombstonePrefix+was.id().String(), t)
	return o.drop(was)
}

func observerRemovalError(t *wire.ObserverTombstone) error {
	text := fmt.Sprintf("the observer %s was removed from the cluster, as asked by %s", quote(t.GetName()), quote(t.GetBy()))
	if t.GetReason() != "" {
		text += fmt.Sprintf(", for the reason %+q", t.GetReason())
	}
	return rsm.Errorf(rsm.ErrRemoved, "%s", text)
}

// leaseEnded marks down the observer that hung on a lease.
func (s *Service) leaseEnded(tx *rsm.Tx, id lease.ID, key []byte) error {
	o := s.observersIn(tx)
	if was := o.named(string(key)); was.lease() == id {
		is := was.copied()
		is.Lease, is.Handovers, is.DownAt, is.Position = 0, nil, int64(tx.Now()), tx.Stamp().Position
		o.replace(was, is)
	}
	return o.err
}

// prune drops the listed observers that have not come back since the leader looked.
func (o *observerTx) prune(p *wire.ObserverPruning) {
	for i, position := range p.GetPositions()[:min(len(p.GetPositions()), len(p.GetNameKeys()))] {
		if was := o.named(p.GetNameKeys()[i]); was.exists() && !was.up() && was.GetPosition() == position {
			o.replace(was, observer{})
		}
	}
}

// submit is [edit.submit] for a request that may name an observer. It returns the
// observer that is to be removed, if any.
func (o *observers) submit(e *edit, r *wire.MembershipRequest, by caller) (observer, error) {
	if r.GetKind() == wire.MembershipRequest_REMOVE {
		ref := r.GetMembers()[0]
		isServer := e.member(ref.GetNameKey()) != nil || e.memberByID(protocol.UUID(ref.GetId())) != nil
		if leaver := o.find(ref); leaver.exists() || !isServer && o.tombstone(protocol.RefKey(ref)) != nil {
			e.end(e.newOperation(r, by), membership.Done, "")
			return leaver, nil
		}
	}
	for _, refs := range [][]*wire.MembershipRef{r.GetMembers(), r.GetLearners()} {
		for _, ref := range refs {
			if found := o.find(ref); found.exists() {
				return observer{}, found.notAServer()
			}
		}
	}
	if err := e.submit(r, by); err != nil {
		return observer{}, err
	}
	return observer{}, o.checkApart(e.state)
}

// checkApart refuses a state in which a server has an observer's name or UUID.
func (o *observers) checkApart(s *state) error {
	for _, m := range s.members {
		if !m.seated() && !m.wanted() {
			continue
		}
		if found := cmp.Or(o.named(m.key), o.withID(m.id)); found.exists() {
			return found.notAServer()
		}
	}
	return nil
}

func (o observer) notAServer() error {
	return rsm.Errorf(membership.ErrNameTaken, "%s (%s) is an observer, which has no log; to give its name or UUID to a server, remove it first",
		quote(o.name()), o.id())
}
