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
	// Cluster, ClusterID and Epoch are zero for a backup that [Import] wrote, and for a node that
	// has not joined a cluster.
	Cluster   string
	ClusterID uuid.UUID
	Epoch     uint64
	// Taken is when the backup was written. It is zero for a directory.
	Taken time.Time

	// LastTerm and LastIndex identify the log's last entry. Among the surviving nodes of
	// one epoch, the best to [Recover] has the highest term, and then the highest index.
	LastTerm, LastIndex uint64
	// Commit is the last entry that is known to be committed, and Applied the
	// last whose effects are stored. In a backup both are LastIndex.
	Commit, Applied uint64

	// The remaining fields describe the state at Applied, which after a crash can be well
	// behind the log.

	// Servers has each voter's and learner's name, ID, role, address and zone.
	Servers []membership.Member
	// Joint says that Raft is in a joint configuration: a change of voters is in progress.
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
	// It is empty if the state holds only part of the entry after Applied, which can happen
	// while a very large entry is being applied. Such a state cannot be compared with any
	// other.
	Digest string

	// EpochPending says that the directory was restored or recovered, and has
	// not been started since. Servers is then still the old epoch's.
	EpochPending bool
	// Removed says how the node was removed from its cluster, if it knows that it was.
	Removed  string
	SetAside []SetAside
}

// Inspect reads and verifies the whole data directory of a stopped node, and changes none
// of the data. It fails with [ErrDirInUse] if the node is running.
func Inspect(ctx context.Context, dir string) (Inspection, error) {
	in, err := offline.Inspect(ctx, env.Env{}, dir)
	return Inspection(in), err
}

// InspectBackup reads a whole backup, and verifies it as [Restore] would.
func InspectBackup(ctx context.Context, backup io.Reader) (Inspection, error) {
	in, err := offline.InspectBackup(ctx, untilDone(ctx, backup.Read))
	return Inspection(in), err
}
