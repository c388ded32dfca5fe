package raftnode

import (
	"io"
	"time"

	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/outside"
)

// InMemory returns the [Config.Machine] for a machine that keeps its state in the program's memory,
// as an FSM of hashicorp/raft does. The node stores a snapshot of it and the commands since, and
// rebuilds the state from those at each start.
//
// Replicas compare the result or the rejection's code of each command, and not the state.
func InMemory(m MemoryMachine) Machine { return newOutside(outside.InMemory, m, nil) }

// InDatabase returns the [Config.Machine] for a machine that keeps its state in a database of the
// program's own. Each node needs its own database, which must be empty when a cluster is founded. A node
// that joins or is restored replaces whatever its database holds, and sets no copy aside. The node's data
// directory needs room for one snapshot while it does. See examples/sqlite.
//
// After a crash, the database may be behind the node's state or ahead of it. If it is behind, the node
// applies the missing commands again: it keeps each until Sync has covered it. If it is ahead, the node
// skips the commands that it has. Their results are then lost on that node, so a repeat under an
// idempotency key may fail with [ErrResultDropped], even if the command was rejected.
//
// The node stops at its start with [ErrDamaged] if the database lacks commands that the node no longer keeps,
// or is at a position where the data directory has no command for it. That finds most databases of another
// cluster or epoch, but not one whose position happens to fit. After [Recover] or [Salvage], a database that is
// ahead of the log is kept, with a warning. So copy, move and replace the database and the directory together.
//
// Replicas compare which commands the machine was given, and neither the results nor the state.
func InDatabase(m DatabaseMachine) Machine {
	if m == nil {
		return newOutside(outside.InDatabase, nil, nil)
	}
	return newOutside(outside.InDatabase, m, m.Sync)
}

// MemoryMachine is a replicated state machine whose state is outside the library: see [InMemory].
//
// One goroutine calls its methods, one at a time. It may also be a [MachineChecker], [MachineQuerier],
// [MachineLeader], [MachineVersioner] or [MachineDescriber]. Those run as for any [Machine], so they need
// a lock if they read the state. Their [View] has no keys, and the state may be ahead of its position. Query
// and Lead never run during Restore. For a linearizable read, read the state in or after [Node.Read].
//
// It cannot attach to leases. A cluster's machine cannot change its form, except through [Import].
type MemoryMachine interface {
	// Apply runs a committed command, on every replica, in the same order. It must be deterministic. The
	// result goes to the proposer, who gets [ErrResultDropped] in place of one of over 1 MiB.
	//
	// To refuse a command, leave the state unchanged and return a [Rejection]. Any other error, or a
	// panic, stops the node, and the command is applied again at the next start.
	Apply(c Command) (result []byte, err error)

	// Snapshot captures the state as it is now. Commands wait for it, so leave the writing to
	// [Snapshot.Persist]. An error fails only this snapshot, and is logged. The exception is the one that
	// [InMemory] takes of a new cluster's first state, without which the node stops.
	//
	// InMemory has one snapshot open at a time. It takes one after 20,000 commands or 32 MiB of them, and
	// once they add up to half the size of the last. [InDatabase] takes one for each member that needs it and
	// each backup, and those may overlap.
	Snapshot() (Snapshot, error)

	// Restore replaces the whole state with what Persist wrote, on this node or another, perhaps in an
	// earlier build. No snapshot is open during the call. An error stops the node. After an error or a crash,
	// Restore is the first call of the next start, so it need not be atomic.
	Restore(r io.Reader) error
}

// DatabaseMachine is a [MemoryMachine] whose state survives a restart: see [InDatabase].
//
// Apply must store [Command.Position] in the same transaction as the command's writes. It need not
// sync, but a crash must leave the database as it was after some command. A snapshot must include
// the position.
type DatabaseMachine interface {
	MemoryMachine

	// Sync makes the database durable, and returns the position that is stored in it, or zero if there is none.
	// The node calls it at the start, after Restore, before Snapshot, and after 20,000 commands or 32 MiB
	// of them. An error stops the node.
	Sync() (position uint64, err error)
}

// Command is a committed command for a [MemoryMachine] or a [DatabaseMachine]. It is the same on every
// replica, and each time that it is applied.
type Command struct {
	// Data is what was proposed. The machine may keep it.
	Data []byte
	// Position is as in [View]. It increases with each command, by one or more.
	Position uint64
	// Time and Version are as in [View], and Caller as in [Tx].
	Time    time.Duration
	Version int
	Caller  string
}

// Snapshot is the state of a [MemoryMachine] or a [DatabaseMachine] as of one moment.
type Snapshot interface {
	// Persist writes the state, of any size, to w. It is called once, on a goroutine of its own, while
	// later commands are applied. It must return soon after a write fails, since Restore and [Node.Close]
	// wait for it. The library adds checksums.
	Persist(w io.Writer) error

	// Release is called once Persist has returned, with or without an error.
	Release()
}

// outsideMachine is what [InMemory] and [InDatabase] return.
type outsideMachine struct{ machine.Outside }

// Apply is reached only through a type that embeds the machine, which would hide its snapshots.
func (outsideMachine) Apply(Tx, []byte) ([]byte, error) { return nil, machine.ErrWrapped }

func newOutside(form outside.Form, m MemoryMachine, sync func() (uint64, error)) Machine {
	if m == nil {
		return outsideMachine{machine.Outside{Form: form}}
	}
	return outsideMachine{machine.Outside{
		Form: form, Program: m, Restore: m.Restore, Sync: sync,
		Snapshot: func() (machine.Snapshot, error) { return m.Snapshot() },
		Run: func(c outside.Command) ([]byte, error) {
			return m.Apply(Command{Data: c.Data, Position: c.Position, Time: time.Duration(c.Time), Version: int(c.Version), Caller: c.Caller()})
		},
	}}
}
