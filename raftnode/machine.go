package raftnode

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// Machine is a program's own replicated state. Set it as [Config.Machine], write
// to it with [Node.Propose] and read it with [Node.Read].
//
// It keeps its state in the [Tx], so there is no snapshot or restore to write:
// the state is streamed to newcomers and backed up with the rest, and may be
// larger than memory.
//
// Apply is all that a Machine needs. It may also be a [MachineChecker],
// [MachineQuerier], [MachineLoader], [MachineLeaseHolder], [MachineLeader],
// [MachineVersioner] or [MachineDescriber]. A method with the wrong signature or
// receiver is never called, so assert each one:
//
//	var _ raftnode.MachineLeader = (*mine)(nil)
//
// Each node needs a value of its own.
type Machine interface {
	// Apply runs a committed command, on every replica, in the same order. The
	// result, of up to 1 MiB, goes to the proposer.
	//
	// What it does must follow from tx and command alone: no wall clock,
	// randomness, map order, I/O or call on the Node, and no memory that hooks
	// change. It may keep command. Replicas compare what each command wrote and
	// returned, and one that differs stops with [ErrDiverged].
	//
	// To refuse a command, return a [Rejection]: everything that the command
	// did is undone, and the node goes on. Any other error, or a panic, stops
	// the node, which explains in [Node.Err], because a replica that skipped a
	// command would part ways with the others. The command stays in the log,
	// so a node that fails on it needs a mended build to start again.
	//
	// One goroutine runs Apply, hooks, LeaseEnded and Load; everything else
	// runs beside them. A slow Apply holds up writes and reads, but causes no
	// election. After a crash, the commands since the state last reached the
	// disk are applied again, to the state as it was before them.
	Apply(tx Tx, command []byte) (result []byte, err error)
}

// Rejection is the error with which a [Machine] refuses a command or a query:
//
//	type Rejection struct {
//		Code    string // For programs, such as "no-such-job".
//		Message string // For people.
//	}
//
// The proposer, on any node or client, finds it with [errors.As] and a
// *Rejection. [errors.Is] matches two with the same Code, so one kept in a
// variable serves as a sentinel. A rejected command also matches
// [ErrNotApplied]. The Code must be the same on every replica.
type Rejection = rsm.Rejection //nolint:errname // It is an answer more than a fault.

// Reject returns a [Rejection] with the given code, and a formatted message.
func Reject(code, format string, args ...any) error {
	return &Rejection{Code: code, Message: fmt.Sprintf(format, args...)}
}

// MachineChecker is a [Machine] that vets commands before they reach the log.
// Any machine that takes commands from clients, or gains new kinds of command
// over time, should be one.
type MachineChecker interface {
	// Check refuses a command that some replica's Apply might fail on: one that
	// does not decode, or whose kind is newer than version, which is the one
	// that the cluster runs. The error goes to the proposer and also matches
	// [ErrInvalid]; so does a panic.
	//
	// It runs on the node that proposes the command, or that a client sent it
	// to, on the caller's goroutine and beside everything else. It may run more
	// than once for a command. A crash replays none.
	Check(version int, command []byte) error
}

// MachineQuerier is a [Machine] that answers [Node.Query], and clients, which
// cannot pass a function to [Node.Read].
type MachineQuerier interface {
	// Query answers from the state, in up to 4 MiB. Of an error, the caller
	// gets the text and any [Rejection]; a panic is such an error. Neither stops
	// the node.
	//
	// It runs on the caller's goroutine, beside Apply and other queries but
	// never beside Load, which waits for it. It must not call the Node. A crash
	// replays none.
	Query(v View, query []byte) (answer []byte, err error)
}

// MachineLoader is a [Machine] that keeps something in memory, such as an index
// for its readers, which [Tx.AfterCommit] hooks then keep up to date.
type MachineLoader interface {
	// Load replaces that memory with what follows from the state, which may be
	// empty. An error or a panic stops the node.
	//
	// It runs when the node takes its seat, before any command is replayed, and
	// again whenever a snapshot replaces the state. [Start] does not wait for it;
	// [Node.Ready] and [Node.Read] do. Neither Apply, Query nor Lead runs beside
	// it; the function given to an earlier Read may.
	Load(v View) error
}

// MachineLeaseHolder is a [Machine] that uses [Tx.Attach].
type MachineLeaseHolder interface {
	// LeaseEnded is called for each reference on a lease, in order, in the
	// transaction in which the lease expires or is revoked. So no reader sees
	// the lease gone and its consequences missing.
	//
	// It is part of Apply: it runs on the same goroutine under the same rules,
	// on every replica, and again if a crash replays it. But it cannot refuse.
	// Any error stops the node, and the limits of [Tx.Set] are not enforced.
	LeaseEnded(tx Tx, id lease.ID, ref string) error
}

// MachineLeader is a [Machine] with work that one node at a time should do, such
// as dispatching jobs or acting on deadlines.
type MachineLeader interface {
	// Lead starts, on a goroutine of its own, once this node leads and has
	// applied everything from earlier terms. It may look at the world, read the
	// state and propose. It runs beside everything but Load.
	//
	// It must return soon after ctx ends, since the node's next term, and its
	// Close, wait for that: two calls never overlap on a node. A node that is
	// cut off may take two election timeouts to notice, so calls on two nodes
	// can overlap; only one of them can commit through its term. Fence outside
	// effects with a [View.Position] that such a command returned.
	//
	// An error returned while the term lasts, or a panic, stops the node, and
	// the next leader may meet the same: handle a [Rejection] rather than return
	// it. An error that comes of the term's end, such as ctx's or [ErrDeposed], is
	// safe to return.
	//
	// After nil, Lead is not called again until the node's next term. A crash
	// replays nothing: the next leader starts from the state.
	Lead(ctx context.Context, term Term) error
}

// Term is one spell of a node as leader. It is safe for concurrent use. Only this
// module implements Term, and it may add methods.
type Term interface {
	// Propose is [Node.Propose] within the term. A command is applied before
	// anything that a later leader proposes, or never: so what was decided on
	// this term's view of the world cannot land in another's. Once the term is
	// over, Propose fails with [ErrDeposed], and with [ErrOutcomeUnknown] as well
	// if the command was under way.
	Propose(ctx context.Context, command []byte) (result []byte, err error)

	// Time returns the cluster's clock now, to compare with deadlines that were
	// set from [View.Time]. No command proposed later in the term gets an earlier
	// one.
	Time() time.Duration

	// Node returns the node, for reads and watches. Writes made through it are
	// not bound to the term.
	Node() *Node

	sealed
}

// MachineVersioner is a [Machine] with a name and a version. One without is
// unnamed, at version 1.
//
// The cluster stores both, starting at the lowest version among its founders. It
// refuses, with [ErrIncompatible], a node that has another machine, none, or a
// lower version. It admits a higher version, which must behave as [View.Version]
// says until [Node.RaiseVersion] is called. Up to then, an upgrade can be rolled
// back.
type MachineVersioner interface {
	// Version returns the machine's name, which never changes, and the highest
	// version that this build supports, from 1. [Start] calls it once.
	Version() (name string, version int)
}

// MachineDescriber is a [Machine] that can name a command in the log line about a
// slow apply, in [Status] and in an [ErrDiverged].
type MachineDescriber interface {
	// Describe returns a command's kind and subject, in a few words. It runs on
	// Apply's goroutine, and a panic stops the node.
	Describe(command []byte) string
}
