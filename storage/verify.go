package storage

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/logaudit"
)

// verified is what verify found. The zero value means that nothing was read.
type verified struct {
	// log has only the fields that [Log.load] sets. Its database is closed.
	log *Log
	// unnumbered is [logaudit.Verdict.Unnumbered].
	unnumbered bool
}

// verify reads the whole log of a directory that holds a seat, and checks that its
// state opens and leaves no gap before the log.
//
// It changes nothing. It must run before the databases are opened for writing, because
// pebble then flushes what it could read and deletes the rest.
func (s *Store) verify(id Identity) (verified, error) {
	if err := s.checkPresent(id, stateName); err != nil {
		return verified{}, err
	}
	if err := s.checkPresent(id, logName); err != nil {
		return verified{}, suggestSalvage(err)
	}
	state, err := s.readState(s.disk)
	if err != nil {
		return verified{}, err
	}
	state.closeReadOnly()
	found, err := s.verifyLog()
	if err != nil {
		return verified{}, suggestSalvage(err)
	}
	return found, s.checkNoGap(state, found.log)
}

func (s *Store) verifyLog() (verified, error) {
	verdict, _, err := s.auditLog()
	if err != nil {
		return verified{}, err
	}
	db, disk, err := s.openReadOnly(s.disk, logName, logOptions)
	if err != nil {
		return verified{}, err
	}
	log := &Log{db: db}
	return verified{log, verdict.Unnumbered}, disk.fault.check(errors.Join(log.load(), db.Close()))
}

// auditLog checks that the log's files hold every synced write. If they do not, it
// returns [ErrDamaged] together with what it found, which [Salvage] uses.
func (s *Store) auditLog() (verdict logaudit.Verdict, mark syncedMark, err error) {
	mark, marked, err := s.readMark()
	if err != nil {
		return verdict, mark, err
	}
	evidence, err := s.readEvidence(mark)
	if err != nil {
		return verdict, mark, err
	}
	verdict = logaudit.Check(evidence)
	if err = verdictError(verdict); err == nil && !marked && verdict.Writes > 0 {
		s.logger.Warn("the count of synced log writes is missing or unreadable, so this start cannot tell whether the log has lost its end",
			"file", s.path(currentName, syncedName))
	}
	return verdict, mark, err
}

// checkNoGap refuses a state that ends before the log begins.
func (s *Store) checkNoGap(state *State, log *Log) error {
	manifest, _ := currentManifest(s.disk, s.path(currentName, stateName)) // It only adds to the message.
	return verdictError(logaudit.CheckState(state.Applied().Index, log.meta.base, manifest))
}

func verdictError(v logaudit.Verdict) error {
	if v.Outcome == logaudit.Damaged {
		return damaged("%s", v.Reason)
	}
	return nil
}

func (s *Store) checkPresent(id Identity, database string) error {
	path := s.path(currentName, database)
	found, err := hasDB(s.disk, path)
	if err == nil && !found {
		return damaged("it holds seat %d, but its %s database %q is missing", id.Seat, database, path)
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
