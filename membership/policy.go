package membership

import "time"

// Policy lets the cluster manage its own membership. It starts ordinary
// operations, and does not change the voters while an operation from any other
// caller is running. The zero Policy does nothing.
type Policy struct {
	// Open admits any node that can connect, as a learner. It never readmits
	// a data directory that was removed.
	Open bool
	// Voters, if not zero, is how many members vote, spread over
	// zones as evenly as possible. The rest are learners.
	Voters int
	// DeadAfter, if not zero, is how long a voter may be silent before a
	// healthy learner takes its vote.
	DeadAfter time.Duration
	// RemoveAfter, if not zero, is how long a member may be silent before it
	// is removed. A voter is removed only if that leaves Voters of them, or
	// three if Voters is zero.
	RemoveAfter time.Duration
}
