package client

import (
	"context"
	"fmt"
	"math"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
)

// These errors say why a command for the cluster's state machine failed. They are the same values
// as package raftnode's.
var (
	// ErrIncompatible means that a request was refused because some member would be unable to apply
	// it.
	ErrIncompatible = rsm.ErrIncompatible
	// ErrKeyReused means that an idempotency key was used for another command.
	ErrKeyReused = rsm.ErrKeyReused
	// ErrResultDropped means that a repeat under an idempotency key found that its command was
	// applied, and that the result is no longer kept: see [WithIdempotencyKey]. Do not repeat it
	// again. The error also matches [ErrOutcomeUnknown], so test for this one first.
	ErrResultDropped = rsm.ErrResultDropped
)

// Rejection is the error with which the cluster's state machine refuses a command or a query. It is
// the same type as raftnode.Rejection:
//
//	type Rejection struct {
//		Code    string // For programs, such as "no-such-job".
//		Message string // For people.
//	}
//
// Find it with [errors.As] and a *Rejection. [errors.Is] matches two with the
// same Code.
type Rejection = rsm.Rejection //nolint:errname // It is the machine's answer, and not a failure.

// ProposeOption changes what [Client.Propose] does.
type ProposeOption = rsm.ProposeOption

// WithIdempotencyKey gives a command a key of up to 256 bytes, so that it can be proposed again
// after [ErrOutcomeUnknown], or by another process. The command is applied once, and every repeat
// gets the first result or [Rejection]. The cluster keeps a key for an hour by the cluster clock,
// or until there are a million newer keys. An empty key has no effect.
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
// Until every member runs v0.2.0 or later, the command fails with [ErrIncompatible]. An Authorize
// hook must let the caller read the fence's key.
func WithFence(fence kv.Fence) ProposeOption { return rsm.WithFence(fence.Key, fence.Token) }

// ReadOption changes what [Client.Query] does.
type ReadOption = rsm.ReadOption

// Stale makes the server answer from the state that it has applied so far. It needs no leader, and
// may miss writes that were acknowledged.
func Stale() ReadOption { return rsm.Stale() }

// AtLeast is [Stale], after waiting for the server to have applied the command at
// the given position.
func AtLeast(position uint64) ReadOption { return rsm.AtLeast(position) }

// Propose commits a command of up to 4 MiB to the cluster's own state machine (see
// raftnode.Machine), and returns its result. It tries other servers for as long as
// ctx allows, and the command is applied at most once. An error matches
// [ErrNotApplied], as a [Rejection] does, or else [ErrOutcomeUnknown].
func (c *Client) Propose(ctx context.Context, command []byte, options ...ProposeOption) (result []byte, err error) {
	return c.conn.Propose(ctx, rsm.MachineCommand(command, options))
}

// Query has a server run the Query method of the cluster's state machine (see
// raftnode.MachineQuerier). The answer reflects every write that was acknowledged before the call,
// unless an option says otherwise.
func (c *Client) Query(ctx context.Context, query []byte, options ...ReadOption) (answer []byte, err error) {
	return c.conn.Query(ctx, rsm.MachineQuery(query, options))
}

// RaiseVersion makes the cluster run at least the given version of its state machine, as
// raftnode.Node.RaiseVersion does. From then on older builds are refused, so this cannot be undone.
// It is safe to repeat, and a version below the cluster's changes nothing.
//
// It fails with [ErrIncompatible] while any voter or learner, running or not, last reported a lower
// version. The error names those members. The caller needs the actions auth.ReadMembers and
// auth.ChangeMembers, and so with TLS an operator's certificate.
func (c *Client) RaiseVersion(ctx context.Context, version int) error {
	command, err := c.raiseCommand(ctx, version)
	if err != nil {
		err = rsm.NotApplied(err)
	} else {
		_, err = c.conn.Propose(ctx, command)
	}
	if err != nil {
		return fmt.Errorf("raise the version to %d: %w", version, err)
	}
	return nil
}

// raiseCommand takes the machine's name from the servers, so that a cluster which has none yet
// adopts theirs. When the command is applied, it is checked against every server.
func (c *Client) raiseCommand(ctx context.Context, version int) (none rsm.Command, _ error) {
	if version < 1 || version > math.MaxInt32 {
		return none, rsm.Errorf(ErrInvalid, "a version is between 1 and %d", math.MaxInt32)
	}
	roster, err := c.members.List(ctx, membership.ServersOnly())
	if err != nil {
		return none, err
	}
	name, highest := "", 0
	for _, m := range roster.Members {
		name, highest = max(name, m.Machine), max(highest, m.MachineVersion)
	}
	switch {
	case roster.Protocol == 0:
		return none, rsm.Errorf(ErrIncompatible, "the server that answered runs quorate v0.1.0, which takes this only from its own program; upgrade it first")
	case highest == 0:
		return none, rsm.Errorf(ErrInvalid, "no member has a state machine; the protocol's version is raised automatically")
	}
	// The name was decoded from a string field, so it is valid UTF-8.
	body := rsm.Encode(&wire.Versions{Machine: name, MachineVersion: uint32(version)})
	return rsm.Command{Service: rsm.Core, Body: body, Repeatable: true}, nil
}
