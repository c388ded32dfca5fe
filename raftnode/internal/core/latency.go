package core

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// RoundTrip is how long another seat took to answer.
type RoundTrip struct {
	Seat rsm.Seat
	Took time.Duration
}

// timedEntry is the entry whose replication to one follower is being timed, or zero. The next is
// chosen once that one is stored, so the cost does not grow with the load.
type timedEntry struct {
	index    uint64
	proposed time.Time
}

// startTiming is called for each entry that the leader proposes.
func (l *leader) startTiming(index uint64, batches []batch) {
	for _, b := range batches {
		l.out.Queued = append(l.out.Queued, l.now.Sub(b.queued))
	}
	for seat, f := range l.followers {
		if f.awaited.IsZero() {
			f.awaited = l.now
		}
		if !l.health.Seats[seat].Answering {
			f.timed = timedEntry{}
		} else if f.timed.index == 0 {
			f.timed = timedEntry{index, l.now}
		}
	}
}

// stopTiming is called when a follower has stored the log up to an index.
func (l *leader) stopTiming(seat rsm.Seat, index uint64) {
	f := l.follower(seat)
	if f.awaited = l.now; index >= l.lastIndex {
		f.awaited = time.Time{}
	}
	if f.timed.index != 0 && f.timed.index <= index {
		l.out.Replications = append(l.out.Replications, RoundTrip{seat, l.now.Sub(f.timed.proposed)})
		f.timed = timedEntry{}
	}
}

// queuedSince returns when the oldest bundle in the leader's queue entered it, or zero.
func (l *leader) queuedSince() time.Time {
	if len(l.queue.batches) == 0 {
		return time.Time{}
	}
	return l.queue.batches[0].queued
}
