package rsm

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"iter"

	"github.com/quorate/quorate/internal/wire"
)

// A command can affect more than it names. For example, revoking a lease deletes the keys
// attached to it. Authorizing such a command takes two steps.
//
//  1. The serving node reads from its state what the command would affect, calls the
//     Authorize hook for each item, and puts a hash of the items in a [wire.Guard].
//  2. Every replica reads the same again as it applies the command, and rejects the
//     command with [ErrGuardStale] if the hash differs. The serving node then starts over.
//
// So the hook never runs in Apply, and the command affects only what the hook allowed.

// GuardProtocol is the first protocol version in which a command may carry a [wire.Guard], the
// conditions that replicas check as they apply it. An older build would ignore the guard.
const GuardProtocol = 2

var (
	// ErrDenied is public as auth.ErrDenied.
	ErrDenied = NewError("denied", "permission denied")

	// ErrGuardStale rejects a command that would affect something other than what was
	// authorized. This rejection is not stored under the command's idempotency key, so the
	// command can be retried.
	ErrGuardStale = NewError("guard-stale", "what the command affects has changed since it was authorized")
)

// Reference is something that a command affects without naming it, such as a key on a lease that
// the command revokes. It is a key, an observer's name, or an item that the user's state machine
// attached to a lease.
type Reference struct {
	Service ServiceID
	Name    string
	// Own is true if the caller itself attached this reference to its lease. It is also true if the
	// user's state machine attached it to the lease of an observer that the caller runs.
	Own bool
	// Read is true for a key that the command only reads.
	Read bool
}

// Affecter is a Service with commands that affect more than they name.
type Affecter interface {
	// Affects yields everything that command could read, delete, keep alive or take over. Caller
	// identifies the command's sender, as in [wire.Guard]. Affects must read only its arguments,
	// because it is called both concurrently with Apply and on Apply's goroutine.
	Affects(view *View, command, caller []byte) iter.Seq[Reference]
}

// AffectedChecker is an Affecter whose Apply calls [CheckAffected] itself, for every command, before it writes or
// reveals anything. It then need not work out twice what a command does.
type AffectedChecker interface {
	Affecter
	// ChecksAffected only marks the type.
	ChecksAffected()
}

// HolderChecker is the Service that knows which process holds an observer's name.
type HolderChecker interface {
	// CheckHolder returns a rejection unless the given process still holds its observer's
	// name, with the given lease.
	CheckHolder(tx *Tx, holder *wire.ObserverHolder) error
}

// Affected yields what a command of any service affects without naming it.
func Affected(service Service, view *View, command, caller []byte) iter.Seq[Reference] {
	if affecter, ok := service.(Affecter); ok {
		return affecter.Affects(view, command, caller)
	}
	return func(func(Reference) bool) {}
}

// Summary condenses the references that a command affects into the fields of a [wire.Guard]. It
// omits those that the caller itself attached, which were authorized at that time. Otherwise a
// caller's own writes could keep invalidating the guards of its lease renewals.
type Summary struct {
	// Machine is true if a reference that belongs to the user's state machine was added, other than
	// the caller's own.
	Machine bool
	others  hash.Hash
	scratch []byte
}

// Add includes r in the summary.
func (s *Summary) Add(r Reference) {
	switch {
	case r.Own:
	case r.Service == Machine:
		s.Machine = true
	default:
		if s.others == nil {
			s.others = sha256.New()
		}
		kind := byte(r.Service)
		if r.Read {
			kind |= 0x80
		}
		s.scratch = append(binary.AppendUvarint(append(s.scratch[:0], kind), uint64(len(r.Name))), r.Name...)
		s.others.Write(s.scratch)
	}
}

// References returns the hash of the keys and observers' names in the summary, or nil if it has
// none.
func (s *Summary) References() []byte {
	if s.others == nil {
		return nil
	}
	return s.others.Sum(nil)
}

// CheckGuard returns a rejection if the running command has a guard whose conditions no
// longer hold.
func CheckGuard(tx *Tx, services map[ServiceID]Service, command []byte) error {
	guard := tx.Stamp().Guard
	if guard == nil {
		return nil
	}
	if err := checkFence(tx, services[KV], guard.GetFence()); err != nil {
		return err
	}
	if checker, ok := services[Membership].(HolderChecker); ok && guard.GetObserver() != nil {
		if err := checker.CheckHolder(tx.As(Membership), guard.GetObserver()); err != nil {
			return err
		}
	}
	service := services[tx.Service()]
	if _, itself := service.(AffectedChecker); itself || len(guard.GetCaller()) == 0 {
		return nil
	}
	return CheckAffected(guard, Affected(service, &tx.View, command, guard.GetCaller()))
}

// CheckAffected returns a rejection unless a command affects what its guard, which names a caller, says was
// authorized.
func CheckAffected(guard *wire.Guard, affected iter.Seq[Reference]) error {
	var now Summary
	for r := range affected {
		now.Add(r)
	}
	if now.Machine && !guard.GetMachine() || !bytes.Equal(now.References(), guard.GetReferences()) {
		return Reject(ErrGuardStale)
	}
	return nil
}
