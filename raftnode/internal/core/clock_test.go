package core

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
)

func TestClockNeverRunsBackwardsOrFasterThanRealTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now, committed := time.Unix(0, 0), rsm.Time(time.Hour)
		c, last := newClock(committed, now, time.Second), committed
		var uncommitted []rsm.Time
		for range 100 {
			elapsed := time.Duration(rapid.IntRange(0, 1500).Draw(t, "ms")) * time.Millisecond
			now = now.Add(elapsed)
			if len(uncommitted) > 0 && rapid.Bool().Draw(t, "commit") {
				committed, uncommitted = uncommitted[0], uncommitted[1:]
				c.commit(committed, now)
			}
			reading := c.Read(now)
			if rapid.Bool().Draw(t, "stamp") {
				uncommitted = append(uncommitted, c.stamp(now))
			}
			if reading < last || reading.Sub(last) > elapsed || reading.Sub(committed) > time.Second {
				t.Fatalf("in %v the clock went from %v to %v, with %v committed", elapsed, last, reading, committed)
			}
			last = reading
		}
	})
}

func TestClockKeepsRealTimeWhileEntriesCommit(t *testing.T) {
	now := time.Unix(0, 0)
	c := newClock(0, now, time.Second)
	for range 100 {
		stamp := c.stamp(now.Add(400 * time.Millisecond))
		now = now.Add(500 * time.Millisecond)
		c.commit(stamp, now)
	}
	if got := c.Read(now).Sub(0); got != 50*time.Second {
		t.Fatalf("50s were counted as %v", got)
	}
}
