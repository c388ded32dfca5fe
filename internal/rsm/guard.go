package rsm

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"iter"

	"github.com/quorate/quorate/internal/wire"
)

// A command can affect more than it names: to revoke a lease deletes the keys on it.
// Authorization of such a command has two steps.
//
//  1. The serving node reads from its state what the command would affect, asks the
//     Authorize hook about each item, and sums the items up in a [wire.Guard].
//  2. Every replica reads the same again as it applies the command, and rejects the
//     command with [ErrGuardStale] if the sum differs. The serving node then starts over.
//
// So the hook never runs in Apply, and nothing that it was not asked about is affected.

// GuardProtocol is the first protocol in which a command may have a guard. An older
// build would ignore it.
const GuardProtocol = 2

var (
	// ErrDenied is public as auth.ErrDenied.
	ErrDenied = NewError("denied", "permission denied")

	// ErrGuardStale rejects a command that would affect something other than what
	// was authorized. It does not use up the command's idempotency key.
	ErrGuardStale = NewError("guard-stale", "what the command affects has changed since it was authorized")
)

// Reference is something that a command affects without naming it: a key, an
// observer's name, or a reference of the user's machine.
type Reference struct {
	Service ServiceID
	Name    string
	// Own says that the caller itself attached it to the lease, or that it is the
	// machine's and the lease is that of the caller's own observer.
	Own bool
}

// Affecter is a Service with commands that affect more than they name.
type Affecter interface {
	// Affects yields what command, sent by the given [wire.Guard] caller, could
	// delete, keep alive or take over. It reads nothing but its arguments, and runs
	// both beside Apply and within it.
	Affects(view *View, command, caller []byte) iter.Seq[Reference]
}

// HolderChecker is the Service that knows which process holds an observer's name.
type HolderChecker interface {
	// CheckHolder returns a rejection unless the process holds its name on the lease.
	CheckHolder(tx *Tx, holder *wire.ObserverHolder) error
}

// Affected yields what a command of any service affects without naming it.
func Affected(service Service, view *View, command, caller []byte) iter.Seq[Reference] {
	if affecter, ok := service.(Affecter); ok {
		return affecter.Affects(view, command, caller)
	}
	return func(func(Reference) bool) {}
}

// Summary sums references up for a guard. It leaves out the caller's own, each of which
// was authorized as it was attached: a caller's writes must not starve its renewals.
type Summary struct {
	// Machine says that there was a reference of the user's machine.
	Machine bool
	others  hash.Hash
}

// Add counts r.
func (s *Summary) Add(r Reference) {
	switch {
	case r.Own:
	case r.Service == Machine:
		s.Machine = true
	default:
		if s.others == nil {
			s.others = sha256.New()
		}
		s.others.Write(append(binary.AppendUvarint([]byte{byte(r.Service)}, uint64(len(r.Name))), r.Name...))
	}
}

// References returns the hash of the keys and names, or nil if there were none.
func (s *Summary) References() []byte {
	if s.others == nil {
		return nil
	}
	return s.others.Sum(nil)
}

// CheckGuard returns a rejection unless the running command's guard, if any, holds.
func CheckGuard(tx *Tx, services map[ServiceID]Service, command []byte) error {
	guard := tx.Stamp().Guard
	if guard == nil {
		return nil
	}
	if checker, ok := services[Membership].(HolderChecker); ok && guard.GetObserver() != nil {
		if err := checker.CheckHolder(tx.As(Membership), guard.GetObserver()); err != nil {
			return err
		}
	}
	if len(guard.GetCaller()) == 0 {
		return nil
	}
	var now Summary
	for r := range Affected(services[tx.Service()], &tx.View, command, guard.GetCaller()) {
		now.Add(r)
	}
	if now.Machine && !guard.GetMachine() || !bytes.Equal(now.References(), guard.GetReferences()) {
		return Reject(ErrGuardStale)
	}
	return nil
}
