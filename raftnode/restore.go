package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/offline"
	"github.com/quorate/quorate/storage"
)

// Why [Restore] can refuse, besides [ErrDamaged], [ErrNewerFormat] and [ErrDirInUse].
var (
	// ErrDirNotEmpty means that the directory to restore into holds something.
	ErrDirNotEmpty = storage.ErrNotEmpty
	// ErrForeignBackup means that the backup is not of the cluster that the
	// [RestoreConfig] asks for.
	ErrForeignBackup = errors.New("the backup is of another cluster")
)

// ErrNewEpoch ends a node's sessions when the node joins a new epoch of its cluster, which
// was restored or recovered without it. See [Status] for what an epoch is.
var ErrNewEpoch = rsm.ErrNewEpoch

// RestoreConfig says where to restore a backup, and as which cluster. Exactly one of
// SameCluster and NewCluster must be set.
type RestoreConfig struct {
	// Dir is the data directory to make. It must be empty or missing, or be that of a node which
	// has never been in a cluster.
	Dir string
	// Name is the name of the node that will use the directory. It need not be a member in
	// the backup. If it is, it keeps its UUID.
	Name string

	// SameCluster replaces a cluster that has been lost, under the same ID and in a new
	// epoch. The epoch does not begin while the node can reach the old cluster and finds it
	// working. Clients and observers move to the new epoch automatically, and surviving
	// nodes do once they are added.
	SameCluster bool
	// NewCluster, if set, is the name of a new cluster with a new ID, unrelated to the
	// original. Use it to test a restore, to make a copy, or for an import.
	NewCluster string

	// From, if set, is the name of the cluster that the backup must come from.
	From string

	// Env is as in [Config].
	Env *env.Env

	_ [0]func() // This makes the struct incomparable, so that it can gain a field of any type.
}

// NewEpoch describes a directory that [Restore] or [Recover] has prepared.
type NewEpoch struct {
	// Name is the name of the epoch's only voter.
	Name      string
	Cluster   string
	ClusterID uuid.UUID
	Epoch     uint64
	// Index is that of the last log entry that is carried over.
	Index uint64
}

// Restore makes a data directory from what [Node.Backup] or [Import] wrote. The
// node that is then started on it, with its usual [Config], is the only voter of
// a new epoch. Restore one node only, and add the others to it.
//
// Keys, leases and the machine's state are as in the backup. Revisions, positions, fencing
// tokens and lease IDs continue from values higher than any issued after the backup.
// Running membership operations are cancelled, and the membership policy is switched off.
//
// Restore reads the backup once, in constant memory, and uses no network. If it refuses the
// backup or the directory, it changes nothing. After a crash, the directory either counts
// as empty or is completely restored.
func Restore(ctx context.Context, backup io.Reader, config RestoreConfig) (NewEpoch, error) {
	epoch, err := restore(ctx, backup, config)
	if err != nil {
		return NewEpoch{}, fmt.Errorf("restore: %w", err)
	}
	return epoch, nil
}

func restore(ctx context.Context, backup io.Reader, config RestoreConfig) (NewEpoch, error) {
	config, err := config.checked()
	if err != nil {
		return NewEpoch{}, err
	}
	snapshot, err := archive.NewReader(untilDone(ctx, backup.Read))
	if err != nil {
		return NewEpoch{}, err
	}
	id, err := config.identity(snapshot.Header.GetCluster())
	if err != nil {
		return NewEpoch{}, err
	}
	e := env.Of(config.Env)
	id = offline.InNextEpoch(e, id)
	if !config.SameCluster {
		// A founding record with no epoch tells the node's first start that this is a new cluster,
		// so it need not check whether the old one is still running.
		if id.Founding, err = proto.Marshal(&wire.Founding{Cluster: &wire.Cluster{Id: id.ClusterID[:], Name: id.ClusterName}}); err != nil {
			return NewEpoch{}, err
		}
	}
	if err := storage.Restore(config.Dir, storage.Options{FS: e.FS}, snapshot, id); err != nil {
		return NewEpoch{}, snapshot.Blame(err)
	}
	return NewEpoch(offline.EpochOf(id, snapshot.Header.GetIndex())), nil
}

// checked returns c with its names trimmed, or an error that lists every problem in it.
func (c RestoreConfig) checked() (RestoreConfig, error) {
	var f configErrors
	f.add("Dir", checkDir(c.Dir))
	name, err := membership.ParseName(c.Name)
	f.add("Name", err)
	c.Name, c.NewCluster, c.From = name.String(), strings.TrimSpace(c.NewCluster), strings.TrimSpace(c.From)
	f.add("NewCluster", checkClusterName(c.NewCluster))
	if c.SameCluster == (c.NewCluster != "") {
		f.add("SameCluster", errors.New("set either this, to take the place of a cluster that is lost, or NewCluster, for a drill or a copy"))
	}
	return c, f.err()
}

// identity returns the new directory's identity, given the cluster that the backup came
// from.
func (c RestoreConfig) identity(of *wire.Cluster) (id storage.Identity, err error) {
	switch {
	case !of.Known() && c.SameCluster:
		return id, rsm.Errorf(ErrForeignBackup, "the backup was imported, and is of no cluster; restore it as a new one")
	case !of.Known() && c.From != "":
		return id, rsm.Errorf(ErrForeignBackup, "the backup was imported, and is not of cluster %q; choose another file, or ask for no cluster", c.From)
	case c.From != "" && !strings.EqualFold(c.From, of.GetName()):
		return id, rsm.Errorf(ErrForeignBackup, "the backup is of cluster %q, not of %q; choose another file", of.GetName(), c.From)
	}
	// Seat 1 is a placeholder. The node's first start assigns the real seat, and looks up the
	// member's UUID.
	id = storage.Identity{Name: c.Name, Seat: 1, ClusterID: uuid.New(), ClusterName: c.NewCluster, Epoch: of.GetEpoch().GetNumber()}
	if c.SameCluster {
		id.ClusterName = of.GetName()
		if id.ClusterID, err = uuid.FromBytes(of.GetId()); err != nil {
			return id, fmt.Errorf("the backup is %w: its cluster's ID: %w", ErrDamaged, err)
		}
	}
	return id, nil
}

// Recover makes the stopped node in dir the only voter of a new epoch. Use it when a
// majority of the voters is permanently lost. Otherwise it has the same effects as
// [Restore].
//
// It keeps the node's whole log, even entries that it did not know to be committed, and the
// next start applies them. Writes that never reached this node are lost, so choose the
// survivor whose log is furthest ahead: see [Inspect]. Uncommitted entries that a later
// leader had replaced on the lost nodes take effect too, with revisions and lease IDs that
// the old cluster gave to other writes.
//
// Recover bypasses Raft's quorum rule. The epoch does not begin while the node can reach a
// leader or a majority of the old voters. But if a majority of them runs again after it has
// begun, there are two clusters. This node then stops with [ErrSecondCluster], if it is still
// the only voter. Recover itself uses no network, and atomically changes one file.
//
// A damaged directory is refused with [ErrDamaged]: see [Salvage].
func Recover(ctx context.Context, dir string) (NewEpoch, error) {
	epoch, err := offline.Recover(ctx, env.Env{}, dir)
	return NewEpoch(epoch), err
}
