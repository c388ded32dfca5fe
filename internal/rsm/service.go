package rsm

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/quorate/quorate/internal/quota"
)

// ServiceID names a service in log entries, and is the first byte of its keys in the state.
// The numbers are part of the storage format. Zero is reserved for the storage layer.
type ServiceID uint8

// The services.
const (
	Core           ServiceID = 1 // The replica's own records: clock, position, idempotency keys, versions.
	Membership     ServiceID = 2
	Leases         ServiceID = 3
	KV             ServiceID = 4
	Machine        ServiceID = 5 // The user's state machine.
	MachineHistory ServiceID = 6 // The changes to its keys, for watches.
)

// Outside is not a service. It is the first byte of the records that one replica keeps for a machine
// whose state is outside the library. It must stay above every service's number.
const Outside ServiceID = 240

// ServiceOf converts a number from a protobuf message. One that is out of range becomes
// zero, which no service has.
func ServiceOf(n uint32) ServiceID {
	if n > math.MaxUint8 {
		return 0
	}
	return ServiceID(n)
}

var serviceNames = map[ServiceID]string{Core: "core", Membership: "membership", Leases: "lease", KV: "kv", Machine: "machine", MachineHistory: "machine-history"}

func (id ServiceID) String() string {
	if name, ok := serviceNames[id]; ok {
		return name
	}
	return fmt.Sprintf("service %d", uint8(id))
}

// Services is the services of a node.
type Services map[ServiceID]Service

// Get returns a service, or the error for a call on one that the node does not run.
func (s Services) Get(id ServiceID) (Service, error) {
	if service := s[id]; service != nil {
		return service, nil
	}
	return nil, Errorf(ErrInvalid, "this node does not run %v", id)
}

// Service is a deterministic state machine that runs on the replicated log.
//
// Load, Apply, the hooks of a [Tx], Committed, Warm and the steps of a [Task] all run
// on the applier's goroutine, one at a time. Everything else runs concurrently with them.
type Service interface {
	// Inspect decodes a command before it is proposed. It refuses one that does not decode
	// or exceeds a limit, so that no caller can make Apply fail. If the command decodes,
	// Inspection.Access is set even when there is an error.
	Inspect(command []byte) (Inspection, error)

	// Apply runs a committed command, on every replica, in log order. It
	// must depend on nothing but tx and command: no clock, randomness or map
	// order. An error made by [Reject] undoes the command and reaches its
	// proposer. Any other error, or a panic, stops the node.
	//
	// Replicas compare Apply's writes and result byte for byte. So any change to either, even to
	// stored text, must take effect only once the cluster's protocol version is raised.
	//
	// The command's bytes belong to the log entry. Apply must not change them, and must
	// copy any that it keeps.
	Apply(tx *Tx, command []byte) (result []byte, err error)

	// Query answers from the committed state. It never runs concurrently with Load. Its
	// error is returned to the caller.
	Query(view *View, query []byte) ([]byte, error)

	// QueryAccess returns the permission that a remote caller needs for a query.
	QueryAccess(query []byte) Access

	// Load rebuilds the service's in-memory data from the state, at start and after a
	// snapshot has replaced the state. The state may be empty. Load must accept whatever
	// was stored, even if a new command with that content would be refused. No [Task] or
	// RunLeader is running during the call.
	Load(view *View) error
}

// Committer is a Service that is notified of every committed transaction, even one with
// none of its commands.
type Committer interface {
	// Committed runs after the transaction's AfterCommit hooks and before
	// any of its proposers has an answer.
	Committed(now Time)
}

// Warmer is a Service that finishes loading its in-memory data in the background, after
// Load.
type Warmer interface {
	// Warm does about a millisecond of work between two transactions, and
	// reports whether more is left. An error stops the node.
	Warm(view *View) (more bool, err error)
}

// BlockingLeader is a Service whose work on the leader needs a goroutine of its own. It is meant
// for the user's state machine; the library's services use a [Task].
type BlockingLeader interface {
	// RunLeader starts once this node leads and has applied the entries of all earlier
	// terms. It must return soon after ctx ends, and two calls never overlap. An error
	// that it returns before ctx has ended stops the node.
	RunLeader(ctx context.Context, term Term) error
}

// Watcher is a Service that answers with a stream.
type Watcher interface {
	// Watch runs on the caller's goroutine until it is done, ctx ends or send fails. Send can block
	// indefinitely on a slow reader, so it must not be called with a lock held. The replica catches
	// up with the leader before the call. The replica cancels ctx if it is without a leader for
	// long, and the caller then sees [ErrInterrupted].
	//
	// Before it builds a message that may be large, Watch awaits turn, which may be nil. Send ends
	// the turn.
	Watch(ctx context.Context, request []byte, read ReadState, turn *quota.Turn, send func([]byte) error) error

	// WatchAccess returns the permission that a remote caller needs for a watch.
	WatchAccess(request []byte) Access
}

// ReadState calls a function with a service's view of the state as it is now. It returns a storage
// error in preference to the function's own.
type ReadState func(func(*View) error) error

// Time is a reading of the cluster clock, which measures the total time for which the
// cluster has been able to commit. It never runs backwards, and never faster than real
// time.
type Time time.Duration

// Never is a Time that the cluster clock does not reach.
const Never = Time(math.MaxInt64)

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
