package suspend

import (
	"sync"
	"time"
)

// resolution is the threshold for detecting a suspension: the difference between the two clocks
// that a [gap] compares must change by more than this. It is well within the 1 ms that the shortest
// lease allows for clock drift.
const resolution = 200 * time.Microsecond

// gap measures how long the machine has been suspended, from the difference between two clocks. The
// clock named always keeps running during a suspension, and the one named awake stops. The two
// cannot be read at the same instant, so gap rereads them if there was a delay between the
// readings. Such a delay thus neither counts as a suspension nor hides one.
type gap struct {
	awake, always func() time.Duration

	mu    sync.Mutex    // Guards what follows.
	last  time.Duration // always - awake, when it last changed.
	grown time.Duration // The sum of the increases in last: the time suspended.
}

func newGap(awake, always func() time.Duration) *gap {
	g := &gap{awake: awake, always: always}
	g.total()
	g.grown = 0
	return g
}

// total returns how long the machine has been suspended, which is the sum of the increases in
// g.always() - g.awake(). If g.always is set back, the sum stays as it is.
func (g *gap) total() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	for {
		// Reading awake first means that a delay between the readings can only overstate always -
		// awake.
		before := g.awake()
		change := g.always() - before - g.last
		if change.Abs() <= resolution {
			return g.grown
		}
		if g.awake()-before <= resolution/2 {
			g.last += change
			g.grown += max(change, 0)
			return g.grown
		}
	}
}
