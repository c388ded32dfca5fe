package replica

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// The buckets of a Histogram end at 125 µs times a power of two, from 2 µs to six days.
const (
	unit      = 125 * time.Microsecond
	belowUnit = 6
	// Buckets is the number of buckets. The last also counts whatever is longer still.
	Buckets = 39
)

// Bound returns the longest duration that a bucket counts, in seconds.
func Bound(bucket int) float64 { return float64(unit<<bucket) / float64(time.Second<<belowUnit) }

// Counts is the content of a [Histogram].
type Counts struct {
	In [Buckets]uint64
	// Seconds is the sum of the durations.
	Seconds float64
}

// Total returns the number of durations.
func (c *Counts) Total() (total uint64) {
	for _, n := range c.In {
		total += n
	}
	return total
}

// Histogram counts durations by their magnitude. An observation is two atomic
// additions, so the write path takes no lock for it.
type Histogram struct {
	counts [Buckets]atomic.Uint64
	// The sum is kept in two parts. In nanoseconds it could overflow within days, and in
	// microseconds it would lose the short durations.
	shortNanos, longMicros atomic.Uint64

	mu sync.Mutex // Guards past.
	// past has the counts at each of the latest calls of remember, oldest first.
	past []Counts
}

func (h *Histogram) observe(d time.Duration) {
	d = max(d, 0)
	scaled := min(d, unit<<(Buckets-1-belowUnit)) << belowUnit
	h.counts[bits.Len64(uint64(max(scaled-1, 0)/unit))].Add(1)
	if d < time.Millisecond {
		h.shortNanos.Add(uint64(d))
	} else {
		h.longMicros.Add(uint64((d + time.Microsecond/2) / time.Microsecond))
	}
}

func (h *Histogram) observeSince(start time.Time) { h.observe(time.Since(start)) }

// Read returns all that has been observed.
func (h *Histogram) Read() (c Counts) {
	for i := range c.In {
		c.In[i] = h.counts[i].Load()
	}
	c.Seconds = float64(h.shortNanos.Load())/1e9 + float64(h.longMicros.Load())/1e6
	return c
}

// remember notes the present counts, and keeps that many such notes.
func (h *Histogram) remember(keep int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.past == nil {
		h.past = make([]Counts, keep)
	}
	copy(h.past, h.past[1:])
	h.past[keep-1] = h.Read()
}

// Recent returns what has been observed since the oldest call of [Meters.Remember] that is kept.
func (h *Histogram) Recent() Counts {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.Read()
	if h.past != nil {
		for i, before := range h.past[0].In {
			c.In[i] -= before
		}
		c.Seconds -= h.past[0].Seconds
	}
	return c
}
