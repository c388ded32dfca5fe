package replica

import (
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// clock is the cluster clock, as the leader of one term keeps it.
//
// It runs with the leader's monotonic time, but never gets further than a limit
// past the last committed stamp, and time that is clipped so is gone for good.
// It therefore never outruns real time, ignores the wall clock, and stands
// still while the cluster cannot commit.
type clock struct {
	limit time.Duration

	mu        sync.Mutex // Guards what follows. Services read the clock.
	last      rsm.Time   // The last stamp, and when it was made.
	at        time.Time
	committed rsm.Time
}

// newClock resumes from the last stamp of the earlier terms.
func newClock(last rsm.Time, now time.Time, limit time.Duration) *clock {
	return &clock{limit: limit, last: last, at: now, committed: last}
}

func (c *clock) reading(now time.Time) rsm.Time {
	return max(c.last, min(c.last.Add(now.Sub(c.at)), c.committed.Add(c.limit)))
}

// peek returns the stamp that an entry would get now.
func (c *clock) peek(now time.Time) rsm.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reading(now)
}

// stamp returns the stamp of an entry that is proposed now.
func (c *clock) stamp(now time.Time) rsm.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last, c.at = c.reading(now), now
	return c.last
}

// commit notes that the entry with the given stamp has been committed.
func (c *clock) commit(stamp rsm.Time, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Whatever the old limit has clipped must not come back under the new.
	c.last, c.at = c.reading(now), now
	c.committed = stamp
}
