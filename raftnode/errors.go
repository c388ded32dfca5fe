package raftnode

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// Every failed write matches exactly one of these, as well as its cause.
var (
	// ErrNotApplied means that the write changed nothing, and never will.
	ErrNotApplied = rsm.ErrNotApplied
	// ErrOutcomeUnknown means that the write may have taken effect, or may still do so.
	// Read to find out, or repeat the write if that is harmless.
	ErrOutcomeUnknown = rsm.ErrOutcomeUnknown
)

// Errors that a call on the node or on any of its managers can return.
var (
	// ErrInvalid means that a [Config] or an argument is not valid.
	ErrInvalid = rsm.ErrInvalid
	// ErrLimit means that a request exceeds one of the documented limits.
	ErrLimit = rsm.ErrLimit
	// ErrOverloaded means that a call's context ended while it was queued behind too many
	// others. The error also matches the context's error. Make fewer calls at once.
	ErrOverloaded = rsm.ErrOverloaded
	// ErrNotMember means that the node is waiting to be added to the cluster.
	ErrNotMember = rsm.ErrNotMember
	// ErrRemoved means that the node was removed from the cluster. The
	// message says by whom, when and why.
	ErrRemoved = rsm.ErrRemoved
	// ErrClosed means that the node has stopped, or is shutting down.
	ErrClosed = rsm.ErrClosed
	// ErrDiverged means that replicas have applied the same command with different effects.
	// The message names the command and the remedy. A node that differs from the majority
	// stops with this error, and [Start] returns it for that directory afterwards. While no
	// majority of the voters agrees, the nodes keep running and fail every call with it.
	ErrDiverged = rsm.ErrDiverged
)

// Why a data directory can be refused.
var (
	// ErrDirInUse means that another node has the directory open.
	ErrDirInUse = storage.ErrInUse
	// ErrNewerFormat means that a later release wrote the directory.
	ErrNewerFormat = storage.ErrNewerFormat
	// ErrDamaged means that part of the directory is missing or altered.
	ErrDamaged = storage.ErrDamaged
	// ErrForeignDir means that the directory belongs to another cluster or
	// member than the [Config] names.
	ErrForeignDir = rsm.NewError("foreign-directory", "the directory belongs to another cluster or member")
	// ErrSecondCluster means that the node, as its cluster's only voter, has found an earlier
	// cluster alive: one of which it was a member before it founded on an empty directory, or
	// the epoch that it was restored or recovered from. [Node.Err] returns it, and so does a later [Start].
	ErrSecondCluster = fsm.ErrSecondCluster
	// ErrClone means that the directory is a copy of one that another running node uses.
	// Only a peer can detect this, so it comes from [Node.Err] and not from [Start].
	ErrClone = transport.ErrClone
)
