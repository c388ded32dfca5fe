package raftnode

import (
	"context"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/offline"
)

// Inspection is what a data directory or a backup holds.
type Inspection struct {
	// Name is the node whose directory it is, or that took the backup.
	Name string
	// The cluster is zero for an import, and for a node that has joined none.
	Cluster   string
	ClusterID uuid.UUID
	Epoch     uint64
	// Taken is when the backup was written. It is zero for a directory.
	Taken time.Time

	// LastTerm and LastIndex are those of the log's last entry. Of several
	// survivors of one epoch, the best to [Recover] has the highest term, and
	// among those the highest index.
	LastTerm, LastIndex uint64
	// Commit is the last entry that is known to be committed, and Applied the
	// last whose effects are stored. In a backup both are LastIndex.
	Commit, Applied uint64

	// What follows is as of Applied, which after a crash can be well behind.

	// Servers has each voter's and learner's name, ID, role, address and zone.
	Servers []membership.Member
	// Joint says that a change of voters is half made.
	Joint bool
	// Keys counts the key-value store's keys, and MachineKeys the machine's.
	Keys, MachineKeys, Leases int
	// Machine and MachineVersion are those that the cluster runs. The version
	// is zero if it has no machine.
	Machine        string
	MachineVersion int
	// Digest is a SHA-256 of the replicated state, in hexadecimal. It is the same
	// for all replicas and backups of one epoch that have the same Applied. Of the
	// errors that are stored for idempotency keys, it covers only the codes.
	//
	// It is empty if the state holds part of the entry after Applied, as it may while
	// a very large entry is applied: no other state can be compared with that.
	Digest string

	// EpochPending says that the directory was restored or recovered, and has
	// not been started since. Servers is then still the old epoch's.
	EpochPending bool
	// Removed says how the directory lost its seat, if it knows that it has.
	Removed  string
	SetAside []SetAside
}

// Inspect reads the whole data directory of a stopped node, and so verifies it.
// It changes none of the data. A running node's is refused with [ErrDirInUse].
func Inspect(ctx context.Context, dir string) (Inspection, error) {
	in, err := offline.Inspect(ctx, env.Env{}, dir)
	return Inspection(in), err
}

// InspectBackup reads a whole backup, and verifies it as [Restore] would.
func InspectBackup(ctx context.Context, backup io.Reader) (Inspection, error) {
	in, err := offline.InspectBackup(ctx, untilDone(ctx, backup.Read))
	return Inspection(in), err
}
