package outside

import (
	"context"
	"io"

	"github.com/quorate/quorate/internal/rsm"
)

// Form says where a machine keeps its state. The numbers are part of the storage format.
type Form uint8

// The forms.
const (
	InLibrary Form = iota // It is an ordinary machine, or there is none.
	InMemory
	InDatabase
)

func (f Form) String() string {
	return [...]string{"in its transactions", "in memory (raftnode.InMemory)", "in a database (raftnode.InDatabase)"}[f]
}

// Command is what the machine is given, and what the journal stores.
type Command struct {
	rsm.Stamp // Its Guard is not stored.
	Version   uint32
	Data      []byte
}

// Machine is the program's machine. Only one goroutine at a time calls it.
type Machine interface {
	// Apply returns an error that stops the node, unless that is a rejection or [ErrResultTooLarge].
	Apply(Command) ([]byte, error)
	Snapshot() (Snapshot, error)
	Restore(io.Reader) error
	// Sync returns the last position that is durable. It is called only for [InDatabase].
	Sync() (uint64, error)
}

// Snapshot is a machine's state as of one moment.
type Snapshot interface {
	// Persist writes the state and releases it. It is called once, on any goroutine. Writes fail once
	// ctx has ended.
	Persist(ctx context.Context, w io.Writer) error
}

// These are the outcomes of a command that the machine has run, if there is no result to give. They
// match [rsm.ErrOutcomeUnknown] too, since every failed write matches that or [rsm.ErrNotApplied].
var (
	ErrResultLost = resultDropped("the command has been run, and is not run again, but this node lost its result or rejection in a crash; " +
		"with an idempotency key, another node may still have it")
	ErrResultTooLarge = resultDropped("the command was applied, but its result was dropped: it is past the limit of 1 MiB")
)

func resultDropped(why string) error {
	return rsm.Mark(rsm.Errorf(rsm.ErrResultDropped, "%s", why), rsm.ErrOutcomeUnknown)
}

// IsOutcome reports whether an error from Apply is for the proposer, and does not stop the node.
func IsOutcome(err error) bool {
	return err == ErrResultLost || err == ErrResultTooLarge || rsm.IsRejection(err) //nolint:errorlint // A machine's failure may wrap one.
}

// Records iterates over keys and values in key order, until visit returns false. Visit may keep them.
type Records = func(visit func(key, value []byte) bool) error

// Store is the library's state. It is used only between transactions.
type Store interface {
	rsm.Reader
	// Update makes writes atomically, in order with the transactions, and does not wait for the disk.
	Update(write func(rsm.Writer) error) error
	// Flush makes every earlier write durable.
	Flush() error
	// Prepare writes records to the disk, and leaves the state unchanged. Any goroutine may call it.
	Prepare(Records) (Prepared, error)
}

// Prepared is the result of [Store.Prepare]. One of its methods must be called.
type Prepared interface {
	// Add adds the records to the state, atomically and durably.
	Add() error
	Discard()
}
