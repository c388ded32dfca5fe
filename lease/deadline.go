package lease

import (
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
)

// instant is a reading of the monotonic clock, with the total time for which the
// machine had been suspended by then.
type instant struct {
	time      time.Time
	suspended time.Duration
}

func (m *Manager) now() instant {
	// In this order, a suspension between the readings shortens a deadline.
	suspended := m.client().Clock().Total()
	return instant{time.Now(), suspended}
}

// held describes a lease whose TTL began with a command first sent at sent. The
// command was stamped after that, so the cluster's deadline is the later one.
func (m *Manager) held(id ID, ttlMillis uint64, sent instant) Lease {
	ttl, suspended := leaseproto.FromMillis(ttlMillis), m.client().Clock().Total()
	return Lease{
		ID: id, TTL: ttl, Remaining: ttl,
		Deadline: sent.time.Add(ttl - ttl/100 - (suspended - sent.suspended)),
		clock:    m.client().Clock(), suspended: suspended,
	}
}

// deadline returns Deadline, brought forward by the time for which the machine has
// been suspended since it was set.
func (l Lease) deadline() time.Time { return l.Deadline.Add(l.suspended - l.clock.Total()) }

// TimeLeft returns how much longer the holder may act on the lease, or zero if it
// must stop. It is the time until [Lease.Deadline], less any for which the machine
// has been suspended since the call returned. Setting the wall clock never adds to it.
func (l Lease) TimeLeft() time.Duration { return max(time.Until(l.deadline()), 0) }
