package raftnode

import (
	"context"
	"errors"
	"fmt"

	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/offline"
	"github.com/quorate/quorate/storage"
)

// Salvaged describes a directory that [Salvage] has prepared, and what was lost.
type Salvaged struct {
	// NewEpoch.Index is the last log entry that was kept. Every later one is lost.
	NewEpoch
	// SyncedIndex is the last entry that the log is known to have held, and at
	// least Index. It may have held more.
	SyncedIndex uint64
	// SetAside is the directory that now holds the damaged files. It is empty if
	// there was no damage, and then nothing was lost.
	SetAside string
}

// Salvage is [Recover] for a directory whose log is damaged, when no other node and
// no backup has more of the data. It keeps the state and the log entries that
// precede the damage. Later entries are lost, even if their writes were acknowledged.
//
// The damaged files are set aside unchanged, so the disk needs room for a second
// copy of the data. A crash leaves the directory as it was, or salvaged. A damaged
// state or identity is refused with [ErrDamaged]. With no damage, Salvage does what
// Recover does.
func Salvage(ctx context.Context, dir string) (Salvaged, error) {
	epoch, err := Recover(ctx, dir)
	result := Salvaged{NewEpoch: epoch, SyncedIndex: epoch.Index}
	if errors.Is(err, ErrDamaged) {
		var kept storage.Salvaged
		kept, err = storage.Salvage(ctx, dir, storage.Options{}, func(id storage.Identity) storage.Identity { return offline.InNextEpoch(env.Env{}, id) })
		result = Salvaged{NewEpoch(offline.EpochOf(kept.Identity, kept.LastIndex)), kept.SyncedIndex, kept.Aside}
	}
	if err != nil {
		return Salvaged{}, fmt.Errorf("salvage: %w", err)
	}
	return result, nil
}
