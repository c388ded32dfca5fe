package lockfsm

import "time"

// Op is a call that the driver makes for a [Contender].
type Op uint8

// The calls. Each ends in one event: [Failed], [SessionLost], [Withdrawn] if it is
// [Op.Cancelable], or else the event that is named here.
const (
	// Continue says that the watch in progress goes on.
	Continue Op = iota
	// AwaitLive waits until the session is live: [Succeeded].
	AwaitLive
	// Put puts the contender's key on the session's lease: [Enqueued]. Every attempt must
	// have the same idempotency key.
	Put
	// List reads the whole queue: [Listed].
	List
	// Watch waits for a change to [Effects.Key] since [Effects.After]: [Succeeded]. Until
	// then, each update that has no change is reported as [WatchConfirmed].
	Watch
	// AwaitUnlock waits for the caller to withdraw. It never succeeds.
	AwaitUnlock
	// Wait does nothing but wait for [Effects.At]: [Succeeded].
	Wait
	// Delete deletes the contender's key: [Succeeded].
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
	// End, set at one step at most, ends the holder's context with this cause. If the lock
	// was never granted, it fails the caller's request.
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

// Entry is a key of the queue.
type Entry struct {
	Key      string
	Revision uint64
}

// Event is one of the types that follow.
type Event interface{ event() }

type (
	// Succeeded ends a call that has no result.
	Succeeded struct{}
	// Enqueued has the revision at which the contender's key was put.
	Enqueued struct{ Revision uint64 }
	// Listed has the keys of the queue, in any order, and the revision of the listing.
	Listed struct {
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
	// SessionLost has the session's error.
	SessionLost struct{ Err error }
)

func (Succeeded) event()      {}
func (Enqueued) event()       {}
func (Listed) event()         {}
func (WatchConfirmed) event() {}
func (Failed) event()         {}
func (Withdrawn) event()      {}
func (SessionLost) event()    {}
