// Package offline works on the data directory of a stopped node, and on backups. Package raftnode
// publishes its functions for the real file system, and the test kit calls them for its own.
package offline

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/storage"
)

// NewEpoch has the fields of raftnode.NewEpoch, which documents them.
type NewEpoch struct {
	Name, Cluster string
	ClusterID     uuid.UUID
	Epoch, Index  uint64
}

// Recover marks a directory as the only voter of a new epoch, which begins at its next start.
func Recover(ctx context.Context, e env.Env, dir string) (epoch NewEpoch, err error) {
	err = storage.Examine(dir, storage.Options{FS: e.FS}, func(d *storage.Stopped) error {
		if d.Applied.Index == 0 {
			return fmt.Errorf("data directory %q has never received a cluster's state, or has set it aside; "+
				"recover another node, or restore a backup", dir)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		id := InNextEpoch(e, d.Identity)
		epoch = EpochOf(id, d.LastIndex)
		return d.SetIdentity(id)
	})
	if err != nil {
		return NewEpoch{}, fmt.Errorf("recover: %w", err)
	}
	return epoch, nil
}

// InNextEpoch returns id with a new, pending epoch. The epoch's number is the time in
// milliseconds, so that it also exceeds any earlier epoch that this directory does not know
// of.
func InNextEpoch(e env.Env, id storage.Identity) storage.Identity {
	id.Epoch, id.EpochSalt = max(id.Epoch+1, uint64(max(time.Now().UnixMilli(), 0))), e.NewRand().Uint64()
	id.EpochPending, id.Founding, id.Tombstone = true, nil, nil
	return id
}

// EpochOf describes the pending epoch of a restored or recovered directory, whose log ends at
// index.
func EpochOf(id storage.Identity, index uint64) NewEpoch {
	return NewEpoch{Name: id.Name, Cluster: id.ClusterName, ClusterID: id.ClusterID, Epoch: id.Epoch, Index: index}
}
