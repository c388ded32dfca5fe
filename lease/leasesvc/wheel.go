package leasesvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

const (
	tickBits  = 24 // A slot of the lowest level is 2^24 ns wide, about 17 ms.
	levelBits = 6  // A slot of each further level is 64 times as wide.
	levels    = 6  // A slot of the highest is 208 days wide.

	// slotsPerLevel is the number of slots in each level of the timer wheel. A whole level spans as
	// much time as two slots of the level above.
	slotsPerLevel = 2 << levelBits
	wheelSlots    = levels * slotsPerLevel

	// turnLength is how many IDs the wheel or the backlog pops from one list before it moves on to
	// the next list.
	turnLength = 32
)

// wheel is a hierarchical timer wheel that holds only IDs. When an ID fires, the index looks its
// lease up, and puts the ID back in the wheel if the deadline has not come. That is how an ID moves
// down the levels, and also why a renewal need not touch the wheel.
//
// A slot of the lowest level fires when its time has wholly passed. A higher slot fires one
// slot's width before it begins. That leaves time to move its IDs down, a few after each
// commit, before any of them is due. Firing a slot moves its piles whole.
//
// The zero wheel is empty, at time zero.
type wheel struct {
	now   rsm.Time
	slots [levels][slotsPerLevel]slot
	len   int // IDs in slots and in fired.
	// earliest caches when the first slot with any IDs fires. It is valid only if it is after now.
	earliest rsm.Time

	// fired holds the IDs of the slots that have fired, in the piles that they had there. The piles
	// are popped round-robin, so a small one never waits for the whole of a large one.
	fired []pile
	turn  int // How many IDs have been popped from fired[0] in this turn.
}

// slot has a pile for each [ttlClass] in it, so that millions of leases of one class do not delay the others.
type slot []classPile

type classPile struct {
	class int
	pile
}

func (s *slot) push(id lease.ID, class int) {
	i := slices.IndexFunc(*s, func(p classPile) bool { return p.class == class })
	if i < 0 {
		i, *s = len(*s), append(*s, classPile{class: class})
	}
	(*s)[i].push(id)
}

func slotShift(level int) int { return tickBits + level*levelBits }

// lead returns how many slot widths early a level's slots fire: none on the lowest level, and one
// on the others, to leave time for their IDs to move down.
func lead(level int) int64 { return int64(min(level, 1)) }

// lastFired returns the number of a level's last slot to have fired by now.
func lastFired(level int, now rsm.Time) int64 { return int64(now)>>slotShift(level) + lead(level) }

// firesAt returns the time at which a level's slot with the given number fires.
func firesAt(level int, number int64) rsm.Time {
	return rsm.Time((number - lead(level)) << slotShift(level))
}

func (w *wheel) slot(level int, number int64) *slot { return &w.slots[level][number%slotsPerLevel] }

// file adds id to the wheel, to fire no later than one lowest-level slot (about 17 ms) after
// deadline. The deadline must be after w.now.
func (w *wheel) file(id lease.ID, deadline rsm.Time, class int) {
	tick := (int64(deadline)-1)>>tickBits + 1
	level := 0
	for level+1 < levels && tick>>((level+1)*levelBits) > lastFired(level+1, w.now) {
		level++
	}
	// A deadline beyond the wheel's reach waits in its furthest slot.
	number := min(tick>>(level*levelBits), lastFired(level, w.now)+slotsPerLevel)
	w.slot(level, number).push(id, class)
	w.len++
	w.earliest = min(w.earliest, firesAt(level, number))
}

// advance fires the slots whose time has come by now.
func (w *wheel) advance(now rsm.Time) {
	if now <= w.now {
		return
	}
	for level := range levels {
		from := lastFired(level, w.now) + 1
		to := min(lastFired(level, now), from+slotsPerLevel-1)
		for number := from; number <= to; number++ {
			w.fire(w.slot(level, number))
		}
	}
	w.now = now
}

func (w *wheel) fire(s *slot) {
	for i := range *s {
		w.enqueue(&(*s)[i].pile)
	}
	*s = nil
}

// enqueue empties p into the fired IDs.
func (w *wheel) enqueue(p *pile) {
	if p.len > 0 {
		w.fired = append(w.fired, p.detach())
	}
}

// fireEarly fires one slot before its time. The index i counts through the slots of all levels, and
// is below wheelSlots.
func (w *wheel) fireEarly(i int) {
	w.fire(&w.slots[i/slotsPerLevel][i%slotsPerLevel])
	w.earliest = 0
}

// adopt empties p into the wheel, as if it were a slot that has just fired.
func (w *wheel) adopt(p *pile) {
	w.len += p.len
	w.enqueue(p)
}

// pop removes and returns an ID that has fired. Of the IDs from one pile, the last to be added goes
// first, since it was added with the least time to spare.
func (w *wheel) pop() (lease.ID, bool) {
	if len(w.fired) == 0 {
		return 0, false
	}
	id := w.fired[0].popNewest()
	w.len--
	if w.turn++; w.turn == turnLength || w.fired[0].len == 0 {
		rest := w.fired[0].detach()
		w.fired, w.turn = w.fired[1:], 0
		w.enqueue(&rest)
	}
	return id, true
}

// next returns the earliest time at which pop will have an ID, or [rsm.Never].
func (w *wheel) next() rsm.Time {
	if len(w.fired) > 0 {
		return w.now
	}
	if w.earliest <= w.now {
		w.earliest = rsm.Never
		for level := range levels {
			from := lastFired(level, w.now) + 1
			for number := from; number < from+slotsPerLevel && firesAt(level, number) < w.earliest; number++ {
				if len(*w.slot(level, number)) > 0 {
					w.earliest = firesAt(level, number)
				}
			}
		}
	}
	return w.earliest
}
