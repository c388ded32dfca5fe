package sim

// milestone is a situation that runs are meant to reach. A simulator that stops reaching one still
// passes, so the share of runs that reach each is counted, and has a floor.
type milestone uint8

const (
	snapshotInstalled milestone = iota
	jointEntered
	leaseExpired
	leaderChanged
	electedWhileJoint
	downWhileJoint
	logOverwritten
	commandResent
	outcomeHidden
	repeatDeduplicated
	unknownButApplied
	entryAppliedInParts
	unsyncedWriteKept
	unsyncedWriteLost
	stateAheadOfLog
	damageFound
	diskFilled
	diskSucceeded
	removedAndReadded
	twinRefused
	protocolRaised
	renewalTooLate
	lockPassedOn
	holderFenced
	watchResumed
	faultsStayed
	// The rest are not aims. In each, the run ends early and liveness is not checked.
	quorumLost
	secondClusterExcused
	milestoneCount
)

// aims describes each milestone. Floor is the fewest runs in 10,000 that must reach it, which is
// about a third of those that do. It is zero for a milestone that is not an aim.
var aims = [milestoneCount]struct {
	text  string
	floor int
}{
	snapshotInstalled:    {"a snapshot was installed", 1},
	jointEntered:         {"a joint configuration was entered", 1},
	leaseExpired:         {"a lease expired", 1},
	leaderChanged:        {"a second leader was elected", 1},
	electedWhileJoint:    {"a leader was elected in a joint configuration", 1},
	downWhileJoint:       {"a voter went down in a joint configuration", 1},
	logOverwritten:       {"a leader overwrote the end of another's log", 1},
	commandResent:        {"a command was lost and sent again", 1},
	outcomeHidden:        {"a snapshot hid the outcome of a command", 1},
	repeatDeduplicated:   {"a repeat was answered from its idempotency key", 1},
	unknownButApplied:    {"a write of unknown outcome was applied", 1},
	entryAppliedInParts:  {"an entry was stored in parts", 1},
	unsyncedWriteKept:    {"a power cut kept a write that was not synced", 1},
	unsyncedWriteLost:    {"a power cut lost or tore a write", 1},
	stateAheadOfLog:      {"a node started with its state ahead of its log", 1},
	damageFound:          {"a node started on a damaged directory", 1},
	diskFilled:           {"a full disk stopped a node", 1},
	diskSucceeded:        {"a new disk took over a member", 1},
	removedAndReadded:    {"a removed node came back", 1},
	twinRefused:          {"a second node was refused a member's name", 1},
	protocolRaised:       {"the cluster's protocol was raised", 1},
	renewalTooLate:       {"a renewal came too late", 1},
	lockPassedOn:         {"a lock had a second holder", 1},
	holderFenced:         {"a former holder's write was fenced", 1},
	watchResumed:         {"a watch resumed after an interruption", 1},
	faultsStayed:         {"liveness was checked with faults still in force", 1},
	quorumLost:           {"lost disks left no quorum, so liveness was not checked", 0},
	secondClusterExcused: {"a wiped founder with no seeds, which nobody could reach, founded again", 0},
}

// milestones is a set.
type milestones uint64

func (s milestones) has(m milestone) bool { return s&(1<<m) != 0 }

func (w *world) count(m milestone) { w.result.reached |= 1 << m }
