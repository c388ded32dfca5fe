package membership

import "time"

// Policy lets the cluster look after its own membership. It is only another
// caller of operations, and leaves the voters alone while anyone else's
// operation runs. The zero Policy does nothing.
type Policy struct {
	// Open admits any node that can connect, as a learner. It never brings
	// back a disk that was removed.
	Open bool
	// Voters, if not zero, is how many members have a vote, spread over
	// zones as evenly as can be. The rest stand by as learners.
	Voters int
	// DeadAfter, if not zero, is how long a voter may be silent before a
	// healthy learner takes its vote.
	DeadAfter time.Duration
	// RemoveAfter, if not zero, is how long a member may be silent before it
	// is removed. A voter is removed only if that leaves Voters of them, or
	// three if Voters is zero.
	RemoveAfter time.Duration
}
