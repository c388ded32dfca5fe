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
	keyForgotten
	unknownButApplied
	entryAppliedInParts
	unsyncedWriteKept
	unsyncedWriteLost
	stateAheadOfLog
	damageFound
	diskFilled
	diskReplaced
	removedAndReadded
	twinRefused
	protocolRaised
	renewalTooLate
	lockPassedOn
	holderFenced
	proposalFenced
	watchResumed
	ledgerWatched
	pastRead
	historyGone
	faultsStayed
	leaderPlaced
	imageSaved
	journalReplayed
	databaseAhead
	resultLost
	restoreInterrupted
	// The rest are not aims. In each, the run ends early and liveness is not checked.
	slowRecovery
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
	snapshotInstalled:    {"a snapshot was installed", 1000},
	jointEntered:         {"a joint configuration was entered", 1500},
	leaseExpired:         {"a lease expired", 700},
	leaderChanged:        {"a second leader was elected", 1500},
	electedWhileJoint:    {"a leader was elected in a joint configuration", 100},
	downWhileJoint:       {"a voter went down in a joint configuration", 40},
	logOverwritten:       {"a leader overwrote the end of another's log", 200},
	commandResent:        {"a command was lost and sent again", 1000},
	outcomeHidden:        {"a snapshot hid the outcome of a command", 100},
	repeatDeduplicated:   {"a repeat was answered from its idempotency key", 400},
	keyForgotten:         {"a repeat came after its idempotency key was forgotten", 300},
	unknownButApplied:    {"a write of unknown outcome was applied", 1000},
	entryAppliedInParts:  {"an entry was stored in parts", 200},
	unsyncedWriteKept:    {"a power cut kept a write that was not synced", 200},
	unsyncedWriteLost:    {"a power cut lost or tore a write", 200},
	stateAheadOfLog:      {"a node started with its state ahead of its log", 3},
	damageFound:          {"a node started on a damaged directory", 100},
	diskFilled:           {"a full disk stopped a node", 80},
	diskReplaced:         {"a new disk took over a member", 200},
	removedAndReadded:    {"a removed node set its data aside, to come back", 90},
	twinRefused:          {"a second node was refused a member's name", 200},
	protocolRaised:       {"the cluster's protocol was raised", 60},
	renewalTooLate:       {"a renewal came too late", 100},
	lockPassedOn:         {"a lock had a second holder", 100},
	holderFenced:         {"a former holder's write was fenced", 50},
	proposalFenced:       {"a former holder's proposal was fenced", 40},
	watchResumed:         {"a watch resumed after an interruption", 200},
	ledgerWatched:        {"a watch of the machine yielded a change", 50},
	pastRead:             {"a read of the past differed from the present", 20},
	historyGone:          {"a read or a watch needed history that was trimmed", 5},
	faultsStayed:         {"liveness was checked with faults still in force", 700},
	leaderPlaced:         {"leadership came to rest on a preferred member", 30},
	imageSaved:           {"a machine in memory had its snapshot stored", 200},
	journalReplayed:      {"outside state was behind the library's, and caught up from the journal", 200},
	databaseAhead:        {"a database was ahead of the library's state", 40},
	resultLost:           {"a repeat was told that its result was lost", 3},
	restoreInterrupted:   {"a node stopped in the middle of restoring outside state", 15},
	slowRecovery:         {"the first write after the repair took over five election timeouts", 0},
	quorumLost:           {"lost disks left no quorum, so liveness was not checked", 0},
	secondClusterExcused: {"a wiped founder with no seeds, which nobody could reach, founded again", 0},
}

// milestones is a set.
type milestones uint64

func (s milestones) has(m milestone) bool { return s&(1<<m) != 0 }

func (w *world) count(m milestone) { w.result.reached |= 1 << m }
