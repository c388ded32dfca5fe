package membersvc

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// From boundedProtocol the oldest tombstones are deleted. That lets no seat return: seats are
// numbered in order, so one up to lastSeat that is not in the roster was dropped.
//
// A name keeps maxTombstonesPerName of its removals, and as many of its changes of disk. So a node
// that keeps restarting on a blank disk displaces only its own. Replicas must agree on these numbers.
const (
	boundedProtocol      = 2
	maxTombstones        = 1024
	maxTombstonesPerName = 4
)

// tombstone records who dropped a seat, when and why, and the UUID that its name had.
type tombstone struct {
	*wire.Tombstone
	// role is what the member was before it was asked to leave.
	role membership.Role
}

func (s *state) searchTombstone(id rsm.Seat) (int, bool) {
	return slices.BinarySearchFunc(s.tombstones, id, func(t tombstone, id rsm.Seat) int {
		return cmp.Compare(rsm.Seat(t.GetSeat()), id)
	})
}

// lastTombstone returns the newest tombstone that matches, or nil.
func (s *state) lastTombstone(match func(*tombstone) bool) *tombstone {
	for i := len(s.tombstones) - 1; i >= 0; i-- {
		if t := &s.tombstones[i]; match(t) {
			return t
		}
	}
	return nil
}

// tombstoneOf returns the newest tombstone with the given name key, or nil.
func (s *state) tombstoneOf(key string) *tombstone {
	return s.lastTombstone(func(t *tombstone) bool { return t.GetNameKey() == key })
}

// trimTombstones deletes the tombstones that are past the limits. Old is the state before the edit.
func (e *edit) trimTombstones(old *state) {
	// Rank puts this edit's tombstones first, and changes of disk, which say the least, last.
	rank := func(t tombstone) int {
		if _, existed := old.searchTombstone(rsm.Seat(t.GetSeat())); !existed {
			return 0
		} else if t.GetSucceeded() {
			return 2
		}
		return 1
	}
	ranked := slices.SortedFunc(slices.Values(e.tombstones), func(a, b tombstone) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.GetUnixTime(), a.GetUnixTime()), cmp.Compare(b.GetSeat(), a.GetSeat()))
	})
	type kind struct {
		key       string
		succeeded bool
	}
	counts := map[kind]int{}
	ranked = slices.DeleteFunc(ranked, func(t tombstone) bool {
		k := kind{t.GetNameKey(), t.GetSucceeded()}
		counts[k]++
		return counts[k] > maxTombstonesPerName
	})
	e.tombstones = slices.SortedFunc(slices.Values(ranked[:min(len(ranked), maxTombstones)]), func(a, b tombstone) int {
		return cmp.Compare(a.GetSeat(), b.GetSeat())
	})
}

// saveTombstones writes the tombstones that s has and old lacks, and deletes those that only old has.
func (s *state) saveTombstones(tx *rsm.Tx, old *state) {
	for _, t := range s.tombstones {
		if _, ok := old.searchTombstone(rsm.Seat(t.GetSeat())); !ok {
			writeRecord(tx, string(numbered(tombstonePrefix, t.GetSeat())), &wire.MembershipTombstoneRecord{Tombstone: t.Tombstone, Role: uint32(t.role)})
		}
	}
	for _, t := range old.tombstones {
		if _, ok := s.searchTombstone(rsm.Seat(t.GetSeat())); !ok {
			tx.Delete(numbered(tombstonePrefix, t.GetSeat()))
		}
	}
}
