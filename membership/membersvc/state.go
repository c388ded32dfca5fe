package membersvc

import (
	"cmp"
	"iter"
	"slices"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// state is the roster, the goal and the running operations after one command. It never changes
// once it is built: a command makes the next state through an [edit].
//
// The seats in the state are the source of Raft's configuration. Every other copy is derived from
// [state.configuration]: Service.commit passes that to [rsm.Tx.Reconfigure], the applier stores it
// in the same transaction, and the core then gives it to Raft. The configuration in a log entry is
// only a proposal, which has no effect if Apply rejects the entry's command.
type state struct {
	// version counts the changes of the roster: seats, roles, names and details.
	version uint64
	// revision counts the commands that were applied, and index is the log index of the latest.
	revision, index uint64

	lastSeat rsm.Seat
	// lastOperation counts the operations that have started, and lastOutcome those that have ended.
	lastOperation, lastOutcome uint64
	policy                     protocol.Policy

	members    []*member    // Sorted by key.
	running    []*operation // Sorted by number.
	tombstones []tombstone  // Sorted by seat.
	// refusals are sorted by name key, and shared between states.
	refusals []*wire.MembershipRefusal
}

// Short names for the roles, which this package uses throughout.
const (
	none    membership.Role = 0
	voter                   = membership.Voter
	learner                 = membership.Learner
)

var quote = protocol.Quote

// member is one name, with its seats in the roster and its entry in the goal.
type member struct {
	// key is the form of the name that is compared. See [membership.Name.Key].
	key, name string
	// id is zero, and seats is empty, until a node has claimed the name.
	id uuid.UUID
	// seats are oldest first, and at most one is a voter. There are several only during a
	// succession, in which a new disk (the successor) takes over from an old one.
	seats []seat
	goal  goalEntry
}

// seat is a Raft node ID, tied to one disk (a data directory).
type seat struct {
	id   rsm.Seat
	disk uuid.UUID
	details

	// role is none while the seat is pending, which means not yet in Raft's configuration. In a
	// joint configuration, role is for the incoming half, and outgoing marks the outgoing voters.
	role     membership.Role
	outgoing bool
	// since is the index of the entry that last added or promoted the seat. Proven means that the
	// leader has seen the node apply that entry.
	since  uint64
	proven bool
	// abandoned is set on a new disk's seat if the member's move to that disk was cancelled. The
	// seat is then dropped.
	abandoned bool
	// handovers counts the times that the policy has transferred leadership to the seat, or tried to,
	// since it last kept it. See [state.holdDown].
	handovers uint32
}

// details is the part of a seat that its node can update by sending another claim.
type details struct {
	address, zone string
	tags          []*wire.Tag
	protocol      uint32
	// The name and version of the user's state machine in the node's build.
	machine        string
	machineVersion uint32
}

// goalEntry is the goal for one name.
type goalEntry struct {
	// role is the target role. It is none for a member that is to leave.
	role membership.Role
	// waits has the sorted name keys of the newcomers that must have their roles before this member
	// gains or loses its vote, or is dropped. A key is deleted when that newcomer has its role.
	waits []string
	// edited is the state's revision when this entry last changed. A step that promotes, demotes or
	// drops the member is rejected if it was planned before that.
	edited uint64

	// owner is the number of the operation that last changed the entry, and before is the member's
	// established role at that time. Undoing the operation restores that role.
	owner  uint64
	before membership.Role

	// origin says who asked for this entry and why. It is copied to the tombstone if the member is
	// removed.
	origin
	succession
}

// succession is a request to move a member to a new disk: a Replace of the member with itself.
type succession struct {
	// retire is the seat that must give way to a newer one, and retiredBy is the number of the
	// operation that asks for it. Both are zero if none does.
	retire    rsm.Seat
	retiredBy uint64
}

// find returns the first item that matches, or nil.
func find[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

func count[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

// member returns the member with the given name key, or nil.
func (s *state) member(key string) *member {
	return find(s.members, func(m *member) bool { return m.key == key })
}

// seatsWhere returns the sorted IDs of the seats that match.
func (s *state) seatsWhere(match func(*member, *seat) bool) (ids []rsm.Seat) {
	for m, st := range s.seats() {
		if match(m, st) {
			ids = append(ids, st.id)
		}
	}
	slices.Sort(ids)
	return ids
}

// memberByID returns the seated member with the given UUID, or nil.
func (s *state) memberByID(id uuid.UUID) *member {
	return find(s.members, func(m *member) bool { return m.seated() && m.id == id })
}

func (s *state) seats() iter.Seq2[*member, *seat] {
	return func(yield func(*member, *seat) bool) {
		for _, m := range s.members {
			for i := range m.seats {
				if !yield(m, &m.seats[i]) {
					return
				}
			}
		}
	}
}

// seat returns a seat and its member, or nils.
func (s *state) seat(id rsm.Seat) (*member, *seat) {
	for m, st := range s.seats() {
		if st.id == id {
			return m, st
		}
	}
	return nil, nil
}

// nameOf returns the name of a seat's member, or "".
func (s *state) nameOf(id rsm.Seat) string {
	if m, _ := s.seat(id); m != nil {
		return m.name
	}
	return ""
}

// joint reports whether the configuration is joint.
func (s *state) joint() bool { return s.seatsWhere(isOutgoing) != nil }

func anySeat(*member, *seat) bool         { return true }
func isOutgoing(_ *member, st *seat) bool { return st.outgoing }

// configuration returns the Raft configuration that the roster implies.
func (s *state) configuration() rsm.Configuration {
	return rsm.Configuration{
		Voters:   s.seatsWhere(func(_ *member, st *seat) bool { return st.role == voter }),
		Learners: s.seatsWhere(func(_ *member, st *seat) bool { return st.role == learner }),
		Outgoing: s.seatsWhere(isOutgoing),
	}
}

// wanted returns how many names have the given role in the goal.
func (s *state) wanted(role membership.Role) int {
	return count(s.members, func(m *member) bool { return m.goal.role == role })
}

// seated reports whether the member has a seat. The member may be nil.
func (m *member) seated() bool { return m != nil && len(m.seats) > 0 }

// lastSeat returns the member's newest seat that matches, or nil.
func (m *member) lastSeat(match func(seat) bool) *seat {
	for i, st := range slices.Backward(m.seats) {
		if match(st) {
			return &m.seats[i]
		}
	}
	return nil
}

// wanted reports whether the goal gives the name a role. The member may be nil.
func (m *member) wanted() bool { return m != nil && m.goal.role != none }

// current returns the member's newest seat, or nil. It ignores the seat of a new disk if the move
// to that disk was cancelled.
func (m *member) current() *seat { return m.lastSeat(func(st seat) bool { return !st.abandoned }) }

// targetSeat returns the seat that is to get the member's role in the goal. That is its current
// seat, or nil if the member is to move to a new disk that has no seat yet.
func (m *member) targetSeat() *seat {
	return m.lastSeat(func(st seat) bool { return !st.abandoned && st.id > m.goal.retire })
}

// votingSeat returns the member's seat that is a voter, or nil. In a joint configuration, only the
// incoming half counts.
func (m *member) votingSeat() *seat {
	return m.lastSeat(func(st seat) bool { return st.role == voter })
}

// activeSeat returns the seat whose health is reported as the member's.
func (m *member) activeSeat() *seat { return cmp.Or(m.votingSeat(), m.current()) }

func (m *member) votes() bool { return m.votingSeat() != nil }

// arrived reports whether a newcomer has taken up the given role, so that other members need not
// wait for it. A voter always has. For the role of learner, a proven seat is enough.
func (m *member) arrived(role membership.Role) bool {
	return m.votes() || role == learner && slices.ContainsFunc(m.seats, func(st seat) bool { return st.proven })
}

// establishedRole returns the member's role, not counting the temporary role of learner that a
// voter has while it joins or leaves. It returns none for a newcomer that awaits its promotion, and
// for a demoted voter that awaits its removal.
func (m *member) establishedRole() membership.Role {
	switch {
	case m.votes():
		return voter
	case m.seated() && m.goal.before == learner, m.goal.role == learner && m.arrived(learner):
		return learner
	}
	return none
}

// holds returns the seat's role, counting a voter in either half of a joint configuration as a voter.
func (st *seat) holds() membership.Role {
	if st.outgoing {
		return voter
	}
	return st.role
}
