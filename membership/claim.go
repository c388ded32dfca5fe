package membership

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
)

// CheckClaim is for packages raftnode and client. It vets a claim to a place in the
// cluster without looking at any state.
func CheckClaim(c *wire.Claim) error {
	if err := checkName(c.GetName(), c.GetNameKey()); err != nil {
		return err
	}
	if err := checkIDs(c); err != nil {
		return err
	}
	if err := checkLine("the address", c.GetAddress(), maxAddressBytes); err != nil {
		return err
	}
	if err := checkLine("the zone", c.GetZone(), maxZoneBytes); err != nil {
		return err
	}
	if err := checkLine("the machine's name", c.GetMachine(), maxMachineBytes); err != nil {
		return err
	}
	return checkTags(c.GetTags())
}

func checkIDs(c *wire.Claim) error {
	if asID(c.GetId()) == uuid.Nil || asID(c.GetDisk()) == uuid.Nil {
		return rsm.Errorf(rsm.ErrInvalid, "the UUIDs of %s and of its disk must each be 16 bytes, not all zero", quote(c.GetName()))
	}
	return nil
}

func checkTags(tags []*wire.Tag) error {
	size := 0
	for _, tag := range tags {
		size += len(tag.GetKey()) + len(tag.GetValue())
	}
	if size > maxTagBytes {
		return rsm.Errorf(rsm.ErrLimit, "the tags take %d bytes; the limit is %d a member", size, maxTagBytes)
	}
	for i, tag := range tags {
		if tag.GetKey() == "" {
			return rsm.Errorf(rsm.ErrInvalid, "the tag with the value %q has no key", tag.GetValue())
		}
		if i > 0 && tags[i-1].GetKey() >= tag.GetKey() {
			return rsm.Errorf(rsm.ErrInvalid, "the tag %q is repeated or out of order", tag.GetKey())
		}
		if err := checkLine("the tag key", tag.GetKey(), maxTagBytes); err != nil {
			return err
		}
		if err := checkText("the tag value", tag.GetValue(), maxTagBytes); err != nil {
			return err
		}
	}
	return nil
}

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

func (m *member) server(st *seat) *wire.Server {
	return &wire.Server{Seat: uint64(st.id), Name: m.name, Address: st.address}
}

// judge returns the verdict on a claim, and the member that the disk is or
// would become part of, if the state has it.
func (s *state) judge(c *wire.Claim) (wiring.Verdict, *member) {
	disk := asID(c.GetDisk())
	for m, st := range s.seats() {
		if st.disk == disk {
			return s.judgeSeated(c, m, st), m
		}
	}
	if t := s.lastTombstone(func(t *tombstone) bool { return asID(t.GetDisk()) == disk }); t != nil {
		return s.judgeBuried(c, t.Tombstone), nil
	}
	return s.judgeBlank(c)
}

func (s *state) judgeSeated(c *wire.Claim, m *member, st *seat) wiring.Verdict {
	if id := asID(c.GetId()); c.GetIdFixed() && id != m.id {
		return wiring.Verdict{Err: rsm.Errorf(rsm.ErrInvalid, "this directory belongs to %s, whose UUID is %s, not %s; "+
			"configure that UUID or none, or use another directory", quote(m.name), m.id, id)}
	}
	// A disk that is being succeeded has no say in the name, or the two would
	// rename each other in turns.
	renamed := st == m.current() && (c.GetName() != m.name || c.GetNameKey() != m.key)
	if other := s.member(c.GetNameKey()); renamed && other != nil && other != m {
		return wiring.Verdict{Err: nameTaken(m, other)}
	}
	return wiring.Verdict{Seat: st.id, Outdated: renamed || !st.equal(detailsOf(c))}
}

func nameTaken(m, other *member) error {
	holder := "a membership operation has named it"
	if other.seated() {
		holder = "it belongs to " + other.id.String()
	}
	return rsm.Errorf(ErrNameTaken, "the member %s, %s, cannot take the name %s: %s; keep the old name or choose another",
		quote(m.name), m.id, quote(other.name), holder)
}

// judgeBuried never lets a dropped disk displace another, nor the policy
// bring it back.
func (s *state) judgeBuried(c *wire.Claim, t *wire.Tombstone) wiring.Verdict {
	holder := s.member(c.GetNameKey())
	if c.GetIdFixed() {
		holder = cmp.Or(s.memberByID(asID(c.GetId())), holder)
	}
	v := wiring.Verdict{Tombstone: t}
	switch {
	case holder.seated() && holder.wanted():
		v.Waiting = fmt.Sprintf("%v; another disk holds %s, so stop this node, or start it on an empty directory to succeed that one",
			wiring.RemovalError(t), quote(holder.name))
	case holder.wanted():
		v.Wanted = true
	default:
		v.Waiting = fmt.Sprintf("%v; add %s to bring it back", wiring.RemovalError(t), quote(c.GetName()))
	}
	return v
}

func (s *state) judgeBlank(c *wire.Claim) (wiring.Verdict, *member) {
	m, id := s.member(c.GetNameKey()), asID(c.GetId())
	if owner := s.memberByID(id); c.GetIdFixed() && owner != nil {
		if m != nil && m != owner {
			return wiring.Verdict{Err: nameTaken(owner, m)}, nil
		}
		m = owner
	}
	switch {
	case s.version == 0:
		return wiring.Verdict{Waiting: "the cluster has not been founded yet"}, nil
	case m.seated() && !m.wanted():
		return wiring.Verdict{Waiting: fmt.Sprintf("%s is leaving the cluster, as asked by %q; add it to keep it", quote(m.name), m.goal.by)}, m
	case !m.wanted() && (m != nil || !s.policy.Open):
		return wiring.Verdict{Waiting: s.notAdded(c)}, m
	case m.seated() && c.GetIdFixed() && id != m.id:
		return wiring.Verdict{Err: rsm.Errorf(ErrNameTaken, "the name %s belongs to %s, not to %s; "+
			"configure that UUID or none, or choose another name", quote(m.name), m.id, id)}, m
	case m == nil && s.wanted(Learner) >= maxLearners:
		return wiring.Verdict{Err: rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d learners; remove one first", maxLearners)}, m
	case !m.seated() && s.count((*member).seated) >= maxSeated:
		return wiring.Verdict{Err: rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d members with a log, "+
			"counting those about to leave; remove one first", maxSeated)}, m
	}
	v := wiring.Verdict{Wanted: true}
	for holder, st := range s.seats() {
		if holder == m && st.id > m.goal.retire && !st.abandoned {
			v.Holders = append(v.Holders, m.server(st))
		}
	}
	return v, m
}

func (s *state) notAdded(c *wire.Claim) string {
	if t := s.tombstoneOf(c.GetNameKey()); t != nil && !t.GetSucceeded() {
		return fmt.Sprintf("%v; add %s to bring it back", wiring.RemovalError(t.Tombstone), quote(c.GetName()))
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
		return wiring.RemovalError(v.Tombstone)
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
		e.rename(m, Name{c.GetName(), c.GetNameKey()})
	}
	e.version++
	e.settle()
	return nil
}

// invite adds a stranger to the goal, as the open policy asks.
func (e *edit) invite(c *wire.Claim) (*member, error) {
	err := e.submit(&wire.MembershipRequest{
		Kind: kindAddLearner, Key: policyKey(e.lastSeat+1, asID(c.GetDisk())), Reason: "admission is open",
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
	m.seats = append(m.seats, seat{id: e.lastSeat, disk: asID(c.GetDisk())})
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
	id := asID(c.GetId())
	if c.GetIdFixed() {
		return id
	}
	if t := s.tombstoneOf(c.GetNameKey()); t != nil && s.memberByID(asID(t.GetId())) == nil {
		return asID(t.GetId())
	}
	for s.memberByID(id) != nil {
		id = uuid.NewSHA1(id, c.GetDisk())
	}
	return id
}

// rename gives m a name that is free, or its own, wherever m is referred to.
func (e *edit) rename(m *member, name Name) {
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
		id, disk := asID(c.GetId()), asID(c.GetDisk())
		for other, st := range e.seats() {
			if other.key == c.GetNameKey() || other.id == id || st.disk == disk {
				return rsm.Errorf(ErrNameTaken, "the founders %s and %s have the same name, UUID or disk", quote(other.name), quote(c.GetName()))
			}
		}
		e.lastSeat++
		m := e.enter(Name{c.GetName(), c.GetNameKey()})
		m.id, m.goal = id, entry{role: Voter, before: Voter}
		m.seats = []seat{{id: e.lastSeat, disk: disk, details: detailsOf(c), role: Voter, since: e.index, proven: true}}
	}
	e.version++
	return e.checkGoal()
}
