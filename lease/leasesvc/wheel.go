package leasesvc

import (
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

	// turnLength is how many IDs are popped from one pile before the next has its turn.
	turnLength = 32
)

// wheel is a hierarchical timer wheel that holds only IDs. When an ID fires, the index looks
// its lease up, and files it again if its deadline has not come. That is how an ID moves
// down the levels, and also why a renewal need not touch the wheel.
//
// A slot of the lowest level fires when its time has wholly passed. A higher slot fires one
// slot's width before it begins. That leaves time to move its IDs down, a few after each
// commit, before any of them is due. Firing a slot takes constant time.
//
// The zero wheel is empty, at time zero.
type wheel struct {
	now   rsm.Time
	slots [levels][slotsPerLevel]pile
	len   int // IDs in slots and in fired.
	// earliest caches when the first slot with any IDs fires. It is valid only if it is after now.
	earliest rsm.Time

	// The piles that have fired are popped round-robin, so a small one never waits for
	// the whole of a large one.
	fired []pile
	turn  int // How many IDs have been popped from fired[0] in this turn.
}

func slotShift(level int) int { return tickBits + level*levelBits }

// lead is how many slots ahead of the present one a level has fired.
func lead(level int) int64 { return int64(min(level, 1)) }

// lastFired returns the number of a level's last slot to have fired by now.
func lastFired(level int, now rsm.Time) int64 { return int64(now)>>slotShift(level) + lead(level) }

// firesAt returns the time at which a level's slot with the given number fires.
func firesAt(level int, number int64) rsm.Time {
	return rsm.Time((number - lead(level)) << slotShift(level))
}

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

func (w *wheel) fire(slot *pile) {
	if slot.len > 0 {
		w.fired = append(w.fired, slot.detach())
	}
}

// fireEarly fires the i'th of all wheelSlots, whatever its time.
func (w *wheel) fireEarly(i int) {
	w.fire(&w.slots[i/slotsPerLevel][i%slotsPerLevel])
	w.earliest = 0
}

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
				if w.slot(level, number).len > 0 {
					w.earliest = firesAt(level, number)
				}
			}
		}
	}
	return w.earliest
}
