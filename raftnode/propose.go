package raftnode

import (
	"bytes"
	"context"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/versions"
)

// Why a call on a [Machine] can fail.
var (
	// ErrIncompatible means that a node's machine or build cannot apply the
	// cluster's log, or that a request would leave some member unable to.
	ErrIncompatible = rsm.ErrIncompatible
	// ErrKeyReused means that an idempotency key was used for another command.
	ErrKeyReused = rsm.ErrKeyReused
	// ErrResultDropped means that a repeat under an idempotency key found that its command was
	// applied, and that the result is no longer kept: see [WithIdempotencyKey], [InDatabase] and
	// [MemoryMachine]. Do not repeat it again.
	// The error also matches [ErrOutcomeUnknown], so test for this one first.
	ErrResultDropped = rsm.ErrResultDropped
	// ErrDeposed means that a [Term] is over.
	ErrDeposed = rsm.ErrDeposed
)

// ProposeOption changes what [Node.Propose] does. Package client has the same type.
type ProposeOption = rsm.ProposeOption

// WithIdempotencyKey gives a command a key of up to 256 bytes, so that it is safe to
// propose again after [ErrOutcomeUnknown] or a restart, on any node or client. The command
// is applied once, and every repeat gets the first result or [Rejection]. A different
// command with the same key fails with [ErrKeyReused].
//
// The cluster remembers a key for an hour by the cluster clock (see [View.Time]), or until
// a million newer keys have been used. An empty key means no key.
//
// It keeps every result of up to 256 bytes for that long, but only the latest 64 MiB of larger
// ones. A repeat whose result is gone is not applied again, and fails with [ErrResultDropped]. A
// repeat gets only the first 512 bytes of a rejection's code and message.
func WithIdempotencyKey(key string) ProposeOption { return rsm.WithKey(key) }

// WithFence applies the command only if fence, from a lock or an election, still holds. Otherwise
// the command fails with [kv.ErrFenced] and [ErrNotApplied], and the machine never sees it. The
// fence is checked in the log, just before Apply, so the check is valid however long the proposer
// was paused.
//
// The fence is not part of the command that an idempotency key names. A repeat of a command that was
// applied gets its result, whatever its fence. A command that was fenced leaves the key unused. So
// the next holder can repeat its predecessor's command, which is applied once in all.
//
// Until every member runs v0.2.0 or later, the command fails with [ErrIncompatible].
func WithFence(fence kv.Fence) ProposeOption { return rsm.WithFence(fence.Key, fence.Token) }

// ReadOption changes what [Node.Read] and [Node.Query] do. Package client has the
// same type.
type ReadOption = rsm.ReadOption

// Stale reads whatever this node has applied. It needs no leader, and may miss
// writes that were acknowledged elsewhere.
func Stale() ReadOption { return rsm.Stale() }

// AtLeast is like [Stale], but first waits until this node has applied the command at the
// given [View.Position]. Use it to read a write that was made through another node. To wait
// for the next command, pass the last position seen plus one.
func AtLeast(position uint64) ReadOption { return rsm.AtLeast(position) }

// Propose commits a command of up to 4 MiB, and returns the result of the [Machine]'s Apply
// once this node has run it. It works on any node, and waits through an election until ctx
// ends. Concurrent calls are batched into shared log entries and disk syncs.
//
// The command is applied at most once, whatever happens to the leader. An error
// matches [ErrNotApplied], as a [Rejection] does, or else [ErrOutcomeUnknown]:
// see [WithIdempotencyKey].
func (n *Node) Propose(ctx context.Context, command []byte, options ...ProposeOption) (result []byte, err error) {
	// A command can outlive its call, after which the caller may reuse the bytes.
	return n.local.Propose(ctx, rsm.MachineCommand(bytes.Clone(command), options))
}

// Read calls read, on the caller's goroutine, with a consistent view of the [Machine]'s
// state, and returns its error. By default the read is linearizable: every write that was
// acknowledged anywhere before the call has been applied, and its [Tx.AfterCommit] hooks
// have run. Read works on any node and writes nothing to the Raft log.
//
// Writes continue meanwhile, but the disk space of overwritten data is not freed until read
// returns.
func (n *Node) Read(ctx context.Context, read func(v View) error, options ...ReadOption) error {
	if n.settings.Machine == nil {
		return errNoMachine
	}
	r, err := n.local.replica(ctx)
	if err != nil {
		return err
	}
	return r.Read(ctx, rsm.MachineQuery(nil, options), func(view *rsm.View) error {
		return machine.Look(view, func(v *machine.View) error { return read(v) })
	})
}

// Query is like [Node.Read], but calls the Query method of a [MachineQuerier], as a
// client's query does.
func (n *Node) Query(ctx context.Context, query []byte, options ...ReadOption) (answer []byte, err error) {
	return n.local.Query(ctx, rsm.MachineQuery(query, options))
}

// RaiseVersion makes the cluster run at least the given version of this node's [Machine].
// From then on [View.Version] shows it, and older builds are refused, so this cannot be
// undone.
//
// It fails with [ErrIncompatible] while any voter or learner, running or not, last reported
// a lower version. The error names those members. A node has reported its version by the
// time it is ready.
//
// It also makes a cluster that was founded with no machine, or with an unnamed one, adopt
// the machine that all its members now have.
func (n *Node) RaiseVersion(ctx context.Context, version int) error {
	s := n.settings
	switch {
	case s.Machine == nil:
		return rsm.NotApplied(errNoMachine)
	case version < 1 || version > int(s.machineVersion):
		return rsm.NotApplied(rsm.Errorf(ErrInvalid, "raise the version to %d: this node's machine has versions 1 to %d", version, s.machineVersion))
	}
	if err := versions.Raise(ctx, n.local, &wire.Versions{Machine: s.machineName, MachineVersion: uint32(version)}); err != nil {
		return fmt.Errorf("raise the version to %d: %w", version, err)
	}
	return nil
}
