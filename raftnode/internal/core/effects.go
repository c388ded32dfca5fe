package core

import (
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
)

// Effects is the output of [Core.Step], and is valid until the next step. The driver must
// publish Status before it delivers Replies. The other effects may be done in any order.
type Effects struct {
	Status Status
	// Health, if set, is the leader's latest view of every seat, for the driver to publish.
	Health *rsm.Health
	// WakeAt is the latest time at which to step the core again, with or without an event.
	WakeAt time.Time

	// Send has frames for other seats. Those with Data are in order, and so are the others. The network
	// may lose any of them.
	Send []Envelope
	// SendSnapshots has Raft's requests to stream the state to a seat. The driver reports the end
	// of each with [SnapshotSent], unless it has cancelled the stream. It cancels one when there is
	// another request for the same seat, and when this node stops leading in the request's term.
	SendSnapshots []*pb.Message

	// Write, if set, is to be synced and then reported with [Written]. There is at most one
	// write under way.
	Write *Write
	// Truncate, if not zero, is the index up to which the log may be deleted. The driver may ignore
	// it, since the core asks again at the next tick.
	Truncate uint64

	// Jobs is work for the applier, in order.
	Jobs    []Job
	Replies []Reply

	// The rest are samples for the driver's metrics.

	// RoundTrips has the times of pings, which wait for neither data nor a disk. The leader pings every
	// seat twice in an election timeout, and the others ping the voters.
	RoundTrips []RoundTrip
	// Replications has, on the leader, the times from proposing an entry until a follower reported it
	// as synced. Beyond a round trip, that is the time to send the entry, and the follower's sync.
	Replications []RoundTrip
	// Queued has, on the leader, how long each bundle of commands waited for its entry to be proposed.
	Queued []time.Duration
	// QueuedSince is when the oldest bundle that still waits began to, or zero.
	QueuedSince time.Time
}

// Status is a replica's Raft status: its leader, term and commit index, and whether it can serve.
type Status struct {
	// Leader is zero while none is known.
	Leader       rsm.Seat
	Term, Commit uint64
	Trouble
	// Suspended, if set, is why the replica refuses every call.
	Suspended error

	// Period identifies one unbroken span of time in which the services may act as the leader on
	// this node, and is zero outside one. It changes with each term, and after a suspension. Clock
	// is the cluster clock, and is valid while Period is not zero.
	Period uint64
	Clock  Clock
}

// Trouble says what keeps a replica from serving. It is zero if nothing does.
type Trouble struct {
	// CutOff means that no leader has been known for an election timeout.
	CutOff bool

	// Each of the rest has lasted for two election timeouts.

	// Unheard means that the replica hears a leader, which its own messages or commands do not reach.
	Unheard bool
	// Stalled means that the replica is behind, and applies nothing.
	Stalled bool
	// DiskStalled means that a write to the log has not returned.
	DiskStalled bool
	// CommitStalled means that the leader has entries to commit, and commits none.
	CommitStalled bool
}

// Envelope is a frame and its recipient.
type Envelope struct {
	To    rsm.Seat
	Frame *wire.Frame
	// Data is set on appends and forwarded commands, which can be large, and on the frames that must
	// stay behind those. No other frame may be kept waiting by them.
	Data bool
}

// Write is one atomic, synced write to the log.
type Write struct {
	HardState *pb.HardState
	// Entries are appended to the log. They replace any that it already has at or after the first
	// one's index.
	Entries []*pb.Entry
	// Reset, if set, is the last entry of a snapshot that has been installed. The log is emptied,
	// and continues after that entry.
	Reset *EntryID
}

// Reply answers a call.
type Reply struct {
	ID     CallID
	Result []byte
	Err    error
	// InFlight says that the caller gave up on a proposal that had already been sent to the leader.
	// The command still counts towards [MaxPendingBytes], until a second reply with the same ID.
	InFlight bool
}

// Job is work for the applier. It is one of the types that follow.
type Job interface{ job() }

type (
	// ApplyEntries applies committed entries.
	ApplyEntries struct{ Entries []*pb.Entry }

	// Install replaces the state with a snapshot. The core assigns it only once the applier has
	// finished all earlier entries.
	Install struct{ Snapshot Snapshot }

	// Describe asks for a description of the command with the given ordinal in an entry.
	Describe struct {
		Entry   *pb.Entry
		Ordinal int
	}

	// StartTasks starts the services' tasks on the leader.
	StartTasks struct {
		Period uint64
		Health rsm.Health
	}
	// StopTasks ends the tasks of the last StartTasks.
	StopTasks struct{}

	// StepTask gives one task an event.
	StepTask struct {
		Task  int
		Event rsm.TaskEvent
	}

	// UpdateHealth gives all tasks the leader's latest observations.
	UpdateHealth struct{ Health rsm.Health }
)

func (ApplyEntries) job() {}
func (Install) job()      {}
func (Describe) job()     {}
func (StartTasks) job()   {}
func (StopTasks) job()    {}
func (StepTask) job()     {}
func (UpdateHealth) job() {}

// SnapshotMessage returns the message to send with a snapshot, given Raft's request in
// [Effects.SendSnapshots] and the state's last entry and configuration. The state may be newer than
// the one that Raft asked for, but not of a later term, in which this node may not lead.
func SnapshotMessage(request *pb.Message, last EntryID, config *pb.ConfState) (*pb.Message, error) {
	if last.Term > request.GetTerm() {
		return nil, rsm.ErrDeposed
	}
	return &pb.Message{
		Type: request.Type, From: request.From, To: request.To, Term: request.Term, Snapshot: raftconf.Snapshot(last.Index, last.Term, config),
	}, nil
}
