package core

import "cmp"

// lag tracks how far this replica is behind its leader.
type lag struct {
	// first and latest are the first and the most recent commit index that this replica has heard
	// from a leader since it started.
	first, latest uint64
	// applied is the applied index at the last tick. StuckTicks counts the ticks for which it has
	// not moved, although it was behind the commit index.
	applied    uint64
	stuckTicks int
}

// heard notes a leader's commit index.
func (g *lag) heard(commit uint64) { g.first, g.latest = cmp.Or(g.first, commit), commit }

// caughtUpOnce reports whether the replica has applied the first commit index that it heard of.
func (g *lag) caughtUpOnce(applied uint64) bool { return g.first != 0 && applied >= g.first }

func (g *lag) tick(applied, commit uint64) {
	if g.stuckTicks++; applied != g.applied || applied >= max(commit, g.latest) {
		g.applied, g.stuckTicks = applied, 0
	}
}

// stalled reports whether the replica is behind and not catching up. If its disk has stalled, that
// is clear as soon as it is behind.
func (g *lag) stalled(diskStalled bool) bool {
	return g.stuckTicks >= stalledTicks || diskStalled && g.stuckTicks > 0
}
