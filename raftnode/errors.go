package raftnode

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// Every failed write matches exactly one of these, besides its cause.
var (
	// ErrNotApplied means that the write changed nothing, and never will.
	ErrNotApplied = rsm.ErrNotApplied
	// ErrOutcomeUnknown means that the write may have taken effect, or may
	// yet. Read to find out, or repeat it if that is harmless.
	ErrOutcomeUnknown = rsm.ErrOutcomeUnknown
)

// Why a call can fail, whichever manager it was made on.
var (
	// ErrInvalid means a [Config] or an argument that makes no sense.
	ErrInvalid = rsm.ErrInvalid
	// ErrLimit means a request past one of the stated limits.
	ErrLimit = rsm.ErrLimit
	// ErrOverloaded means that a write's context ended while it waited for room
	// behind other writes. The error matches the context's as well. Send fewer at once.
	ErrOverloaded = rsm.ErrOverloaded
	// ErrNotMember means that the node is waiting to be added to the cluster.
	ErrNotMember = rsm.ErrNotMember
	// ErrRemoved means that the node was removed from the cluster. The
	// message says by whom, when and why.
	ErrRemoved = rsm.ErrRemoved
	// ErrClosed means that the node has stopped, or is shutting down.
	ErrClosed = rsm.ErrClosed
	// ErrDiverged means that replicas have applied the same command with different
	// effects. The message names the command and the remedy. A node that differs from
	// the majority stops with it, and [Start] then refuses its directory with it. While
	// there is no majority, the nodes keep running and fail every call with it.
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
	// ErrSecondCluster means that the node founded a cluster on an empty directory, and
	// has since been reached by another in which it is a member, under the same name and
	// address. It comes from [Node.Err], and then from [Start].
	ErrSecondCluster = fsm.ErrSecondCluster
	// ErrClone means that the directory is a copy of one that is running.
	// It comes from [Node.Err], since it takes a peer to tell.
	ErrClone = transport.ErrClone
)
