package storage

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// verify reads the data of a directory that holds a seat, and returns the log
// that it found, of which only the fields in memory may be used.
//
// It changes nothing, and must come before the databases are opened for writing:
// pebble then flushes what it could read and deletes the rest.
func (s *Store) verify(id Identity) (*Log, error) {
	if err := s.checkComplete(id); err != nil {
		return nil, err
	}
	state, err := s.readState(s.disk)
	if err != nil {
		return nil, err
	}
	state.closeReadOnly()
	return s.verifyLog(state.Applied())
}

// checkComplete refuses a directory that would open with less than it once had.
func (s *Store) checkComplete(id Identity) error {
	for _, name := range []string{logName, stateName} {
		path := s.path(currentName, name)
		if found, err := hasDB(s.disk, path); err != nil {
			return err
		} else if !found {
			return damaged("it holds seat %d, but its %s database %q is missing", id.Seat, name, path)
		}
	}
	// Pebble would not miss these, and their names invite a cleaning script.
	path := s.path(currentName, logName)
	names, err := s.disk.List(path)
	if err == nil && !slices.ContainsFunc(names, isWAL) {
		return damaged("the .log files in %q, which held its latest entries, are missing", path)
	}
	return err
}

func (s *Store) verifyLog(applied Applied) (*Log, error) {
	db, disk, err := s.openReadOnly(s.disk, logName, logOptions)
	if err != nil {
		return nil, err
	}
	log := &Log{db: db}
	if err := disk.latch.check(errors.Join(log.load(), db.Close())); err != nil {
		return nil, err
	}
	return log, log.outline.checkReaches(applied)
}

// openReadOnly opens one database for reading. It gets a latch of its own, so
// that damage in it leaves the Store usable.
func (s *Store) openReadOnly(from vfs.FS, name string, options func(*latchFS, *slog.Logger, budget) *pebble.Options) (*pebble.DB, *latchFS, error) {
	disk, dir := newLatchFS(from, newLatch(s.latch.dir)), s.path(currentName, name)
	if found, err := hasDB(from, dir); err != nil {
		return nil, disk, disk.latch.check(fmt.Errorf("database %q: %w", dir, err))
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
	state := &State{db: db, gate: newGate(disk.latch), latch: disk.latch, pacer: newPacer(s.budget), disk: vfs.NewMem(), staging: stagingName}
	applied, err := state.durable()
	if err != nil {
		state.closeReadOnly()
		return nil, err
	}
	state.applied.Store(&applied)
	return state, nil
}

// readWholeState is readState for a state of which every key must be readable.
func (s *Store) readWholeState() (*State, error) {
	state, err := s.readState(s.disk)
	if err != nil {
		return nil, err
	}
	if err := state.Scan(nil, nil, func(_, _ []byte) bool { return true }); err != nil {
		state.closeReadOnly()
		return nil, err
	}
	return state, nil
}

// closeReadOnly closes what readState opened.
func (s *State) closeReadOnly() {
	s.gate.shut()
	_ = s.db.Close() // Nothing was written, so nothing can be lost.
}
