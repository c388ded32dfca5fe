package replica

// lag follows how far this replica is behind its leader. It belongs to the loop.
type lag struct {
	// first and latest are commit indexes that leaders have reported since
	// this replica started.
	first, latest uint64
	// applied has stood still, behind the commit index, for so many ticks.
	applied    uint64
	stillTicks int
}

func (g *lag) hear(commit uint64) {
	if g.first == 0 {
		g.first = commit
	}
	g.latest = commit
}

// arrived reports whether the replica has caught up once. Until then it may well
// get a snapshot, which would hide what became of any command that it had sent.
func (g *lag) arrived(applied uint64) bool { return g.first != 0 && applied >= g.first }

func (g *lag) tick(applied, commit uint64) {
	if g.stillTicks++; applied != g.applied || applied >= max(commit, g.latest) {
		g.applied, g.stillTicks = applied, 0
	}
}

func (g *lag) stalled() bool { return g.stillTicks >= 2*ticksPerTimeout }
