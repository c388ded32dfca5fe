package leasesvc

import (
	"math/bits"
	"time"

	"github.com/quorate/quorate/lease"
)

const (
	// backlogLanes is how many lists (lanes) the backlog of overdue leases has. There are two for
	// each bit length of a TTL: one for leases found more than stragglerAge late, and one for the
	// rest.
	backlogLanes = 2 * (ttlBits + 1)

	// stragglerAge is how long after its deadline a lease must be found overdue to count as a
	// straggler, which the backlog queues separately. Stragglers come from a state that is being
	// loaded, or from a very large slot of the timer wheel.
	stragglerAge = 250 * time.Millisecond
)

// backlog holds the IDs of overdue leases, in an order that keeps a mass expiry
// from delaying the few other leases that expire during it.
//
// IDs are sorted into lanes by the magnitude of their TTL, with separate lanes for stragglers,
// and the lanes are served round-robin. Each lane is served from its two ends alternately, so
// the last lease to become overdue waits for no older one, and none waits for ever. A lease
// in the middle of a long lane does wait for much of it. The zero backlog is empty.
type backlog struct {
	lanes [backlogLanes]pile
	len   int

	// turn says which lane pop takes from, and at which end. It is the lane's index while pop takes
	// the newest IDs. In the next round of the lanes pop takes the oldest, and turn is the index
	// plus backlogLanes.
	turn  int
	taken int // IDs popped in this turn.
}

// ttlClass returns the magnitude of a TTL.
func ttlClass(ttl time.Duration) int { return bits.Len64(packTTL(ttl)) }

func (b *backlog) push(id lease.ID, ttl, late time.Duration) {
	lane := 2 * ttlClass(ttl)
	if late > stragglerAge {
		lane++
	}
	b.lanes[lane].push(id)
	b.len++
}

func (b *backlog) pop() (lease.ID, bool) {
	if b.len == 0 {
		return 0, false
	}
	for b.taken == turnLength || b.lanes[b.turn%backlogLanes].len == 0 {
		b.turn, b.taken = (b.turn+1)%(2*backlogLanes), 0
	}
	b.taken++
	b.len--
	if b.turn < backlogLanes {
		return b.lanes[b.turn].popNewest(), true
	}
	return b.lanes[b.turn-backlogLanes].popOldest(), true
}

// detach empties a lane and returns what it held.
func (b *backlog) detach(lane int) pile {
	b.len -= b.lanes[lane].len
	return b.lanes[lane].detach()
}
