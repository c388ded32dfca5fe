package raftnode

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// Machine is a program's own replicated state machine. Set it as [Config.Machine], write to
// it with [Node.Propose], read it with [Node.Read] and follow it with [Node.Watch].
//
// It keeps its state in the [Tx], so there is no snapshot or restore code to write. The
// state is sent to new members and included in backups automatically, and may be larger
// than memory. To keep the state elsewhere, see [InMemory] and [InDatabase].
//
// Apply is all that a Machine needs. It may also be a [MachineChecker],
// [MachineQuerier], [MachineLoader], [MachineLeaseHolder], [MachineLeader],
// [MachineVersioner], [MachineDescriber] or [MachineWatchable]. A method with the wrong
// signature or receiver is never called, so assert each one:
//
//	var _ raftnode.MachineLeader = (*mine)(nil)
//
// Do not share one Machine value between nodes.
type Machine interface {
	// Apply runs a committed command, on every replica, in the same order. The
	// result, of up to 1 MiB, goes to the proposer.
	//
	// Apply must be deterministic: its effects may depend only on tx and command. It must
	// not use the wall clock, randomness, map order or I/O, call the Node, or read
	// variables that [Tx.AfterCommit] hooks update. It may retain command. Replicas compare
	// what each command wrote and returned, and one that differs stops with [ErrDiverged].
	//
	// To refuse a command, return a [Rejection]: everything that the command did is undone,
	// and the node keeps running. Any other error, a panic or runtime.Goexit stops the node and is
	// reported by [Node.Err], because a replica that skipped a command would diverge from
	// the others. The command stays in the log, so the node fails again at each restart
	// until Apply is fixed.
	//
	// One goroutine runs Apply, AfterCommit hooks, LeaseEnded and Load; the other methods
	// can run concurrently with them. A slow Apply delays writes and reads, but causes no
	// election. After a crash, the node resumes from the last state that reached the disk,
	// and applies the later commands again.
	//
	// A method or hook that has not returned after a second is named, with its command, in
	// the log and in [Status].
	Apply(tx Tx, command []byte) (result []byte, err error)
}

// Rejection is the error with which a [Machine] refuses a command or a query:
//
//	type Rejection struct {
//		Code    string // For programs, such as "no-such-job".
//		Message string // For people.
//	}
//
// The proposer, on any node or client, extracts it with [errors.As] and a *Rejection.
// [errors.Is] matches two with the same Code, so one that is kept in a variable can serve
// as a sentinel. The error of a rejected command also matches [ErrNotApplied]. The Code
// must be the same on every replica.
type Rejection = rsm.Rejection //nolint:errname // It is a normal outcome of a command.

// Reject returns a [Rejection] with the given code, and a formatted message.
func Reject(code, format string, args ...any) error {
	return &Rejection{Code: code, Message: fmt.Sprintf(format, args...)}
}

// MachineChecker is a [Machine] that validates commands before they reach the log.
// Implement it if the machine takes commands from clients, or gains new kinds of command
// over time.
type MachineChecker interface {
	// Check refuses a command that some replica's Apply might fail on: one that does not
	// decode, or whose kind is newer than version, the machine version that the cluster
	// runs. The proposer gets the error, which also matches [ErrInvalid]. A panic is
	// treated as such an error.
	//
	// It runs while the caller waits, on the node that proposes the command or received
	// it from a client, concurrently with every other method. It may run more than once for
	// a command. It does not run when the log is replayed.
	Check(version int, command []byte) error
}

// MachineQuerier is a [Machine] that answers [Node.Query] and clients' queries. Clients
// need it because they cannot pass a function to [Node.Read].
type MachineQuerier interface {
	// Query returns an answer of up to 4 MiB from the state. If it returns an error, the
	// caller gets only its text and any [Rejection] in it. A panic is treated as such an
	// error. Neither stops the node.
	//
	// It runs while the caller waits, concurrently with Apply and other queries, though
	// with at most four of one client or of the node's own program. Load waits until it has
	// returned. It must not call the Node. Queries are not in the log, so they are never
	// replayed.
	Query(v View, query []byte) (answer []byte, err error)
}

// MachineLoader is a [Machine] that keeps data derived from its state in memory, such as an
// index for its readers. Load builds that data, and [Tx.AfterCommit] hooks keep it up to
// date.
type MachineLoader interface {
	// Load rebuilds the in-memory data from the state, which may be empty. An error or a
	// panic stops the node.
	//
	// It runs each time the node starts as a member or joins the cluster, before any
	// command is replayed, and again whenever a snapshot replaces the state. [Start] does
	// not wait for it; [Node.Ready] and [Node.Read] do. It never runs concurrently with
	// Apply, Query or Lead, but the function passed to an earlier Read may still be
	// running.
	Load(v View) error
}

// MachineLeaseHolder is a [Machine] that uses [Tx.Attach].
type MachineLeaseHolder interface {
	// LeaseEnded is called for each reference on a lease, in order, in the transaction in
	// which the lease expires or is revoked. So a reader that sees that the lease has ended
	// also sees LeaseEnded's writes.
	//
	// It runs on Apply's goroutine and under the same rules: on every replica, and again if
	// the log is replayed after a crash. Unlike Apply, it cannot reject. Any error stops
	// the node, and the limits of [Tx.Set] are not enforced.
	LeaseEnded(tx Tx, id lease.ID, ref string) error
}

// MachineLeader is a [Machine] with work that one node at a time should do, such
// as dispatching jobs or acting on deadlines.
type MachineLeader interface {
	// Lead starts, on a goroutine of its own, once this node is the leader and has applied
	// everything from earlier terms. It need not be deterministic: it may do I/O, read the
	// state and propose. It can run concurrently with every method but Load.
	//
	// It must return soon after ctx ends. Two calls never overlap on one node, so the next
	// call and [Node.Close] both wait for it. A partitioned leader may take two election
	// timeouts to notice, so calls on two nodes can overlap, but only one of them can
	// commit through its [Term]. To protect an external system from the other, commit a
	// command through the Term, and use its [View.Position] as a fencing token.
	//
	// An error returned during the term, or a panic, stops the node, and the next leader
	// may fail in the same way. So handle a [Rejection] instead of returning it. It is safe
	// to return an error caused by the end of the term, such as ctx's error or
	// [ErrDeposed].
	//
	// If Lead returns nil, it is not called again until the node next becomes the leader.
	// Nothing that Lead did is replayed after a crash: the next leader has only the state
	// to go by.
	Lead(ctx context.Context, term Term) error
}

// Term represents one Raft term in which this node is the leader. It is safe for concurrent
// use. Only this module implements Term, and it may add methods.
type Term interface {
	// Propose is like [Node.Propose], but never resends the command to a later leader. The
	// command is applied before anything that a later leader proposes, or not at all, so a
	// deposed leader's decision cannot override its successor's. Once the term is over,
	// Propose fails with [ErrDeposed]. If the command was in progress then, the error also
	// matches [ErrOutcomeUnknown].
	Propose(ctx context.Context, command []byte) (result []byte, err error)

	// Time returns the current reading of the cluster clock, to compare with deadlines that
	// were computed from [View.Time]. No command proposed later in the term gets an earlier
	// time.
	Time() time.Duration

	// Node returns the node, for reads and watches. Writes made through it are
	// not bound to the term.
	Node() *Node

	sealed
}

// MachineVersioner is a [Machine] with a name and a version. A machine that does not
// implement it has no name, and is at version 1.
//
// The cluster stores both, and starts at the lowest version among its founders. It refuses,
// with [ErrIncompatible], a node that has a different machine, no machine, or a lower
// version. It admits a node with a higher version, which must behave like the version that
// [View.Version] returns. That version changes only when it is raised, by [Node.RaiseVersion], a
// client or "quorate raise-version". Until then an upgrade can be rolled back.
type MachineVersioner interface {
	// Version returns the machine's name, which never changes, and the highest
	// version that this build supports, from 1. [Start] calls it once.
	Version() (name string, version int)
}

// MachineDescriber is a [Machine] that can describe a command for people. The description
// appears in the warning about a slow or blocked Apply, in [Status] and in an [ErrDiverged].
type MachineDescriber interface {
	// Describe returns a command's kind and subject, in a few words. It runs on
	// Apply's goroutine, before each Apply, so it should be cheap. A panic may stop the node.
	Describe(command []byte) string
}
