package suspend

import (
	"sync"
	"time"
)

// resolution is the least change in the difference between the two clocks of a [gap] that counts as
// a suspension. It is well within the 1 ms that the shortest lease allows for clock drift.
const resolution = 200 * time.Microsecond

// gap measures time suspended by comparing two clocks: always runs during a suspension, and
// awake does not. The two cannot be read at the same instant, so gap rereads them if there
// was a delay between the readings. Such a delay thus neither counts as a suspension nor
// hides one.
type gap struct {
	awake, always func() time.Duration

	mu    sync.Mutex    // Guards what follows.
	last  time.Duration // always - awake, when it last changed.
	grown time.Duration // The sum of its increases.
}

func newGap(awake, always func() time.Duration) *gap {
	g := &gap{awake: awake, always: always}
	g.total()
	g.grown = 0
	return g
}

// total returns the sum of the gap's increases. If the always clock is set back, the
// sum stays as it is.
func (g *gap) total() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	for {
		// In this order, a delay between the readings can only overstate the gap.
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
