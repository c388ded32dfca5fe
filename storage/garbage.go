package storage

import (
	"cmp"
	"slices"
)

// This file decides which keys of the state are worth compacting. The [compactor] does the I/O.

// span is the keys in [lower, upper).
type span struct{ lower, upper string }

func spanOf(key []byte) span { return span{string(key), string(key) + "\x00"} }

func (s span) overlaps(o span) bool { return s.lower < o.upper && o.lower < s.upper }
func (s span) union(o span) span    { return span{min(s.lower, o.lower), max(s.upper, o.upper)} }

const (
	// A read is slow if it skipped at least minSkipped tombstones and old versions, and more of them
	// than it found keys.
	minSkipped = 64
	// Slow reads are acted on once they have skipped this many in all, which takes about a millisecond.
	skippedPerRound = 8192
	// maxSlowSpans is how many spans are kept. A slow read of any other will be noticed again.
	maxSlowSpans = 16
)

// readCost counts the keys that a read found, and all the items that pebble stepped over for it.
type readCost struct{ found, stepped uint64 }

func (c readCost) skipped() uint64 { return c.stepped - min(c.found, c.stepped) }
func (c readCost) isSlow() bool    { return c.skipped() >= minSkipped && c.skipped() > c.found }

// slowReads is where the latest slow reads were, and how much they skipped.
type slowReads struct {
	spans   []span // They do not overlap. The latest is last.
	skipped uint64
}

// add records a slow read, and reports whether it is time to act.
func (r *slowReads) add(read span, skipped uint64) bool {
	all := read
	r.spans = slices.DeleteFunc(r.spans, func(s span) bool {
		if s.overlaps(read) {
			all = all.union(s)
		}
		return s.overlaps(read)
	})
	if len(r.spans) == maxSlowSpans {
		r.spans = slices.Delete(r.spans, 0, 1)
	}
	r.spans, r.skipped = append(r.spans, all), r.skipped+skipped
	return r.skipped >= skippedPerRound
}

// bottomLevel is the last of pebble's levels. Pebble drops the tombstones there by itself.
const bottomLevel = 6

// tableSummary describes one of the state's sstables.
type tableSummary struct {
	span
	level int
	// sequence orders the tables of level 0 by age.
	sequence                 uint64
	size, entries, deletions uint64
	// deletedBelow is pebble's estimate of the bytes that the table deletes in lower levels.
	deletedBelow uint64
	// deletesRanges is known only in level 0.
	deletesRanges bool
}

// deletedBytes estimates the space that compacting t would free. It adds what pebble leaves out: the
// older tables of level 0. Keys that are written in order stay there for long, as their tables do
// not overlap.
func (t tableSummary) deletedBytes(all []tableSummary) uint64 {
	if t.deletions == 0 || t.level == bottomLevel {
		return 0
	}
	var size, values uint64
	for _, older := range all {
		if older.level > 0 || t.level > 0 {
			break
		}
		if older.sequence < t.sequence && older.overlaps(t.span) {
			size, values = size+older.size, values+older.entries-min(older.deletions, older.entries)
		}
	}
	if !t.deletesRanges && t.deletions < values {
		size = size / values * t.deletions
	}
	return t.deletedBelow + size
}

// rewrittenPerFreed is the most bytes of tables that are compacted to free one byte.
const rewrittenPerFreed = 4

// mostDeleted returns the span of the table to compact next, if compacting any would free at least
// minBytes at a fair cost. The tables are in the order of their levels. Those whose deletions overlap
// are judged together, because the same tables are rewritten for each of them.
func mostDeleted(all []tableSummary, minBytes uint64) (best span, found bool) {
	type candidate struct {
		span
		freed uint64
	}
	var candidates []candidate
	for _, t := range all {
		if freed := t.deletedBytes(all); freed > 0 {
			candidates = append(candidates, candidate{t.span, freed})
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.lower, b.lower) })
	for len(candidates) > 0 {
		group, n := candidates[0], 1
		for ; n < len(candidates) && candidates[n].overlaps(group.span); n++ {
			group = candidate{group.union(candidates[n].span), group.freed + candidates[n].freed}
		}
		if group.freed >= minBytes && group.freed*rewrittenPerFreed >= sizeWithin(all, group.span) {
			return slices.MaxFunc(candidates[:n], func(a, b candidate) int { return cmp.Compare(a.freed, b.freed) }).span, true
		}
		candidates = candidates[n:]
	}
	return span{}, false
}

// sizeWithin returns the size of the tables that overlap s.
func sizeWithin(all []tableSummary, s span) (size uint64) {
	for _, t := range all {
		if t.overlaps(s) {
			size += t.size
		}
	}
	return size
}
