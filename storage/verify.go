package storage

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// verified is what verify found. The zero value means that nothing was read.
type verified struct {
	// log has only the fields that [Log.load] sets. Its database is closed.
	log *Log
	// uncounted is [logAudit.uncounted].
	unnumbered bool
}

// verify reads the whole log of a directory that holds a seat, and opens its state.
//
// It changes nothing, and must come before the databases are opened for writing:
// pebble then flushes what it could read and deletes the rest.
func (s *Store) verify(id Identity) (verified, error) {
	if err := s.checkPresent(id, stateName); err != nil {
		return verified{}, err
	}
	if err := s.checkLogPresent(id); err != nil {
		return verified{}, suggestSalvage(err)
	}
	state, err := s.readState(s.disk)
	if err != nil {
		return verified{}, err
	}
	state.closeReadOnly()
	audit, err := s.auditLog()
	if err != nil {
		return verified{}, suggestSalvage(err)
	}
	db, disk, err := s.openReadOnly(s.disk, logName, logOptions)
	if err != nil {
		return verified{}, suggestSalvage(err)
	}
	log := &Log{db: db}
	if err := disk.fault.check(errors.Join(log.load(), db.Close())); err != nil {
		return verified{}, suggestSalvage(err)
	}
	return verified{log, audit.unnumbered}, s.checkStateReaches(state.Applied(), log.meta.base)
}

// checkStateReaches refuses a state that ends before the log begins. The log was cut
// only once the state was durable that far, so the state has lost a flush.
func (s *Store) checkStateReaches(state Applied, base uint64) error {
	if state.Index >= base {
		return nil
	}
	manifest, err := currentManifest(s.disk, s.path(currentName, stateName))
	if err != nil {
		return err
	}
	return damaged("the state ends at entry %d, and the log begins only after entry %d: file %q no longer lists the state's latest tables",
		state.Index, base, manifest)
}

func (s *Store) checkPresent(id Identity, database string) error {
	path := s.path(currentName, database)
	found, err := hasDB(s.disk, path)
	if err == nil && !found {
		return damaged("it holds seat %d, but its %s database %q is missing", id.Seat, database, path)
	}
	return err
}

func (s *Store) checkLogPresent(id Identity) error {
	if err := s.checkPresent(id, logName); err != nil {
		return err
	}
	// Pebble would not miss these, and their names invite a cleaning script.
	path := s.path(currentName, logName)
	names, err := s.disk.List(path)
	if err == nil && !slices.ContainsFunc(names, isWAL) {
		return damaged("the .log files in %q, which held its latest entries, are missing", path)
	}
	return err
}

// databaseOptions is logOptions or stateOptions.
type databaseOptions func(*failStopFS, *slog.Logger, budget) *pebble.Options

// openReadOnly opens one database for reading. It gets a latch of its own, so
// that damage in it leaves the Store usable.
func (s *Store) openReadOnly(from vfs.FS, name string, options databaseOptions) (*pebble.DB, *failStopFS, error) {
	disk, dir := newFailStopFS(from, newStickyError(s.fault.dir)), s.path(currentName, name)
	if found, err := hasDB(from, dir); err != nil {
		return nil, disk, disk.fault.check(fmt.Errorf("database %q: %w", dir, err))
	} else if !found {
		return nil, disk, damaged("its %s database %q is missing", name, dir)
	}
	o := options(disk, s.logger, s.budget)
	o.ReadOnly = true
	db, err := openPebble(disk, dir, o)
	return db, disk, err
}

// readState opens the state for reading. The caller must call closeReadOnly.
func (s *Store) readState(from vfs.FS) (*State, error) {
	db, disk, err := s.openReadOnly(from, stateName, stateOptions)
	if err != nil {
		return nil, err
	}
	// Its disk has no staging directory, so that Stage fails like any other write.
	state := &State{db: db, guard: newCloseGuard(disk.fault), fault: disk.fault, pacer: newPacer(s.budget), disk: vfs.NewMem(), staging: stagingName}
	applied, err := state.durable()
	if err != nil {
		state.closeReadOnly()
		return nil, err
	}
	state.applied.Store(&applied)
	return state, nil
}

// closeReadOnly closes what readState opened.
func (s *State) closeReadOnly() {
	s.guard.close()
	_ = s.db.Close() // Nothing was written, so nothing can be lost.
}
