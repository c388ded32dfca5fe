// Package balance decides which of a server's observers to ask to move to another server. It does
// no I/O, and reads no clock.
//
// A server's share is the number of observers that are up, divided by the number of servers and
// rounded up. Every server works that out from its own roster. One that is over its share asks
// observers to look for a server that is under it. So every move makes the spread more even, and none
// is undone while the roster stays the same.
package balance

import "time"

const (
	// Period is the time between two calls of [Balancer.Round].
	Period = 500 * time.Millisecond

	// settleTime is how long a server must have been over its share, and an observer connected to
	// it, before that observer is asked to move.
	settleTime = 10 * time.Second
	// A server starts to ask only when it is over its share by more than one part in tolerance, so
	// that observers which come and go cause no moves.
	tolerance = 50
	// One round asks at most one part in roundsPerShare of the share.
	roundsPerShare = 40
	// An observer is taken to be moving until it disconnects, or for moveTime. At most maxMoving are,
	// so a busy cluster moves them more slowly.
	maxMoving = 50
	moveTime  = 5 * time.Second
	// An observer that stays is asked again after twice as long each time, up to maxPause.
	maxPause = 5 * time.Minute
)

// Share returns how many observers each of the servers should have at most.
func Share(observers, servers int) int { return (observers + servers - 1) / servers }

// Balancer has the observers that are connected to one server, each identified by a K. The zero
// value is ready. It is not safe for concurrent use.
type Balancer[K comparable] struct {
	observers map[K]*observer
	// overSince is when the server went over its share, or zero while it is not.
	overSince time.Time
}

type observer struct {
	movable bool
	// since is when it connected or was last asked, and pause how long after that it may be asked.
	since time.Time
	pause time.Duration
	asked bool
}

// Add records that an observer has connected. One that is not movable is counted, and never asked.
func (b *Balancer[K]) Add(now time.Time, key K, movable bool) {
	if b.observers == nil {
		b.observers = map[K]*observer{}
	}
	b.observers[key] = &observer{movable: movable, since: now, pause: settleTime}
}

// Remove records that an observer has disconnected, or has moved.
func (b *Balancer[K]) Remove(key K) { delete(b.observers, key) }

// Len returns the number of observers.
func (b *Balancer[K]) Len() int { return len(b.observers) }

// Round returns the observers to ask now, given the server's share.
func (b *Balancer[K]) Round(now time.Time, share int) (ask []K) {
	surplus := b.Len() - share
	switch {
	case surplus <= 0:
		b.overSince = time.Time{}
	case b.overSince.IsZero() && surplus > share/tolerance:
		b.overSince = now
	}
	if b.overSince.IsZero() || now.Sub(b.overSince) < settleTime {
		return nil
	}
	limit := min(surplus, 1+share/roundsPerShare, maxMoving-b.moving(now))
	for key, o := range b.observers {
		if len(ask) >= limit {
			break
		}
		if o.movable && now.Sub(o.since) >= o.pause {
			o.since, o.pause, o.asked = now, min(2*o.pause, maxPause), true
			ask = append(ask, key)
		}
	}
	return ask
}

func (b *Balancer[K]) moving(now time.Time) (n int) {
	for _, o := range b.observers {
		if o.asked && now.Sub(o.since) < moveTime {
			n++
		}
	}
	return n
}
