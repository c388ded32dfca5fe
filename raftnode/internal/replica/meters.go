package replica

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/raftnode/internal/core"
)

// Meters counts and times what a replica does. A node can keep one Meters for all the replicas that
// it runs in turn. The zero value is ready, and any goroutine may read it.
type Meters struct {
	// Fsync times each write of the log, until it is on disk.
	Fsync Histogram
	// Proposal times each of this node's commands, from when it is
	// proposed until its caller stops waiting.
	Proposal Histogram
	// Abandoned counts the commands whose callers stopped waiting before the outcome was known.
	Abandoned atomic.Uint64
	// LeaderChanges counts the terms that were seen to have a leader, after the first.
	LeaderChanges atomic.Uint64

	ledTerm uint64 // The last term seen to have a leader. Only the loop uses it.
}

func (m *Meters) sawLeader(s core.Status) {
	if s.Leader == 0 {
		return
	}
	if m.ledTerm != 0 && m.ledTerm != s.Term {
		m.LeaderChanges.Add(1)
	}
	m.ledTerm = s.Term
}

// The buckets of a Histogram end at 125 µs, at twice that, and so on to 16 s.
const (
	firstBound = 125 * time.Microsecond
	buckets    = 18
)

// Histogram counts durations by their magnitude. An observation is two atomic
// additions, so the write path takes no lock for it.
type Histogram struct {
	counts [buckets + 1]atomic.Uint64 // The last counts durations above the highest bound.
	micros atomic.Uint64              // The sum. In nanoseconds it could overflow within days.
}

func (h *Histogram) observe(d time.Duration) {
	h.counts[min(bits.Len64(uint64(max(d-1, 0)/firstBound)), buckets)].Add(1)
	h.micros.Add(uint64(max(d, 0).Round(time.Microsecond).Microseconds()))
}

func (h *Histogram) observeSince(start time.Time) { h.observe(time.Since(start)) }

// Read returns the number of observations, their sum, and for each bound how
// many were no longer than it. Times are in seconds.
func (h *Histogram) Read() (count uint64, sum float64, within map[float64]uint64) {
	within = make(map[float64]uint64, buckets)
	for i := range buckets {
		count += h.counts[i].Load()
		within[float64(firstBound<<i)/float64(time.Second)] = count
	}
	return count + h.counts[buckets].Load(), float64(h.micros.Load()) / 1e6, within
}
