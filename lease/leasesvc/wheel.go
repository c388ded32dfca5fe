package leasesvc

import (
	"math"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

const (
	tickBits  = 24 // A slot of the lowest level is 2^24 ns wide, about 17 ms.
	levelBits = 6  // A slot of each further level is 64 times as wide.
	levels    = 6  // A slot of the highest is 208 days wide.

	// slotsPerLevel lets a level span two slots of the one above.
	slotsPerLevel = 2 << levelBits
	wheelSlots    = levels * slotsPerLevel

	// turnLength is how many IDs a pile gives up before the next has its turn.
	turnLength = 32

	never = rsm.Time(math.MaxInt64)
)

// wheel is a hierarchical timer wheel. It holds nothing but IDs: one that fires
// is looked up by the wheel's owner, and filed again if its time has not come.
// That one rule covers the way down the levels, and renewals too.
//
// A slot of the lowest level fires when it has wholly passed. A higher slot fires
// a whole slot's width before it begins, so there is that long to move its IDs
// down, a few at a time, before any of them is due. Firing itself touches no ID.
//
// The zero wheel is empty, at time zero.
type wheel struct {
	now   rsm.Time
	slots [levels][slotsPerLevel]pile
	len   int // IDs in slots and in fired.

	// The piles that have fired take turns, so a small one never waits for
	// the whole of a large one.
	fired []pile
	turn  int // How many IDs fired[0] has given up in this turn.
}

func slotShift(level int) int { return tickBits + level*levelBits }

// lead is how many slots ahead of the present one a level has fired.
func lead(level int) int64 { return int64(min(level, 1)) }

// lastFired returns the number of a level's last slot to have fired by now.
func lastFired(level int, now rsm.Time) int64 { return int64(now)>>slotShift(level) + lead(level) }

func (w *wheel) slot(level int, number int64) *pile { return &w.slots[level][number%slotsPerLevel] }

// file makes id fire no later than a tick after deadline, which is after now.
func (w *wheel) file(id lease.ID, deadline rsm.Time) {
	tick := (int64(deadline)-1)>>tickBits + 1
	level := 0
	for level+1 < levels && tick>>((level+1)*levelBits) > lastFired(level+1, w.now) {
		level++
	}
	// A deadline beyond the wheel's reach waits in its furthest slot.
	number := min(tick>>(level*levelBits), lastFired(level, w.now)+slotsPerLevel)
	w.slot(level, number).push(id)
	w.len++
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

func (w *wheel) fire(slot *pile) {
	if slot.len > 0 {
		w.fired = append(w.fired, slot.detach())
	}
}

// fireEarly fires the i'th of all wheelSlots, whatever its time.
func (w *wheel) fireEarly(i int) { w.fire(&w.slots[i/slotsPerLevel][i%slotsPerLevel]) }

// adopt empties p into the wheel, as if it were a slot that has just fired.
func (w *wheel) adopt(p *pile) {
	w.len += p.len
	w.fire(p)
}

// pop removes an ID that has fired. Within a pile the newest goes first, since
// it was filed with the least time to spare.
func (w *wheel) pop() (lease.ID, bool) {
	if len(w.fired) == 0 {
		return 0, false
	}
	id := w.fired[0].popNewest()
	w.len--
	if w.turn++; w.turn == turnLength || w.fired[0].len == 0 {
		rest := w.fired[0].detach()
		w.fired, w.turn = w.fired[1:], 0
		w.fire(&rest)
	}
	return id, true
}

// next returns the earliest time at which pop will have an ID, or never.
func (w *wheel) next() rsm.Time {
	if len(w.fired) > 0 {
		return w.now
	}
	next := never
	for level := range levels {
		from := lastFired(level, w.now) + 1
		for number := from; number < from+slotsPerLevel; number++ {
			at := rsm.Time((number - lead(level)) << slotShift(level))
			if at >= next {
				break
			}
			if w.slot(level, number).len > 0 {
				next = at
			}
		}
	}
	return next
}
