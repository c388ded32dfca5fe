package storage

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/descriptors"
)

// databases holds the two pebble databases: the Raft log, and the state that it is applied to. They
// are opened and closed together, and SetAside replaces both.
type databases struct {
	guard *closeGuard
	log   *Log
	state *State
	files *inventory
	// damage, if set, is why the state is read-only and the log is closed.
	damage error
}

// openDatabases opens or creates the log and the state, and recovers from a crash. If verified
// is not nil, it is the result of [Store.verify], and saves reading the log again.
func (s *Store) openDatabases(pacer *pacer, verified *Log) (*databases, error) {
	if err := s.fault.check(s.prepare()); err != nil {
		return nil, err
	}
	listed := inventoryFS{s.disk, s.newInventory()}
	stateDir, logDir := s.path(currentName, stateName), s.path(currentName, logName)
	if err := s.fault.check(errors.Join(listed.addExisting(stateDir), listed.addExisting(logDir))); err != nil {
		return nil, err
	}
	disk, logDisk := newFailStopFS(listed, s.fault), newFailStopFS(listed, s.fault)
	tuning, logTuning := stateOptions(disk, s.logger, s.budget), logOptions(logDisk, s.logger, s.budget)
	if capabilitiesOf(s.disk).pacing {
		pacer.attach(tuning, disk)
		pacer.attachLog(logTuning, logDisk)
	}
	tuning.Experimental.SpanPolicyFunc = splitAtPrefixes(s.series)
	// Opening a database is mostly waiting for syncs, so open the two concurrently.
	var opening errgroup.Group
	var stateDB, logDB *pebble.DB
	opening.Go(func() (err error) {
		pacer.cancelCompactions.Store(true)
		defer pacer.cancelCompactions.Store(false)
		stateDB, err = openOrCreate(disk, stateDir, tuning)
		return err
	})
	opening.Go(func() (err error) {
		defer pacer.suspend()() // Open waits for pebble to flush the replayed WAL.
		logDB, err = openOrCreate(logDisk, logDir, logTuning)
		return err
	})
	if err := opening.Wait(); err != nil {
		pacer.cancelCompactions.Store(true) // The state may be open, and compacting.
		for _, db := range []*pebble.DB{stateDB, logDB} {
			if db != nil {
				_ = db.Close()
			}
		}
		return nil, err
	}

	for _, dir := range []string{s.path(currentName), stateDir, logDir} {
		listed.files.addDir(dir)
	}
	d := &databases{guard: newCloseGuard(s.fault), files: listed.files}
	d.state = &State{
		db: stateDB, guard: d.guard, fault: s.fault, pacer: pacer, cache: newValueCache(s.budget.valueCache), filters: newKeyFilters(s.budget.keyFilters),
		disk: s.disk, staging: s.path(currentName, stagingName),
		tables: tuning.MakeWriterOptions(0, stateDB.TableFormat()),
	}
	d.log = &Log{db: logDB, guard: d.guard, fault: s.fault, state: d.state, disk: logDisk, writing: newChanMutex()}
	d.log.cache.limit = s.budget.entryCache
	if err := s.fault.check(s.recover(d, verified)); err != nil {
		_ = d.close()
		return nil, err
	}
	d.state.compactor = startCompactor(stateDB, s.fault, pacer)
	return d, nil
}

// prepare creates current/, with an empty staging directory in it.
func (s *Store) prepare() error {
	staging := s.path(currentName, stagingName)
	if err := s.disk.RemoveAll(staging); err != nil {
		return err
	}
	if err := s.disk.MkdirAll(staging, dirMode); err != nil {
		return err
	}
	// This makes the name current/ durable. Pebble syncs the entries inside it.
	return syncDir(s.disk, s.dir)
}

// findManifest returns the path of the file that lists the tables of the database in
// dir. The path is empty unless a database was fully created there. It writes nothing.
func findManifest(disk vfs.FS, dir string) (string, error) {
	if found, err := exists(disk, dir); !found {
		return "", err
	}
	desc, err := pebble.Peek(dir, disk)
	if err != nil || !desc.Exists || desc.FormatMajorVersion < pebbleFormat {
		return "", err
	}
	return desc.ManifestFilename, nil
}

func openPebble(disk *failStopFS, dir string, o *pebble.Options) (db *pebble.DB, err error) {
	fault := disk.fault
	defer func() {
		// Pebble panics on some malformed manifests and WALs.
		if r := recover(); r != nil {
			db, err = nil, fault.check(damaged("database %q: %v", dir, r))
		}
	}()
	// Pebble's own setting, MaxOpenFiles, cannot go below 64 tables.
	o = o.Clone()
	o.FileCache = pebble.NewFileCache(1, descriptors.OpenTables()) // Each shard costs a goroutine.
	defer o.FileCache.Unref()
	db, err = pebble.Open(dir, o)
	// Some of pebble's errors for damage can be recognised only by their text.
	says := func(words string) bool { return err != nil && strings.Contains(err.Error(), words) }
	switch log := disk.replaying.Load(); {
	case errors.Is(err, ErrInUse):
		return nil, errInUse
	case pebble.IsCorruptionError(err) && says("WAL") && log != nil:
		err = damaged("file %q: %w", *log, err)
	case errors.Is(err, fs.ErrNotExist) || pebble.IsCorruptionError(err) || says("object size mismatch") || says("name from file"):
		manifest, _ := findManifest(disk.FS, dir) // The path is only for the error's text.
		err = damaged("database %q, whose files are listed in %q: %w", dir, manifest, err)
	}
	if err := fault.check(err); err != nil {
		if db != nil {
			_ = db.Close()
		}
		return nil, err
	}
	return db, nil
}

// recover makes the log and the hard state consistent with the state after a crash. Writes to
// the two databases are not ordered, so the state may be ahead of the log.
func (s *Store) recover(d *databases, verified *Log) error {
	if err := d.state.load(); err != nil {
		return err
	}
	if v := verified; v != nil {
		d.log.meta, d.log.stored, d.log.hard, d.log.mark, d.log.unnumbered = v.meta, v.stored, v.hard, v.mark, v.unnumbered
	} else if err := d.log.load(); err != nil {
		return err
	}
	if err := d.log.startNumbering(s.path(currentName, syncedName)); err != nil {
		return err
	}
	applied, meta := d.state.Applied(), &d.log.meta
	if err := s.checkNoGap(d.state, d.log); err != nil {
		return err
	}
	if !meta.Holds(applied.Index, applied.Term) {
		return d.log.Reset(applied.Index, applied.Term, d.log.hard.Recover(applied.Index, applied.Term, applied.Index).Proto())
	}
	if hard := d.log.hard.Recover(applied.Index, applied.Term, meta.Last()); hard != d.log.hard {
		return d.log.Append(hard.Proto(), nil)
	}
	return nil
}

// close flushes the state, if the disk still works, and closes both databases. It returns a disk
// failure only if none had been recorded before the call.
func (d *databases) close() error {
	if d.guard.isClosed() {
		return nil
	}
	if d.damage != nil {
		d.state.closeReadOnly()
		return nil
	}
	defer d.state.pacer.suspend()()
	d.state.compactor.stop()
	d.guard.close()
	d.state.idle.discard()
	fault := d.guard.fault
	healthy := fault.err() == nil
	if healthy {
		fault.set(d.state.flush())
	}
	if d.log.markFile != nil {
		d.log.markFile.close()
	}
	d.state.pacer.cancelCompactions.Store(true)
	if err := fault.check(errors.Join(d.state.db.Close(), d.log.db.Close())); healthy {
		return err
	}
	return nil
}
