package raftnode

import (
	"iter"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/internal/machine"
)

// View reads a [Machine]'s state as of one moment. The state is an ordered map
// from keys, which may hold any bytes, to values. It is on disk, apart from that
// of [Node.KV].
//
// A View is for one goroutine, and for the length of the call that it was passed
// to; later use panics. The values that it returns are the caller's own.
//
// Its methods return no error. After a fault of the disk they find nothing, the
// call's outcome is replaced by the fault, and the node stops.
//
// Only this module implements View, and it may add methods.
type View interface {
	// Get returns the value of a key.
	Get(key string) (value []byte, found bool)

	// Scan yields the keys that start with prefix, in order, with their values.
	// In a Tx the loop may write, and does not meet those writes.
	Scan(prefix string) iter.Seq2[string, []byte]

	// Range is Scan for the keys from one up to, but not including, another. An
	// empty to means no end.
	Range(from, to string) iter.Seq2[string, []byte]

	// Position returns the number of the last command applied, or in a Tx of
	// the running one. It grows with every command, the library's own too, and
	// across restores, so it serves as a fencing token. See also [AtLeast].
	Position() uint64

	// Time returns the cluster's clock at that command, which is the same on
	// every replica. It counts the time for which the cluster has been able to
	// commit: it never runs backwards or ahead of real time, and is not a date.
	// An idle cluster commits three ticks in each election timeout to keep it going.
	Time() time.Duration

	// Version returns the version of the machine that the cluster runs, which
	// may be lower than this build's: see [MachineVersioner]. It is zero for
	// the empty state of a node that has yet to join.
	Version() int

	sealed
}

type sealed = machine.Sealed

// Tx is a command's transaction on a [Machine]'s state. It reads its own writes
// and those of every command before it. Its effects reach the disk together with
// the record that the command was applied, or, after a [Rejection], not at all.
//
// What is said of a [View] holds for a Tx. In particular an AfterCommit hook must
// not use it.
type Tx interface {
	View

	// Set stores a copy of value. A key is limited to 4 KiB, a value to 1 MiB,
	// and all that one command writes to 64 MiB: past that, the command is
	// rejected with the code "quorate/limit", and its error matches [ErrLimit].
	Set(key string, value []byte)

	// Delete removes a key, if it is there.
	Delete(key string)

	// Caller says who proposed the command, for an audit trail: a node's name,
	// or a client's with its host, as in "app at 10.0.0.7". With TLS, a client
	// is named by its certificate.
	Caller() string

	// Attach hangs a reference, of up to 4 KiB, on a live lease. When the lease
	// expires or is revoked, the machine gets the reference back: see
	// [MachineLeaseHolder]. To attach it twice does nothing.
	//
	// If the lease is not live or is full, nothing changes and the error is a
	// [Rejection] with the code "quorate/lease", which Apply may return as it
	// is. It matches [lease.ErrNotFound] or [lease.ErrTooManyAttachments].
	Attach(id lease.ID, ref string) error

	// Detach takes a reference off a lease, if it is there.
	Detach(id lease.ID, ref string)

	// AfterCommit has hook run once the command's writes can be read, and before
	// its proposer on this node hears the result. It does not run if the command
	// is rejected. This is the place to change memory and to wake goroutines.
	//
	// Hooks run in order on every replica, on the goroutine that runs Apply, so
	// they must not wait for the cluster. Later commands may have been applied
	// before they run. After a crash, the commands that are replayed run their
	// hooks again; those that a snapshot skips never do, and Load runs instead.
	AfterCommit(hook func())
}
