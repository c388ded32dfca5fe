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
		slices.EqualFunc(d.tags, o.tags, sameTag)
}

func sameTag(a, b *wire.Tag) bool { return a.GetKey() == b.GetKey() && a.GetValue() == b.GetValue() }

// Verdict is what the roster and the goal say about a claim, which is a node's request for a seat.
type Verdict struct {
	// Seat is the seat that the node's disk already has, or zero.
	Seat rsm.Seat
	// Outdated means that the disk has a seat, but the claim's name, address, zone, tags or
	// versions differ from the roster's. Applying the claim updates the roster.
	Outdated bool
	// Tombstone is set if the disk's seat was dropped.
	Tombstone *wire.Tombstone
	// Wanted means that the cluster would give the node a new seat. If its disk has never had one,
	// applying the claim does so. If Tombstone is set, the node should first set its data aside,
	// and claim again with an empty disk.
	Wanted bool
	// Holders are the seats that now have the claim's name or UUID, and are listed only if Wanted
	// is set. The claim must not be proposed while one of them answers. A seat is left out if a
	// Replace of the member with itself has asked for it to be replaced.
	Holders []*wire.Server
	// Waiting says why the node has no seat and cannot be given one yet, and what to do about it.
	Waiting string
	// Err is a permanent refusal.
	Err error

	// member is the member that the disk belongs to or would join, if the state has it.
	member *member
}

// Judge says what applying a claim to this roster would do. Apply uses it too.
func (v RosterView) Judge(c *wire.Claim) Verdict {
	s, disk := v.state, protocol.UUID(c.GetDisk())
	for m, st := range s.seats() {
		if st.disk == disk {
			return s.seatedVerdict(c, m, st)
		}
	}
	if t := s.lastTombstone(func(t *tombstone) bool { return protocol.UUID(t.GetDisk()) == disk }); t != nil {
		return s.droppedVerdict(c, proto.CloneOf(t.Tombstone))
	}
	return s.blankVerdict(c)
}

// JudgeRequest is Judge for the claim in a request to join. The request names the seat that its
// directory has had, so a removed directory is known even if its tombstone is no longer kept.
func (v RosterView) JudgeRequest(r *wire.JoinRequest) Verdict {
	if t := v.Tombstone(rsm.Seat(r.GetSeat())); t != nil {
		return v.state.droppedVerdict(r.GetClaim(), t)
	}
	return v.Judge(r.GetClaim())
}

// seatedVerdict judges a claim from a disk that already has a seat: st, of the member m.
func (s *state) seatedVerdict(c *wire.Claim, m *member, st *seat) Verdict {
	if id := protocol.UUID(c.GetId()); c.GetIdFixed() && id != m.id {
		return Verdict{Err: rsm.Errorf(rsm.ErrInvalid, "this directory belongs to %s, whose UUID is %s, not %s; "+
			"configure that UUID or none, or use another directory", quote(m.name), m.id, id)}
	}
	// Only the current seat can rename the member. Otherwise an old disk and its successor, with
	// different names, would keep renaming it in turn.
	renamed := st == m.current() && (c.GetName() != m.name || c.GetNameKey() != m.key)
	if other := s.member(c.GetNameKey()); renamed && other != nil && other != m {
		return Verdict{Err: nameTaken(m, other)}
	}
	return Verdict{Seat: st.id, Outdated: renamed || !st.equal(detailsOf(c)), member: m}
}

func nameTaken(m, other *member) error {
	holder := "a membership operation is using it"
	if other.seated() {
		holder = "it belongs to " + other.id.String()
	}
	return rsm.Errorf(membership.ErrNameTaken, "the member %s, %s, cannot take the name %s: %s; keep the old name or choose another",
		quote(m.name), m.id, quote(other.name), holder)
}

// droppedVerdict judges a claim from a disk whose seat was dropped, with the tombstone t. Such a
// disk never displaces another, and Policy.Open does not readmit it.
func (s *state) droppedVerdict(c *wire.Claim, t *wire.Tombstone) Verdict {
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

// blankVerdict judges a claim from a disk that has never had a seat.
func (s *state) blankVerdict(c *wire.Claim) Verdict {
	m, id := s.member(c.GetNameKey()), protocol.UUID(c.GetId())
	if owner := s.memberByID(id); c.GetIdFixed() && owner != nil {
		if m != nil && m != owner {
			return Verdict{Err: nameTaken(owner, m)}
		}
		m = owner
	}
	switch {
	case s.version == 0:
		return Verdict{Waiting: "the cluster has not been founded yet"}
	case m.seated() && !m.wanted():
		return Verdict{Waiting: fmt.Sprintf("%s is leaving the cluster, as asked by %q; add it to keep it", quote(m.name), m.goal.by)}
	case !m.wanted() && (m != nil || !s.policy.Open):
		if t := s.tombstoneOf(c.GetNameKey()); t != nil && !t.GetSucceeded() {
			return Verdict{Waiting: fmt.Sprintf("%v; add %s to bring it back", RemovalError(t.Tombstone), quote(c.GetName()))}
		}
		return Verdict{Waiting: quote(c.GetName()) + " has not been added to the cluster yet; add it, or replace a member with it"}
	case m.seated() && c.GetIdFixed() && id != m.id:
		return Verdict{Err: rsm.Errorf(membership.ErrNameTaken, "the name %s belongs to %s, not to %s; "+
			"configure that UUID or none, or choose another name", quote(m.name), m.id, id)}
	case m == nil && s.wanted(learner) >= protocol.MaxLearners:
		return Verdict{Err: rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d learners; remove one first", protocol.MaxLearners)}
	case !m.seated() && count(s.members, (*member).seated) >= protocol.MaxSeated:
		return Verdict{Err: rsm.Errorf(rsm.ErrLimit, "the cluster has reached its limit of %d members with a log, "+
			"counting those about to leave; remove one first", protocol.MaxSeated)}
	}
	v := Verdict{Wanted: true, member: m}
	for holder, st := range s.seats() {
		if holder == m && st.id > m.goal.retire && !st.abandoned {
			v.Holders = append(v.Holders, m.server(st))
		}
	}
	return v
}

// applyClaim gives a seat to a disk that has never had one, or updates the seat that a disk has.
func (e *edit) applyClaim(a *wire.MembershipAdmission) error {
	c := a.GetClaim()
	v := RosterView{e.state}.Judge(c)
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
			return rsm.Errorf(errStale, "another disk claimed %s just now, from %q; try again", quote(holder.GetName()), holder.GetAddress())
		}
	}
	if v.member == nil { // The name is unknown and Policy.Open is set, so add it to the goal.
		v.member = e.enter(c.GetNameKey(), c.GetName())
		if err := e.submit(&wire.MembershipRequest{
			Kind: wire.MembershipRequest_ADD_LEARNER, Members: []*wire.MembershipRef{v.member.ref()},
			Key: fmt.Sprintf("policy-%d-%s", e.lastSeat+1, protocol.UUID(c.GetDisk())), Reason: "admission is open",
		}, thePolicy); err != nil {
			return err
		}
	}
	if v.Seat == 0 {
		v.Seat = e.addSeat(v.member, c, a.GetUnixTime())
	}
	m, st := e.seat(v.Seat)
	if st.details = detailsOf(c); st == m.current() {
		e.rename(m, c.GetNameKey(), c.GetName())
	}
	e.version++
	e.settle()
	return nil
}

// addSeat gives m a new seat for the claim's disk. The seat is pending: it is not yet in Raft's
// configuration.
func (e *edit) addSeat(m *member, c *wire.Claim, unixTime int64) rsm.Seat {
	if !m.seated() {
		m.id = e.chooseID(c)
	}
	e.clearRefusal(c.GetNameKey())
	e.lastSeat++
	m.seats = append(m.seats, seat{id: e.lastSeat, disk: protocol.UUID(c.GetDisk())})
	// An earlier pending seat is not in Raft's configuration, so it can be dropped at once. That
	// stops a node that keeps restarting on a blank disk from accumulating seats.
	if n := len(m.seats); n > 1 && m.seats[n-2].role == none {
		e.removeSeat(m, m.seats[n-2].id, unixTime)
	}
	return e.lastSeat
}

// chooseID returns the UUID for a member that has no seat. It prefers the UUID that the node was
// configured with, then the UUID of the last member with that name, then the UUID that the node
// generated.
func (s *state) chooseID(c *wire.Claim) uuid.UUID {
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

// rename changes m's name, and every reference to its name key (the normalised name). No other
// member may have the new key.
func (e *edit) rename(m *member, key, name string) {
	old := m.key
	if m.name, m.key = name, key; old == key {
		return
	}
	slices.SortFunc(e.members, func(a, b *member) int { return cmp.Compare(a.key, b.key) })
	for _, other := range e.members {
		if slices.Contains(other.goal.waits, old) {
			other.goal.waits = without(append(other.goal.waits, key), old)
		}
	}
	for i, op := range e.running {
		if at := slices.IndexFunc(op.wants, func(w want) bool { return w.key == old }); at >= 0 {
			renamed := *op
			renamed.wants = slices.Clone(op.wants)
			renamed.wants[at].key = key
			e.running[i] = &renamed
		}
	}
}

// ClaimCommand returns the command that proposes a claim. Once it is applied, [RosterView.Judge]
// shows the claimant's seat. Probed lists the seats that were found not to answer. The claim is
// rejected if any other seat holds its name.
func ClaimCommand(c *wire.Claim, probed []rsm.Seat, now time.Time) (rsm.Command, error) {
	admission := &wire.MembershipAdmission{Claim: c, Probed: convert[uint64](probed), UnixTime: now.Unix()}
	body, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Admission{Admission: admission}})
	if err = cmp.Or(CheckClaim(c), err); err != nil {
		return rsm.Command{}, rsm.NotApplied(err)
	}
	return rsm.Command{Service: rsm.Membership, Body: body, Repeatable: true}, nil
}
