// Package suspend measures the time that Go's monotonic clock misses while the
// machine is suspended.
//
// On most systems that clock, and every timer, stands still during a suspension.
// Code that must stop acting by a deadline subtracts the time suspended from the
// deadline, and asks to be told when the machine has resumed.
package suspend

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// PollInterval is how often a [Clock] with subscribers checks for a suspension. It is thus
// the longest delay between a resume and the call to a subscriber.
const PollInterval = 50 * time.Millisecond

// Clock counts the time for which the machine has been suspended. It is safe for
// concurrent use. A nil Clock is that of a machine that is never suspended.
//
// All subscribers share one timer, which runs only while there are any.
type Clock struct {
	total func() time.Duration

	mu          sync.Mutex // Guards what follows.
	subscribers map[*func()]struct{}
	timer       *time.Timer
	announced   time.Duration // The total at the last poll.
}

// NewClock returns a clock that calls total to learn how long the machine has been suspended. The
// result of total must never decrease.
func NewClock(total func() time.Duration) *Clock {
	return &Clock{total: total, subscribers: map[*func()]struct{}{}}
}

var system = NewClock(systemTotal())

// System returns the machine's clock. In a [testing/synctest] bubble it returns nil:
// a real suspension takes no fake time, and a timer outside the bubble must not wake
// goroutines inside it.
func System() *Clock {
	// Round(0) strips a time's monotonic reading. Only in a synctest bubble does time.Now have
	// none, so only there are the two equal.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal would ignore that reading.
		return nil
	}
	return system
}

// Total returns the time suspended since an arbitrary moment. It reads the system's clocks
// on every call, so it is correct immediately after a resume, before any poll.
func (c *Clock) Total() time.Duration {
	if c == nil {
		return 0
	}
	return c.total()
}

// OnResume calls resumed after each suspension, until stop is called. A call that
// is already due may still come after stop has returned. Resumed must not block.
func (c *Clock) OnResume(resumed func()) (stop func()) {
	if c == nil {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.subscribers) == 0 {
		c.announced = c.total()
		if c.timer == nil {
			c.timer = time.AfterFunc(PollInterval, c.poll)
		} else {
			c.timer.Reset(PollInterval)
		}
	}
	c.subscribers[&resumed] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if delete(c.subscribers, &resumed); len(c.subscribers) == 0 {
			c.timer.Stop()
		}
	}
}

// poll calls the subscribers if the machine has been suspended since the last poll. It calls them
// without c.mu held, since a subscriber may hold a lock of its own while it subscribes or
// unsubscribes.
func (c *Clock) poll() {
	var due []*func()
	c.mu.Lock()
	if total := c.total(); total != c.announced {
		c.announced, due = total, slices.Collect(maps.Keys(c.subscribers))
	}
	if len(c.subscribers) > 0 {
		c.timer.Reset(PollInterval)
	}
	c.mu.Unlock()
	for _, resumed := range due {
		(*resumed)()
	}
}
