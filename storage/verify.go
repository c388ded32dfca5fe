package storage

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/logaudit"
)

// verify reads the whole log of a directory that has a seat (a Raft node ID). It also checks that
// the state opens, and that no entry is missing between the state's applied index and the start of
// the log. The Log that it returns has only the fields that [Log.load] sets, and its database is
// closed.
//
// It changes nothing. It must run before the databases are opened for writing, because
// pebble then flushes what it could read and deletes the rest.
func (s *Store) verify(id Identity) (*Log, error) {
	// Opening either database rewrites its lock file, so check that both exist before opening one.
	if err := cmp.Or(s.checkPresent(s.disk, stateName), suggestSalvage(s.checkPresent(s.disk, logName))); err != nil {
		return nil, fmt.Errorf("the data of seat %d: %w", id.Seat, err)
	}
	state, err := s.readState(s.disk)
	if err != nil {
		return nil, err
	}
	state.closeReadOnly()
	log, err := s.verifyLog()
	if err != nil {
		return nil, suggestSalvage(err)
	}
	return log, s.checkNoGap(state, log)
}

func (s *Store) verifyLog() (*Log, error) {
	verdict, _, err := s.auditLog()
	if err != nil {
		return nil, err
	}
	db, disk, err := s.openReadOnly(s.disk, logName, logOptions)
	if err != nil {
		return nil, err
	}
	log := &Log{db: db, unnumbered: verdict.Unnumbered}
	return log, disk.fault.check(errors.Join(log.load(), db.Close()))
}

// auditLog checks that the log's files hold every synced write. If they do not, it
// returns [ErrDamaged] together with what it found, which [Salvage] uses.
func (s *Store) auditLog() (verdict logaudit.Verdict, mark syncedMark, err error) {
	file, _, err := readIfExists(s.disk, s.path(currentName, syncedName), markCopies*markSize)
	if err != nil {
		return verdict, mark, err
	}
	// A missing or unreadable SYNCED file is read as "no write is known to be synced", which is
	// still a valid lower bound. The file holds none of the log's data, so its loss alone must not
	// take a node out of service.
	mark, marked := decodeMark(file)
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

// checkNoGap returns [ErrDamaged] if entries are missing between the state's applied index and the
// log's first entry.
func (s *Store) checkNoGap(state *State, log *Log) error {
	manifest, _ := findManifest(s.disk, s.path(currentName, stateName)) // The path is only for the error's text.
	return verdictError(logaudit.CheckState(state.Applied().Index, log.meta.Base, manifest))
}

func verdictError(v logaudit.Verdict) error {
	if v.Outcome == logaudit.Damaged {
		return damaged("%s", v.Reason)
	}
	return nil
}

// checkPresent returns [ErrDamaged] if the named database is not on disk.
func (s *Store) checkPresent(disk vfs.FS, name string) error {
	dir := s.path(currentName, name)
	manifest, err := findManifest(disk, dir)
	switch {
	case err != nil:
		return explain(fmt.Errorf("database %q: %w", dir, err))
	case manifest == "":
		return damaged("its %s database %q is missing", name, dir)
	}
	return nil
}

// databaseOptions is logOptions or stateOptions.
type databaseOptions func(*failStopFS, *slog.Logger, budget) *pebble.Options

// openReadOnly opens one database for reading. The database gets a [stickyError] of its own, so
// that damage in it leaves the Store usable.
func (s *Store) openReadOnly(from vfs.FS, name string, options databaseOptions) (*pebble.DB, *failStopFS, error) {
	if err := s.checkPresent(from, name); err != nil {
		return nil, nil, err
	}
	disk := newFailStopFS(from, newStickyError(s.fault.dir))
	o := options(disk, s.logger, s.budget)
	o.ReadOnly = true
	db, err := openPebble(disk, s.path(currentName, name), o)
	return db, disk, err
}

// readState opens the state for reading. The caller must call closeReadOnly.
func (s *Store) readState(from vfs.FS) (*State, error) {
	db, disk, err := s.openReadOnly(from, stateName, stateOptions)
	if err != nil {
		return nil, err
	}
	// The empty in-memory disk has no staging directory, so Stage fails like any other write.
	state := &State{
		db: db, guard: newCloseGuard(disk.fault), fault: disk.fault, pacer: newPacer(s.budget), cache: newValueCache(0), filters: newKeyFilters(0),
		disk: vfs.NewMem(), staging: stagingName,
	}
	if err := state.loadApplied(); err != nil {
		state.closeReadOnly()
		return nil, err
	}
	return state, nil
}

// closeReadOnly closes what readState opened.
func (s *State) closeReadOnly() {
	s.guard.close()
	_ = s.db.Close() // Nothing was written, so nothing can be lost.
}
