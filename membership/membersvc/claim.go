package membersvc

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

func detailsOf(c *wire.Claim) details {
	return details{
		address: c.GetAddress(), zone: c.GetZone(), tags: c.GetTags(), protocol: c.GetProtocol(),
		machine: c.GetMachine(), machineVersion: c.GetMachineVersion(),
	}
}

func (d details) equal(o details) bool {
	return d.address == o.address && d.zone == o.zone && d.protocol == o.protocol &&
		d.machine == o.machine && d.machineVersion == o.machineVersion &&
		slices.EqualFunc(d.tags, o.tags, func(a, b *wire.Tag) bool {
			return a.GetKey() == b.GetKey() && a.GetValue() == b.GetValue()
		})
}

// Verdict is what the roster and the goal say to a disk's claim.
type Verdict struct {
	// Seat, if not zero, is the seat that the disk has.
	Seat rsm.Seat
	// Outdated, with Seat, says that the claim's name, address, zone, tags or
	// versions differ from the roster's, and that admitting it updates them.
	Outdated bool
	// Tombstone, if not nil, says that the disk's seat was dropped.
	Tombstone *wire.Tombstone
	// Wanted says of a blank disk that admitting the claim would seat it, and
	// of a tombstoned one that it should set its data aside and claim afresh.
	Wanted bool
	// Holders, with Wanted, are the seats that hold the name or UUID now. The
	// claim must not be admitted while one of them answers. A seat that an
	// operation is replacing under its own name is left out.
	Holders []*wire.Server
	// Waiting says why a disk is neither seated nor wanted, and the remedy.
	Waiting string
	// Err refuses the claim for good.
	Err error
}

// judge returns the verdict on a claim, and the member that the disk is or
// would become part of, if the state has it.
func (s *state) judge(c *wire.Claim) (Verdict, *member) {
	disk := protocol.UUID(c.GetDisk())
	for m, st := range s.seats() {
		if st.disk == disk {
			return s.judgeSeated(c, m, st), m
		}
	}
	if t := s.lastTombstone(func(t *tombstone) bool { return protocol.UUID(t.GetDisk()) == disk }); t != nil {
		return s.judgeBuried(c, t.Tombstone), nil
	}
	return s.judgeBlank(c)
}

func (s *state) judgeSeated(c *wire.Claim, m *member, st *seat) Verdict {
	if id := protocol.UUID(c.GetId()); c.GetIdFixed() && id != m.id {
		return Verdict{Err: rsm.Errorf(rsm.ErrInvalid, "this directory belongs to %s, whose UUID is %s, not %s; "+
			"configure that UUID or none, or use another directory", quote(m.name), m.id, id)}
	}
	// A disk that is being succeeded has no say in the name, or the two would
	// rename each other in turns.
	renamed := st == m.current() && (c.GetName() != m.name || c.GetNameKey() != m.key)
	if other := s.member(c.GetNameKey()); renamed && other != nil && other != m {
		return Verdict{Err: nameTaken(m, other)}
	}
	return Verdict{Seat: st.id, Outdated: renamed || !st.equal(detailsOf(c))}
}

func nameTaken(m, other *member) error {
	holder := "a membership operation has named it"
	if other.seated() {
		holder = "it belongs to " + other.id.String()
	}
	return rsm.Errorf(membership.ErrNameTaken, "the member %s, %s, cannot take the name %s: %s; keep the old name or choose another",
		quote(m.name), m.id, quote(other.name), holder)
}

// judgeBuried never lets a dropped disk displace another, nor the policy
// bring it back.
func (s *state) judgeBuried(c *wire.Claim, t *wire.Tombstone) Verdict {
	holder := s.member(c.GetNameKey())
	if c.GetIdFixed() {
		holder = cmp.Or(s.memberByID(protocol.UUID(c.GetId())), holder)
	}
	v := Verdict{Tombstone: t}
	switch {
	case holder.seated() && holder.wanted():
		v.Waiting = fmt.Sprintf("%v; another disk holds %s, so stop this node, or start it on an empty directory to succeed that one",
			RemovalError(t), quote(holder.name))
	case holder.wanted():
		v.Wanted = true
	default:
		v.Waiting = fmt.Sprintf("%v; add %s to bring it back", RemovalError(t), quote(c.GetName()))
	}
	return v
}

func (s *state) judgeBlank(c *wire.Claim) (Verdict, *member) {
	m, id := s.member(c.GetNameKey()), protocol.UUID(c.GetId())
	if owner := s.memberByID(id); c.GetIdFixed() && owner != nil {
		if m != nil && m != owner {
			return Verdict{Err: nameTaken(owner, m)}, nil
		}
		m = owner
	}
	switch {
	case s.version == 0:
		return Verdict{Waiting: "the cluster has not been founded yet"}, nil
	case m.seated() && !m.wanted():
		return Verdict{Waiting: fmt.Sprintf("%s is leaving the cluster, as asked by %q; add it to keep it", quote(m.name), m.goal.by)}, m
	case !m.wanted() && (m != nil || !s.policy.Open):
		return Verdict{Waiting: s.notAdded(c)}, m
	case m.seated() && c.GetIdFixed() && id != m.id:
		return Verdict{Err: rsm.Errorf(membership.ErrNameTaken, "the name %s belongs to %s, not to %s; "+
			"configure that UUID or none, or choose another name", quote(m.name), m.id, id)}, m
	case m == nil && s.wanted(learner) >= protocol.MaxLearners:
		return Verdict{Err: rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d learners; remove one first", protocol.MaxLearners)}, m
	case !m.seated() && s.count((*member).seated) >= protocol.MaxSeated:
		return Verdict{Err: rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d members with a log, "+
			"counting those about to leave; remove one first", protocol.MaxSeated)}, m
	}
	v := Verdict{Wanted: true}
	for holder, st := range s.seats() {
		if holder == m && st.id > m.goal.retire && !st.abandoned {
			v.Holders = append(v.Holders, m.server(st))
		}
	}
	return v, m
}

func (s *state) notAdded(c *wire.Claim) string {
	if t := s.tombstoneOf(c.GetNameKey()); t != nil && !t.GetSucceeded() {
		return fmt.Sprintf("%v; add %s to bring it back", RemovalError(t.Tombstone), quote(c.GetName()))
	}
	return quote(c.GetName()) + " has not been added to the cluster yet; add it, or replace a member with it"
}

// admit seats a disk, or brings its seat up to date.
func (e *edit) admit(a *wire.MembershipAdmission) error {
	c := a.GetClaim()
	v, m := e.judge(c)
	switch {
	case v.Err != nil:
		return v.Err
	case v.Tombstone != nil:
		return RemovalError(v.Tombstone)
	case v.Seat != 0 && !v.Outdated:
		return nil
	case v.Seat == 0 && !v.Wanted:
		return rsm.Errorf(rsm.ErrNotMember, "%s", v.Waiting)
	}
	for _, holder := range v.Holders {
		if !slices.Contains(a.GetProbed(), holder.GetSeat()) {
			return rsm.Errorf(errStale, "another disk claimed %s just now, from %q; try again", quote(m.name), holder.GetAddress())
		}
	}
	if m == nil {
		var err error
		if m, err = e.invite(c); err != nil {
			return err
		}
	}
	if v.Seat == 0 {
		v.Seat = e.allot(m, c, a.GetUnixTime())
	}
	_, st := e.seat(v.Seat)
	if st.details = detailsOf(c); st == m.current() {
		e.rename(m, memberName{c.GetName(), c.GetNameKey()})
	}
	e.version++
	e.settle()
	return nil
}

// invite adds a stranger to the goal, as the open policy asks.
func (e *edit) invite(c *wire.Claim) (*member, error) {
	err := e.submit(&wire.MembershipRequest{
		Kind: wire.MembershipRequest_ADD_LEARNER, Key: policyKey(e.lastSeat+1, protocol.UUID(c.GetDisk())), Reason: "admission is open",
		Members: []*wire.MembershipRef{{Name: c.GetName(), NameKey: c.GetNameKey()}},
	}, thePolicy)
	return e.member(c.GetNameKey()), err
}

// allot gives a blank disk a pending seat.
func (e *edit) allot(m *member, c *wire.Claim, unixTime int64) rsm.Seat {
	if !m.seated() {
		m.id = e.identify(c)
	}
	e.lastSeat++
	m.seats = append(m.seats, seat{id: e.lastSeat, disk: protocol.UUID(c.GetDisk())})
	// A pending seat is nothing to Raft and can go at once, so a node that
	// keeps starting on a blank disk cannot pile seats up.
	if n := len(m.seats); n > 1 && m.seats[n-2].role == none {
		e.bury(m, m.seats[n-2].id, unixTime)
	}
	return e.lastSeat
}

// identify returns the UUID of a member that no disk holds: the one that it
// insists on, or the one that its name last had, or the one that it minted.
func (s *state) identify(c *wire.Claim) uuid.UUID {
	id := protocol.UUID(c.GetId())
	if c.GetIdFixed() {
		return id
	}
	if t := s.tombstoneOf(c.GetNameKey()); t != nil && s.memberByID(protocol.UUID(t.GetId())) == nil {
		return protocol.UUID(t.GetId())
	}
	for s.memberByID(id) != nil {
		id = uuid.NewSHA1(id, c.GetDisk())
	}
	return id
}

// rename gives m a name that is free, or its own, wherever m is referred to.
func (e *edit) rename(m *member, name memberName) {
	old := m.key
	if m.name, m.key = name.text, name.key; old == name.key {
		return
	}
	slices.SortFunc(e.members, func(a, b *member) int { return cmp.Compare(a.key, b.key) })
	for _, other := range e.members {
		if slices.Contains(other.goal.waits, old) {
			other.goal.waits = without(append(other.goal.waits, name.key), old)
		}
	}
	for i, op := range e.running {
		if at := slices.IndexFunc(op.wants, func(w want) bool { return w.key == old }); at >= 0 {
			renamed := *op
			renamed.wants = slices.Clone(op.wants)
			renamed.wants[at].key = name.key
			e.running[i] = &renamed
		}
	}
}

// found seats the founders of a cluster.
func (e *edit) found(founders []*wire.Claim) error {
	for _, c := range founders {
		if err := checkIDs(c); err != nil {
			return err
		}
		id, disk := protocol.UUID(c.GetId()), protocol.UUID(c.GetDisk())
		for other, st := range e.seats() {
			if other.key == c.GetNameKey() || other.id == id || st.disk == disk {
				return rsm.Errorf(membership.ErrNameTaken, "the founders %s and %s have the same name, UUID or disk", quote(other.name), quote(c.GetName()))
			}
		}
		e.lastSeat++
		m := e.enter(memberName{c.GetName(), c.GetNameKey()})
		m.id, m.goal = id, entry{role: voter, before: voter}
		m.seats = []seat{{id: e.lastSeat, disk: disk, details: detailsOf(c), role: voter, since: e.index, proven: true}}
	}
	e.version++
	return e.checkGoal()
}
