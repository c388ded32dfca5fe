// Package trace defines the typed events with which a node tells a test or a simulator
// what it does. Checks use these and never log text, which may be reworded.
package trace

import (
	"iter"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// Func receives each event synchronously, on the goroutine where it happens and with no
// lock held. So a test on fake time can slow a disk or an applier down by sleeping in it.
// A nil Func discards events.
type Func func(Event)

// Emit passes an event to f, if there is one.
func (f Func) Emit(e Event) {
	if f != nil {
		f(e)
	}
}

// Event is one of the types that follow.
type Event interface{ event() }

type (
	// StoreOpened reports that the node has opened its data directory.
	StoreOpened struct{ Store *storage.Store }

	// Elected reports that this replica has become the leader of a term.
	Elected struct {
		Seat rsm.Seat
		Term uint64
	}

	// Configured reports the configuration that Raft uses from an index on: at the start,
	// after each change, and when it accepts a snapshot.
	Configured struct {
		Seat          rsm.Seat
		Index         uint64
		Configuration rsm.Configuration
		BySnapshot    bool
	}

	// Resent reports that commands were lost in a change of leader, and are sent again.
	Resent struct{ Commands int }

	// Overwritten reports that a leader has replaced this replica's log from an index on.
	Overwritten struct{ Index uint64 }

	// Stepping precedes each step of the core. Stopping is closed when the replica stops.
	Stepping struct{ Stopping <-chan struct{} }

	// Writing precedes each synced write to the log. Stopping is closed when the replica stops.
	Writing struct{ Stopping <-chan struct{} }

	// Applying precedes the Apply of each command.
	Applying struct {
		Service rsm.ServiceID
		Index   uint64
	}

	// Applied reports what a command did. Its slices and Writes are valid only during the call.
	Applied struct {
		Service rsm.ServiceID
		Command []byte
		Stamp   rsm.Stamp
		// Before and After are the replica's running digest before and after the command. They are
		// equal until the cluster's protocol version is one at which replicas keep digests.
		Before, After uint64
		Writes        iter.Seq[rsm.Write]
		Result        []byte
		Rejection     error
	}

	// ReplicaEnded reports why the node has stopped running a replica, or could not start one.
	ReplicaEnded struct{ Cause error }
)

func (StoreOpened) event()  {}
func (Elected) event()      {}
func (Configured) event()   {}
func (Resent) event()       {}
func (Overwritten) event()  {}
func (Stepping) event()     {}
func (Writing) event()      {}
func (Applying) event()     {}
func (Applied) event()      {}
func (ReplicaEnded) event() {}
