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

// state is the roster, the goal and the running operations after one command.
// It never changes once built: a command makes the next one through an [edit].
type state struct {
	// version counts the changes of the roster: seats, roles, names, details.
	version uint64
	// revision counts the commands that were applied, and index is the entry
	// of the latest.
	revision, index uint64

	lastSeat                   rsm.Seat
	lastOperation, lastOutcome uint64
	policy                     protocol.Policy

	members    []*member    // By key.
	running    []*operation // By number.
	tombstones []tombstone  // By seat.
}

// Short names for the roles, which this package uses throughout.
const (
	none    membership.Role = 0
	voter                   = membership.Voter
	learner                 = membership.Learner
)

var quote = protocol.Quote

// memberName is a name as it was spelled, and the key by which it is compared.
type memberName struct{ text, key string }

// member is one name, with what the roster holds and the goal asks for it.
type member struct {
	key, name string
	// id is zero, and seats empty, until a disk has claimed the name.
	id uuid.UUID
	// seats are oldest first. There are several only during a succession,
	// and at most one of them is a voter.
	seats []seat
	goal  entry
}

// seat is one disk's place in Raft.
type seat struct {
	id   rsm.Seat
	disk uuid.UUID
	details

	// role is none while the seat is pending: not yet in Raft's configuration.
	// In a joint configuration it is the role in the incoming half, and
	// outgoing says that the seat votes in the other.
	role     membership.Role
	outgoing bool
	// since is the entry that last raised the role, and proven says that the
	// disk is known to have applied it.
	since  uint64
	proven bool
	// abandoned marks a successor whose succession was cancelled.
	abandoned bool
}

// details is what a disk may change about its seat by claiming it again.
type details struct {
	address, zone string
	tags          []*wire.Tag
	protocol      uint32
	// The user's machine, as the disk's build has it.
	machine        string
	machineVersion uint32
}

// entry is what the goal asks of one name.
type entry struct {
	// role is none for a name that is to leave.
	role membership.Role
	// waits holds the sorted keys of the newcomers without which this name's
	// vote does not change, nor its seat go. They drop out as they arrive.
	waits []string
	// before is the name's standing when owner, the number of an operation,
	// took the entry. An undo goes back to it.
	before membership.Role
	owner  uint64
	// edited is the revision of the last edit, which voids older plans.
	edited uint64
	// by and reason go on the tombstone.
	by, reason string
	byPolicy   bool
	// retire, while the operation retiredBy replaces the member by itself, is
	// the seat that must give way to a newer one.
	retire    rsm.Seat
	retiredBy uint64
}

// tombstone is kept for good, so that a disk learns of its removal however
// long it was away.
type tombstone struct {
	*wire.Tombstone
	// role is what the member was before it was asked to leave.
	role membership.Role
}

func (s *state) search(key string) (int, bool) {
	return slices.BinarySearchFunc(s.members, key, func(m *member, key string) int {
		return cmp.Compare(m.key, key)
	})
}

// member returns the member with the given name key, or nil.
func (s *state) member(key string) *member {
	if i, ok := s.search(key); ok {
		return s.members[i]
	}
	return nil
}

// memberByID returns the seated member with the given UUID, or nil.
func (s *state) memberByID(id uuid.UUID) *member {
	for _, m := range s.members {
		if m.seated() && m.id == id {
			return m
		}
	}
	return nil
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

func (s *state) joint() bool {
	for _, st := range s.seats() {
		if st.outgoing {
			return true
		}
	}
	return false
}

// configuration returns Raft's view of the roster.
func (s *state) configuration() rsm.Configuration {
	var c rsm.Configuration
	for _, st := range s.seats() {
		if st.role == voter {
			c.Voters = append(c.Voters, st.id)
		}
		if st.role == learner {
			c.Learners = append(c.Learners, st.id)
		}
		if st.outgoing {
			c.Outgoing = append(c.Outgoing, st.id)
		}
	}
	slices.Sort(c.Voters)
	slices.Sort(c.Learners)
	slices.Sort(c.Outgoing)
	return c
}

// count returns how many members match.
func (s *state) count(match func(*member) bool) int {
	n := 0
	for _, m := range s.members {
		if match(m) {
			n++
		}
	}
	return n
}

// wanted returns how many names the goal asks to have the given role.
func (s *state) wanted(role membership.Role) int {
	return s.count(func(m *member) bool { return m.goal.role == role })
}

func (s *state) searchTombstone(id rsm.Seat) (int, bool) {
	return slices.BinarySearchFunc(s.tombstones, id, func(t tombstone, id rsm.Seat) int {
		return cmp.Compare(rsm.Seat(t.GetSeat()), id)
	})
}

// lastTombstone returns the matching tombstone of the newest seat, or nil.
func (s *state) lastTombstone(match func(*tombstone) bool) *tombstone {
	for i := len(s.tombstones) - 1; i >= 0; i-- {
		if t := &s.tombstones[i]; match(t) {
			return t
		}
	}
	return nil
}

func (s *state) tombstoneOf(key string) *tombstone {
	return s.lastTombstone(func(t *tombstone) bool { return t.GetNameKey() == key })
}

// seated reports whether a disk holds the name. The member may be nil.
func (m *member) seated() bool { return m != nil && len(m.seats) > 0 }

// wanted reports whether the goal gives the name a role. The member may be nil.
func (m *member) wanted() bool { return m != nil && m.goal.role != none }

// current returns the seat that is to stay: the newest that was not abandoned.
func (m *member) current() *seat {
	for i := len(m.seats) - 1; i >= 0; i-- {
		if !m.seats[i].abandoned {
			return &m.seats[i]
		}
	}
	return nil
}

// candidate returns the current seat, or nil if the goal asks for a newer one.
func (m *member) candidate() *seat {
	if st := m.current(); st != nil && st.id > m.goal.retire {
		return st
	}
	return nil
}

// voter returns the seat that holds the member's vote, or nil. A joint change
// counts as made.
func (m *member) votingSeat() *seat {
	for i := range m.seats {
		if m.seats[i].role == voter {
			return &m.seats[i]
		}
	}
	return nil
}

func (m *member) votes() bool { return m.votingSeat() != nil }

// arrived reports whether the member has at least the given role.
func (m *member) arrived(role membership.Role) bool {
	return m.votes() || role == learner && slices.ContainsFunc(m.seats, func(st seat) bool { return st.proven })
}

// standing returns the role that the member holds in its own right. A learner
// that is only on its way to a vote, or on its way out, has none.
func (m *member) standing() membership.Role {
	switch {
	case m.votes():
		return voter
	case m.seated() && m.goal.before == learner, m.goal.role == learner && m.arrived(learner):
		return learner
	}
	return none
}

// holds returns the seat's role for as long as any part of Raft counts on it.
func (st *seat) holds() membership.Role {
	if st.outgoing {
		return voter
	}
	return st.role
}
