package core

import (
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Event is an input of [Core.Step]. It is one of the types in this file.
type Event interface{ event() }

// CallID identifies a call of the driver's, which gets a [Reply]. The driver numbers its
// calls from one upwards, in the order in which it makes them.
type CallID uint64

// These events are the driver's calls into the core, and the two ways to end calls early.
type (
	// Propose asks for a command to be committed. The reply has its result, once this replica has
	// applied it. The core may modify Command, so the driver must not use it again.
	Propose struct {
		ID      CallID
		Command *wire.Command
		// Repeatable says that it is safe to send the command twice.
		Repeatable bool
		// Term, if not zero, is the only term in which the command may be sent.
		Term uint64
		// Configuration, if set, asks for an entry that changes Raft's configuration, as in
		// [rsm.TaskRequest]. It needs a Term in which this node leads.
		Configuration *rsm.Configuration
	}

	// Read asks for a linearizable read barrier. It is answered once this replica has applied
	// everything committed before the call.
	Read struct{ ID CallID }

	// Transfer asks for leadership to move to the voter To. It is answered once that voter leads.
	Transfer struct {
		ID CallID
		To rsm.Seat
	}

	// Resign says that the node is shutting down, and asks a leader to transfer leadership to the
	// most suitable voter. It is answered once another node leads, if there is no voter to transfer
	// to, or after an election timeout.
	Resign struct{ ID CallID }

	// InstallSnapshot offers a snapshot that a leader has sent. It is answered once Raft has
	// seen Message. If the reply has an error, the driver discards the snapshot.
	InstallSnapshot struct {
		ID       CallID
		From     rsm.Seat
		Message  *pb.Message
		Snapshot Snapshot
	}

	// Abandon says that the caller of a Propose or a Transfer has stopped waiting. The call
	// is answered at once, with Cause and with what is known of its outcome.
	Abandon struct {
		ID    CallID
		Cause error
	}

	// Stop is the last event. Every proposal that is pending fails with Cause.
	Stop struct{ Cause error }
)

// Snapshot is a received copy of the state, ready to replace this replica's.
type Snapshot interface{ Install() error }

// Events of the network.
type (
	// Received carries frames that have arrived from another seat. Make one with [Decode].
	Received struct {
		from   rsm.Seat
		frames []*wire.Frame
		// messages has the Raft messages among the frames, decoded and in order.
		messages []*pb.Message
	}

	// Dropped says that a frame with a Raft message for a seat did not fit its send queue.
	Dropped struct{ Seat rsm.Seat }

	// Disconnected says that the connection to a seat has failed. Gone says that the next
	// one was refused, so the seat's process has probably ended.
	Disconnected struct {
		Seat rsm.Seat
		Gone bool
	}

	// SnapshotSent reports that the driver has finished sending a snapshot, or has failed with Err.
	// Message is the one in [Effects] that asked for the snapshot to be sent.
	SnapshotSent struct {
		Message *pb.Message
		Err     error
	}
)

// Written says that the last [Write] is synced.
type Written struct{}

// Events of the applier.
type (
	// Applied reports a committed transaction, or an installed snapshot.
	Applied struct {
		// Last is the last entry in the state, and Time is its cluster time.
		Last EntryID
		Time rsm.Time
		// Jobs is the number of [ApplyEntries] and [Install] jobs that are now finished.
		Jobs int
		// Outcomes has the result or rejection of each applied command that this replica proposed.
		Outcomes []Outcome
		// Digests has one element for each command applied.
		Digests []CommandDigest
		// Configuration is Raft's new configuration, or nil if it has not changed. Change is the
		// change that led to it, or nil if it came with a snapshot.
		Configuration *rsm.Configuration
		Change        *pb.ConfChangeV2
		// Snapshot is set only after an [Install]. It has the position, cluster time and digest of
		// the installed state.
		Snapshot *wire.Cursor
	}

	// Described answers a [Describe]. Command is empty if there was nothing to describe.
	Described struct{ Command string }

	// TaskStepped has the effects of a step of one of the leader's tasks.
	TaskStepped struct {
		// Period matches the [StartTasks] job that started the task. Task is the task's index among
		// those started, from zero.
		Period  uint64
		Task    int
		Service rsm.ServiceID
		Effects rsm.TaskEffects
	}
)

// EntryID identifies a log entry.
type EntryID struct{ Index, Term uint64 }

// Outcome is the result of a command that has been applied, or its rejection.
type Outcome struct {
	Serial uint64
	Result []byte
	Err    error
}

func (*Propose) event()        {}
func (Read) event()            {}
func (Transfer) event()        {}
func (Resign) event()          {}
func (InstallSnapshot) event() {}
func (Abandon) event()         {}
func (Stop) event()            {}
func (Received) event()        {}
func (Dropped) event()         {}
func (Disconnected) event()    {}
func (SnapshotSent) event()    {}
func (Written) event()         {}
func (Applied) event()         {}
func (Described) event()       {}
func (TaskStepped) event()     {}

// Decode returns the event for frames from a seat. It uses no state, so a driver can do this
// work on the goroutine that reads the connection.
func Decode(from rsm.Seat, frames []*wire.Frame) (Received, error) {
	r := Received{from: from, frames: frames}
	for _, frame := range frames {
		if kind, ok := frame.GetKind().(*wire.Frame_Raft); ok {
			m := &pb.Message{}
			if err := proto.Unmarshal(kind.Raft, m); err != nil {
				return r, fmt.Errorf("decode a Raft message: %w", err)
			}
			if m.GetType() == pb.MsgSnap {
				return r, errors.New("a snapshot must come on a stream of its own")
			}
			r.messages = append(r.messages, m)
		}
	}
	return r, nil
}

// Messages returns the Raft messages among the frames, which the caller must not change.
func (r Received) Messages() []*pb.Message { return r.messages }
