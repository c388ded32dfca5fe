package storage

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/logmeta"
)

// Salvaged is the result of [Salvage].
type Salvaged struct {
	Identity Identity
	// LastIndex is the index of the last entry that was kept. SyncedIndex is the last index
	// that the damaged log is known to have held, and is at least LastIndex.
	LastIndex, SyncedIndex uint64
	// Aside is the directory that now holds the old files.
	Aside string
}

// salvageBatchSize is about how many bytes of entries are copied in one append.
const salvageBatchSize = 4 << 20

// Salvage rebuilds dir from its state and the log entries that follow the state, up to the
// first damage in the log. The old files are set aside, unchanged. The identity becomes what
// next returns, with a new Disk and with EpochPending set. The node's vote may have been lost,
// so it must not run in its old epoch again.
//
// Salvage refuses a damaged state. After a failure or a crash, dir is either unchanged or
// fully salvaged.
func Salvage(ctx context.Context, dir string, o Options, next func(Identity) Identity) (Salvaged, error) {
	s, err := lockStopped(dir, o)
	if err != nil {
		return Salvaged{}, err
	}
	defer s.lock.unlockAndRemove(s.disk)
	old := s.Identity()
	built, err := s.buildSalvaged(ctx, o, old)
	if err != nil {
		_ = s.disk.RemoveAll(s.path(restoringName)) // If this fails, the next Open removes it.
		return Salvaged{}, withDir(dir, err)
	}
	id := next(old)
	id.Disk, id.EpochPending = built.Identity.Disk, true
	built.Identity = id
	if built.Aside, err = s.freeAsidePath(old); err == nil {
		err = writeIdentity(s.disk, s.path(currentName), old)
	}
	if err == nil {
		// This write is the commit point. After a crash, whoever opens the directory next
		// finishes the salvage.
		err = writeIdentity(s.disk, s.dir, id)
	}
	if err == nil {
		err = s.finishRestore()
	}
	return built, s.fault.check(err)
}

// buildSalvaged copies what is to be kept into a new data directory inside this one.
func (s *Store) buildSalvaged(ctx context.Context, o Options, old Identity) (Salvaged, error) {
	state, err := s.readState(s.disk)
	if err != nil {
		return Salvaged{}, err
	}
	defer state.closeReadOnly()
	if old.Seat == 0 || state.Applied().Index == 0 {
		return Salvaged{}, errors.New("it has never received a cluster's state; recover another node, or restore a backup")
	}
	verdict, mark, err := s.auditLog()
	if err != nil && !errors.Is(err, ErrDamaged) {
		return Salvaged{}, err
	}

	records := func(visit func(key, value []byte) bool) error {
		err := state.Scan(nil, nil, func(key, value []byte) bool { return ctx.Err() == nil && visit(key, value) })
		return cmp.Or(err, context.Cause(ctx))
	}
	source := func() (Applied, Records, error) { return state.Applied(), records, nil }
	var result Salvaged
	result.Identity, err = s.build(Options{FS: o.FS, Logger: o.Logger, Memory: o.Memory}, source, func(log *Log) error {
		err := s.copyIntactEntries(ctx, log, verdict.Intact)
		result.LastIndex = log.meta.Last()
		return err
	})
	result.SyncedIndex = max(result.LastIndex, mark.lastIndex)
	return result, err
}

// copyIntactEntries copies the old log's entries that precede any damage to log, which is
// empty and starts after the state. intact says how many bytes of each WAL to read.
func (s *Store) copyIntactEntries(ctx context.Context, log *Log, intact map[string]int64) error {
	var batch []*raftpb.Entry
	var size int
	appendBatch := func() error {
		if len(batch) == 0 {
			return nil
		}
		hard := logmeta.HardState{Term: batch[len(batch)-1].GetTerm(), Commit: log.meta.Base}
		err := log.Append(hard.Proto(), batch)
		batch, size = nil, 0
		return err
	}
	db, disk, err := s.openReadOnly(&walPrefixFS{FS: s.disk, lengths: intact}, logName, logOptions)
	if err == nil {
		err = visitEntriesAfter(db, log.state.Applied(), func(_ uint64, encoded []byte) error {
			e := new(raftpb.Entry)
			if err := proto.Unmarshal(encoded, e); err != nil {
				return damaged("an entry of the log: %w", err)
			}
			if batch, size = append(batch, e), size+len(encoded); size < salvageBatchSize {
				return nil
			}
			return errors.Join(appendBatch(), context.Cause(ctx))
		})
		err = errors.Join(err, disk.fault.err(), db.Close())
	}
	if err != nil && !errors.Is(err, ErrDamaged) && !pebble.IsCorruptionError(err) {
		return fmt.Errorf("copy the log: %w", err)
	}
	return errors.Join(appendBatch(), log.fault.err())
}

// visitEntriesAfter visits the log's entries after the last one that the state has applied. It
// visits none unless the log holds that entry, or starts right after it.
func visitEntriesAfter(db *pebble.DB, state Applied, visit func(term uint64, entry []byte) error) error {
	value, found, err := get(db, entryKey(state.Index))
	var index, term uint64
	if found && len(value) >= numberSize {
		index, term = state.Index, binary.BigEndian.Uint64(value)
	} else if err == nil {
		err = getNumbers(db, baseKey, &index, &term)
	}
	if err != nil || index != state.Index || term != state.Term {
		return err
	}
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: entryKey(index + 1), UpperBound: []byte(entriesEnd)})
	if err != nil {
		return err
	}
	return errors.Join(visitEntries(it, index+1, visit), it.Close())
}
