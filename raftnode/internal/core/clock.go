package core

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// Clock is the cluster clock, as the leader of one term keeps it.
//
// It advances with the leader's monotonic clock, but stops once it is a fixed limit ahead of the
// time in the last committed entry. The time for which it was stopped is never added later. So it
// never runs faster than real time, ignores the wall clock, and stands still while the cluster
// cannot commit.
type Clock struct {
	limit time.Duration
	// last is the cluster time that the clock showed at the local time at.
	last      rsm.Time
	at        time.Time
	committed rsm.Time
}

// newClock returns a new leader's clock. It resumes from last, the cluster time of the last entry
// of earlier terms.
func newClock(last rsm.Time, now time.Time, limit time.Duration) Clock {
	return Clock{limit: limit, last: last, at: now, committed: last}
}

// Read returns the cluster time that an entry proposed now would get. An out-of-date copy of the
// Clock never returns a later time than the original does.
func (c *Clock) Read(now time.Time) rsm.Time {
	return max(c.last, min(c.last.Add(now.Sub(c.at)), c.committed.Add(c.limit)))
}

// stamp returns the cluster time for an entry that is proposed now, and records it as the latest
// reading.
func (c *Clock) stamp(now time.Time) rsm.Time {
	c.last, c.at = c.Read(now), now
	return c.last
}

// commit notes that an entry with the given cluster time has been committed, which lets the clock
// run further.
func (c *Clock) commit(stamp rsm.Time, now time.Time) {
	c.stamp(now) // If the clock had stopped, it must not now make up the time that it lost.
	c.committed = stamp
}
