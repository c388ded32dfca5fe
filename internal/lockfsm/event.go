package lockfsm

import (
	"time"

	"github.com/quorate/quorate/internal/wire"
)

// Op is a call that the driver makes for a [Contender].
type Op uint8

// The calls that a driver makes. Each ends in one event. On success, that is the event named in the
// call's comment. Otherwise it is [Failed], [SessionLost], or [Withdrawn] if the call is
// [Op.Cancelable].
const (
	// Continue says that the watch in progress goes on.
	Continue Op = iota
	// AwaitLive waits until the session is live. The driver then reports [Succeeded].
	AwaitLive
	// Put puts the contender's key on the session's lease. The driver then reports [Enqueued].
	// Every attempt must have the same idempotency key.
	Put
	// Place reads the contender's key and the one just ahead of it. The driver then reports [Placed].
	Place
	// Watch waits for a change to [Effects.Key] since [Effects.After], which the driver reports as
	// [Succeeded]. Until then, each update that has no change is reported as [WatchConfirmed].
	Watch
	// AwaitUnlock waits for the caller to unlock, which the driver reports as [Withdrawn]. It never
	// ends in [Succeeded].
	AwaitUnlock
	// Wait sleeps until [Effects.At]. The driver then reports [Succeeded].
	Wait
	// Delete deletes the contender's key. The driver then reports [Succeeded].
	Delete
	// Exit says that the contender has finished, and must not be stepped again.
	Exit
)

// Cancelable reports whether the caller's withdrawal ends the call. A write is not canceled,
// since the contender must know whether its key exists.
func (op Op) Cancelable() bool { return op != Put && op != Delete }

// Effects is what the driver must do after a step, in the order of the fields.
type Effects struct {
	// Grant gives the caller the lock.
	Grant bool
	// End, if not nil, is why the caller does not have the lock. The driver ends the holder's
	// context with it or, if the lock was never granted, fails the caller's request with it. At
	// most one step sets it.
	End error

	// Op is the next call. It replaces any in progress, and starts no earlier than At.
	Op Op
	At time.Time
	// Key and After are the key and the revision for a [Watch].
	Key   string
	After uint64
	// Err, with [Exit], says why the contender's key could not be deleted.
	Err error
}

// Entry is one contender's key in a lock's queue.
type Entry struct {
	Key      string
	Revision uint64
}

// Event is an input to [Contender.Step], which says how the driver's call went.
type Event interface{ event() }

type (
	// Succeeded ends a call that has no result.
	Succeeded struct{}
	// Enqueued has the revision at which the contender's key was put.
	Enqueued struct{ Revision uint64 }
	// Placed has the keys that [Place] asks for, and perhaps others of the queue, in any order. AsOf
	// is the revision of the listing.
	Placed struct {
		Entries []Entry
		AsOf    uint64
	}
	// WatchConfirmed reports that the watch is open and has seen no change. StillLive says
	// that the session has been live at every moment since the last [AwaitLive] succeeded.
	WatchConfirmed struct{ StillLive bool }
	// Failed has a call's error, and the session's deadline at that moment.
	Failed struct {
		Err             error
		SessionDeadline time.Time
	}
	// Withdrawn reports that the caller has unlocked, or has stopped waiting.
	Withdrawn struct{}
	// SessionLost reports that the contender's session is over. Err is the session's error.
	SessionLost struct{ Err error }
)

// PlacedFrom converts the answer to a [Place], and passes its error through.
func PlacedFrom(page *wire.KVPage, err error) (Placed, error) {
	placed := Placed{AsOf: page.GetRevision()}
	for _, e := range page.GetEntries() {
		placed.Entries = append(placed.Entries, Entry{string(e.GetKey()), e.GetRecord().GetRevision()})
	}
	return placed, err
}

func (Succeeded) event()      {}
func (Enqueued) event()       {}
func (Placed) event()         {}
func (WatchConfirmed) event() {}
func (Failed) event()         {}
func (Withdrawn) event()      {}
func (SessionLost) event()    {}
