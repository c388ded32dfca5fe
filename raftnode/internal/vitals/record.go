package vitals

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/membership"
)

// A node takes a sample every Interval, and keeps those of the last Span.
const (
	Interval = 2 * time.Second
	Span     = 10 * time.Minute
)

// Sample is a node's counters at one moment.
type Sample struct {
	At                        time.Time
	LiveLeases, OverdueLeases int
	// Proposals and ProposalSeconds are totals since the node started.
	Proposals       uint64
	ProposalSeconds float64
}

// Record holds a node's recent samples, and how long each membership operation has been
// running. The zero value is ready, and it is safe for concurrent use.
type Record struct {
	mu      sync.Mutex // Guards the rest.
	samples []Sample
	since   map[string]time.Time // When each running operation was first seen, by key.
}

// Add notes a sample, and the operations that were running when it was taken.
func (r *Record) Add(s Sample, running []membership.Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples = append(slices.DeleteFunc(r.samples, func(old Sample) bool { return s.At.Sub(old.At) > Span }), s)
	since := make(map[string]time.Time, len(running))
	for _, op := range running {
		since[op.Key] = cmp.Or(r.since[op.Key], s.At)
	}
	r.since = since
}

// History returns the samples, oldest first.
func (r *Record) History() []Sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.samples)
}

// Aged returns the running operations with their ages.
func (r *Record) Aged(running []membership.Status) []Operation {
	r.mu.Lock()
	defer r.mu.Unlock()
	operations := make([]Operation, len(running))
	for i, op := range running {
		operations[i].Status = op
		if first, seen := r.since[op.Key]; seen {
			operations[i].Age = time.Since(first)
		}
	}
	return operations
}
