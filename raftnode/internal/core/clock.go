package core

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// Clock is the cluster clock, as the leader of one term keeps it.
//
// It advances with the leader's monotonic clock, but stops at a limit past the last committed
// stamp, and the time for which it was stopped is never added later. So it never runs faster than
// real time, ignores the wall clock, and stands still while the cluster cannot commit.
type Clock struct {
	limit time.Duration
	// The clock read last at the node's time at.
	last      rsm.Time
	at        time.Time
	committed rsm.Time
}

// newClock resumes from the last stamp of the earlier terms.
func newClock(last rsm.Time, now time.Time, limit time.Duration) Clock {
	return Clock{limit: limit, last: last, at: now, committed: last}
}

// Read returns the stamp that an entry would get now. An older copy of the Clock never reads more.
func (c *Clock) Read(now time.Time) rsm.Time {
	return max(c.last, min(c.last.Add(now.Sub(c.at)), c.committed.Add(c.limit)))
}

// stamp returns the stamp of an entry that is proposed now.
func (c *Clock) stamp(now time.Time) rsm.Time {
	c.last, c.at = c.Read(now), now
	return c.last
}

// commit notes that the entry with the given stamp has been committed.
func (c *Clock) commit(stamp rsm.Time, now time.Time) {
	c.stamp(now) // This drops the time that was past the old limit, before the limit moves.
	c.committed = stamp
}
