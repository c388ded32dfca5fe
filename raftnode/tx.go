package raftnode

import (
	"iter"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/internal/machine"
)

// View reads a [Machine]'s state as of one moment. The state is an ordered map from keys,
// which may hold any bytes, to values. It is stored on disk, separately from the keys of
// [Node.KV].
//
// A View must be used on one goroutine, and only during the call that it was passed to;
// later use panics. The values that it returns are copies, which the caller may keep and
// change.
//
// Its methods return no error. After a disk error they find nothing, the call that was
// given the View fails with that error, and the node stops.
//
// Only this module implements View, and it may add methods.
type View interface {
	// Get returns the value of a key.
	Get(key string) (value []byte, found bool)

	// Scan yields the keys that start with prefix, in order, with their values. In a Tx the
	// loop may write, and does not see those writes.
	Scan(prefix string) iter.Seq2[string, []byte]

	// Range is like Scan, for the keys in [from, to). If to is empty, there is no upper
	// bound.
	Range(from, to string) iter.Seq2[string, []byte]

	// Position returns the sequence number of the last command applied, or in a Tx of the
	// running command. It increases with every command, including the library's own, and
	// across restores, so it can serve as a fencing token. It is not a Raft index. See also
	// [AtLeast].
	Position() uint64

	// Time returns the cluster clock's reading for the last log entry applied, or in a Tx
	// for the running command. It is the same on every replica. The cluster clock measures
	// the total time for which the cluster has been able to commit. It is not a date, and
	// never runs backwards or faster than real time. An idle leader advances it by
	// committing three empty entries per election timeout, which do not change Position.
	Time() time.Duration

	// Version returns the version of the machine that the cluster runs, which
	// may be lower than this build's: see [MachineVersioner]. It is zero for
	// the empty state of a node that has yet to join.
	Version() int

	sealed
}

type sealed = machine.Sealed

// Tx is a command's transaction on a [Machine]'s state. It reads its own writes and those
// of every command before it. Its writes are stored atomically with the record that the
// command was applied. After a [Rejection] they are discarded.
//
// The rules for a [View] apply to a Tx too. In particular, an AfterCommit hook must not use
// it.
type Tx interface {
	View

	// Set stores a copy of value. A key is limited to 4 KiB, a value to 1 MiB,
	// and all that one command writes to 64 MiB: past that, the command is
	// rejected with the code "quorate/limit", and its error matches [ErrLimit].
	Set(key string, value []byte)

	// Delete removes a key, if it is there.
	Delete(key string)

	// Caller says who proposed the command, for an audit trail: a node's name, or a
	// client's name and host, as in "app at 10.0.0.7". With TLS, a client is named by its
	// certificate.
	Caller() string

	// Attach attaches a reference, which is any string of up to 4 KiB, to a live lease.
	// When the lease expires or is revoked, the reference is passed to the machine's
	// LeaseEnded: see [MachineLeaseHolder]. Attaching the same reference again does
	// nothing.
	//
	// If the lease is not live or is full, nothing changes and the error is a
	// [Rejection] with the code "quorate/lease", which Apply may return as it
	// is. It matches [lease.ErrNotFound] or [lease.ErrTooManyAttachments].
	Attach(id lease.ID, ref string) error

	// Detach takes a reference off a lease, if it is there.
	Detach(id lease.ID, ref string)

	// AfterCommit registers a hook that runs once the command's writes are visible to
	// readers, and before a proposer on this node gets the result. It does not run if the
	// command is rejected. Use it to update in-memory data and to wake goroutines.
	//
	// Hooks run in order on every replica, on the goroutine that runs Apply, so they must
	// not wait for the cluster. Later commands may have been applied before they run.
	// Commands that are replayed after a crash run their hooks again. If a node receives a
	// snapshot, hooks do not run for the commands that it covers; Load runs instead.
	AfterCommit(hook func())
}
