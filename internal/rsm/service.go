package rsm

import (
	"context"
	"fmt"
	"math"
	"time"
)

// ServiceID names a service in log entries, and is the first byte of its keys
// in the state. The numbers are part of the storage format. Zero is left to
// the storage layer.
type ServiceID uint8

// The services.
const (
	Core       ServiceID = 1 // The replica's own records: clock, position, idempotency keys, versions.
	Membership ServiceID = 2
	Leases     ServiceID = 3
	KV         ServiceID = 4
	Machine    ServiceID = 5 // The user's own.
)

// ServiceOf narrows a number from the wire. One that does not fit becomes zero,
// which no service has.
func ServiceOf(n uint32) ServiceID {
	if n > math.MaxUint8 {
		return 0
	}
	return ServiceID(n)
}

func (id ServiceID) String() string {
	switch id {
	case Core:
		return "core"
	case Membership:
		return "membership"
	case Leases:
		return "lease"
	case KV:
		return "kv"
	case Machine:
		return "machine"
	}
	return fmt.Sprintf("service %d", uint8(id))
}

// Service is a deterministic machine on the replicated log.
//
// Load, Apply, the hooks of a [Tx], Committed and Warm all run on the applier
// goroutine, one at a time. Everything else runs beside them.
type Service interface {
	// Check vets a command that arrived from a remote client, before it can
	// reach the log. It refuses what does not decode, what is past a limit,
	// and the kinds that only a member or the leader may propose, so that no
	// client can make Apply fail. It looks at nothing but its argument.
	Check(command []byte) error

	// Apply runs a committed command, on every replica, in log order. It
	// must depend on nothing but tx and command: no clock, randomness or map
	// order. An error made by [Reject] undoes the command and reaches its
	// proposer. Any other error, or a panic, stops the node.
	//
	// Replicas compare its writes and its result byte for byte, so a change to
	// either, even to words that are stored, must start at a raise of the protocol.
	//
	// Command is part of the log's entry: Apply must not change it, and copies
	// what it keeps.
	Apply(tx *Tx, command []byte) (result []byte, err error)

	// Query answers from the committed state. It never runs beside Load.
	// Its error goes to the caller.
	Query(view *View, query []byte) ([]byte, error)

	// Load rebuilds the service's memory from the state, at start and after
	// a snapshot has replaced it. The state may be empty. Load runs no
	// admission rule: whatever was stored loads. Lead is not running.
	Load(view *View) error
}

// Committer is a Service that wants to hear of every committed transaction,
// whether or not it had a command in it.
type Committer interface {
	// Committed runs after the transaction's AfterCommit hooks and before
	// any of its proposers has an answer.
	Committed(now Time)
}

// Warmer is a Service that fills its memory in the background after Load.
type Warmer interface {
	// Warm does about a millisecond of work between two transactions, and
	// reports whether more is left. An error stops the node.
	Warm(view *View) (more bool, err error)
}

// Describer is a Service that can name a command in the log line about a slow
// apply.
type Describer interface {
	// Describe returns the command's kind and, if it has one, its subject.
	Describe(command []byte) string
}

// Leader is a Service with work to do on the leader.
type Leader interface {
	// Lead starts once this node leads and has applied every earlier term.
	// It must return soon after ctx ends; two calls never overlap. An error
	// returned before ctx has ended stops the node.
	Lead(ctx context.Context, term Term) error
}

// Watcher is a Service that answers with a stream.
type Watcher interface {
	// Watch runs on the caller's goroutine until it is done, ctx ends or
	// send fails. Send blocks for as long as the reader likes, so it must
	// not be called with a lock held. The replica has caught up with the
	// cluster before the call, and ends ctx when it loses its leader for
	// long; the caller then sees [ErrInterrupted].
	Watch(ctx context.Context, request []byte, send func([]byte) error) error
}

// Time is a reading of the cluster clock: how long the cluster has been able
// to commit. It never runs backwards, and never faster than real time.
type Time time.Duration

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
