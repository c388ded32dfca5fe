package membership

import "time"

// Policy lets the cluster manage its own membership. It starts ordinary
// operations, and does not change the voters while an operation from any other
// caller is running, unless that only adds a learner. Each rule works without the others, and the
// zero Policy does nothing.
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

	// LeaderMembers and LeaderZones say where the leader should be: on the first of
	// these members that is a healthy voter, or else in the first of these zones that
	// has one. Each is a list with commas between its items, such as "east, west", in
	// any letter case. An item whose member has left stays, and [Placement] reports it.
	//
	// Leadership moves to a preferred voter once that has been healthy for five
	// election timeouts. The wait doubles with each such move, up to 320 timeouts,
	// and is reset once the voter has led for that long or the lists change.
	LeaderMembers, LeaderZones string
	// LastResort lists, in the same way, the members that vote but lead only while no
	// other can, even if they are in one of LeaderZones.
	LastResort string
}

// Placement lists the servers that the [Policy]'s rules for the leader select, and says whether
// those rules are met.
type Placement struct {
	// Preferred has the servers that LeaderMembers and LeaderZones select, the most
	// preferred first. LastResort has those that LastResort selects.
	Preferred, LastResort []string
	// Unmet says, for people, why the leader is not where the policy wants it, and which
	// of the policy's names and zones match no server. It is empty if all is well.
	Unmet string
}
