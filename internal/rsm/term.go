package rsm

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Seat is a Raft node ID, tied to one data directory. Seats count up from one and are never
// reused.
type Seat uint64

// Term is what a [BlockingLeader] uses to act during one term as the Raft leader. A command that is
// proposed through it is never sent again in a later term. Its methods are safe for concurrent use.
type Term interface {
	// Barrier waits until this node has applied everything committed before the call.
	Barrier(ctx context.Context) error

	// Now returns the cluster time that an entry proposed now would get. No entry proposed later in
	// this term gets an earlier time.
	Now() Time

	// Propose appends a command of the calling service and waits until this node has applied it and
	// run its AfterCommit hooks. It fails with the command's rejection, or because the term or ctx
	// ended.
	Propose(ctx context.Context, command []byte) ([]byte, error)
}

// Configuration is Raft's view of the members. Each list is sorted.
type Configuration struct {
	// Voters are the voters; in a joint configuration, the incoming half.
	Voters []Seat
	// Outgoing is the whole outgoing half of a joint configuration, and
	// otherwise empty.
	Outgoing []Seat
	// Learners have the log and, unless they are in Outgoing, no vote. A
	// voter that is being demoted is in both.
	Learners []Seat
}

// Joint reports whether c is a joint configuration, in which a commit needs a majority of both
// Voters and Outgoing.
func (c Configuration) Joint() bool { return len(c.Outgoing) > 0 }

// Seats returns every seat in c, sorted.
func (c Configuration) Seats() []Seat {
	all := slices.Concat(c.Voters, c.Outgoing, c.Learners)
	slices.Sort(all)
	return slices.Compact(all)
}

// Votes reports whether a seat is a voter in either half of c.
func (c Configuration) Votes(seat Seat) bool {
	return slices.Contains(c.Voters, seat) || slices.Contains(c.Outgoing, seat)
}

// Quorum reports whether the seats that pass are a majority of the voters, and of the outgoing voters
// too if c is joint.
func (c Configuration) Quorum(pass func(Seat) bool) bool {
	majority := func(voters []Seat) bool {
		passed := 0
		for _, seat := range voters {
			if pass(seat) {
				passed++
			}
		}
		return 2*passed > len(voters)
	}
	return majority(c.Voters) && (!c.Joint() || majority(c.Outgoing))
}

// Equal reports whether c and d are the same.
func (c Configuration) Equal(d Configuration) bool {
	return slices.Equal(c.Voters, d.Voters) &&
		slices.Equal(c.Outgoing, d.Outgoing) &&
		slices.Equal(c.Learners, d.Learners)
}

// Priority says how much the membership policy wants a seat to lead. It is zero for a seat that the
// policy does not mention, and the highest for the one that it prefers most.
type Priority int

// LastResort is the lowest priority: that of a seat which should lead only if no other can.
const LastResort Priority = -1

// Priorities has the priority of each seat.
type Priorities map[Seat]Priority

// Compare orders seats by priority, the highest first.
func (p Priorities) Compare(a, b Seat) int { return cmp.Compare(p[b], p[a]) }

// IsLastResort reports whether a seat has the priority [LastResort].
func (p Priorities) IsLastResort(seat Seat) bool { return p[seat] == LastResort }

// Health is what the leader observes of the seats. Followers get a copy with every
// heartbeat. A Health is immutable once published.
type Health struct {
	// Leader is the leader's seat. While this node knows no leader, Leader is zero and Seats is
	// empty.
	Leader Seat
	// Commit is the leader's commit index.
	Commit uint64
	// RoundTrip is how long the network takes to reach a quorum and come back. Only the leader itself has it.
	RoundTrip time.Duration
	// Seats holds each seat of the configuration, the leader's included.
	Seats map[Seat]Progress
}

// Progress is what the leader observes of one seat.
type Progress struct {
	// Answering means that the leader has heard from the seat in this term and within the
	// last election timeout, and that no connection to it has failed since.
	Answering bool
	// CaughtUp means that the seat is receiving the log, needs no snapshot, has stored
	// everything that the leader had an election timeout ago, and has applied everything that was
	// committed then. For the leader's own seat, only the storing counts. It is false while
	// DiskStalled is true.
	CaughtUp bool
	// DiskStalled means that the seat answers, and that a write to its log has been under way for an
	// election timeout.
	DiskStalled bool
	// Stopping means that the seat's node is shutting down, so it should not be given leadership.
	Stopping bool
	// Unreached counts the other voters that answer the leader, and have not answered this voter's
	// pings lately. They would not hear it if it led.
	Unreached int
	// Match is the last log index that the seat is known to have stored.
	Match uint64
	// StoredBefore stands in for Match until the seat has stored an entry in this term. It is how
	// much of the committed log an earlier leader knew the seat to have. If this leader was never
	// told, it is the commit index at its election. So it is an estimate, and only for display.
	StoredBefore uint64
	// StoredUnknown says that StoredBefore is such a commit index, so the seat may have far less.
	StoredUnknown bool
	// Applied is the last log index that the seat has reported as applied. A seat reports with
	// every heartbeat, and at once after a change of configuration.
	Applied uint64
	// Silence is the time since the leader last heard from the seat. If it has not in this term, it
	// is the time since the term began, or since the seat was added.
	Silence time.Duration
	// Unacknowledged is how long the seat has lacked entries and acknowledged none. Only the leader
	// itself has it.
	Unacknowledged time.Duration
}

// HealthSource returns the latest Health, and a channel that is closed when a
// newer one is out: every heartbeat, and at once when Leader, Answering,
// CaughtUp or Applied changes or a seat reaches [TaskEffects.WatchMatch].
type HealthSource func() (Health, <-chan struct{})
