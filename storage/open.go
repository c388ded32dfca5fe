package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/pathname"
)

// Options configures [Open]. The zero value is ready for use.
type Options struct {
	// FS is the file system. Nil means [OSFS]. To inject faults into real files, wrap OSFS and
	// not [vfs.Default], which declares no capabilities.
	FS vfs.FS
	// Logger gets pebble's messages, at the debug level, and a warning if the SYNCED file, which
	// counts the log's synced writes, is missing or unreadable. Nil discards them.
	Logger *slog.Logger
	// Memory is the budget, in bytes, for the caches and memtables of the log and the state.
	// It is an upper limit, and memory is allocated only as needed. Zero means 128 MiB;
	// otherwise it must be at least [MinMemory].
	Memory int64
	// Accept, if set, is called with the stored identity, if there is one, before anything in
	// the directory is changed. If it returns an error, the directory is not opened.
	Accept func(Identity) error
	// Series lists key prefixes under which the state's keys are created in order, ascending
	// or descending. Each prefix gets sstables of its own. Those never overlap, so compactions
	// of other keys do not rewrite them.
	Series [][]byte
	// KeepDamaged makes [Open] succeed on a directory whose identity is intact and has a seat,
	// but whose log or state is damaged. See [Store.Damage].
	KeepDamaged bool
}

// Open opens the data directory dir, creating it if need be, and recovers from any earlier
// crash. Afterwards the log contains the state's last applied entry or starts right after it,
// and the hard state's term and commit index are not behind the state's.
//
// A directory that is in use ([ErrInUse]), of a newer format ([ErrNewerFormat]), unwritable,
// or refused by [Options.Accept] is left untouched. One that has lost part of its data gives
// [ErrDamaged]. Files that are not this package's are ignored.
func Open(dir string, o Options) (*Store, error) {
	s, err := newStore(dir, o)
	if err != nil {
		return nil, err
	}
	if err := s.open(dir, o); err != nil {
		return nil, withDir(dir, err)
	}
	return s, nil
}

// newStore returns a Store that has not touched the disk.
func newStore(dir string, o Options) (*Store, error) {
	if dir == "" {
		return nil, errors.New("no data directory was named")
	}
	if o.Memory != 0 && o.Memory < MinMemory {
		return nil, fmt.Errorf("a memory budget of %d bytes is too small; give at least %d, or 0 for the default", o.Memory, MinMemory)
	}
	return &Store{
		disk:     cmp.Or(o.FS, OSFS()),
		logger:   cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		budget:   newBudget(cmp.Or(o.Memory, defaultMemory)),
		fault:    newStickyError(dir),
		changing: newChanMutex(),
		series:   o.Series,
	}, nil
}

// withDir adds the directory's name to err, unless err already has it.
func withDir(dir string, err error) error {
	if _, ok := errors.AsType[*dirError](err); ok {
		return err
	}
	return &dirError{dir, cmp.Or(descriptors.Explain(err), err)}
}

// lockDirectory finds or creates the directory, and locks it.
func (s *Store) lockDirectory(dir string) (err error) {
	if s.dir, err = locate(s.disk, dir); err == nil {
		s.lock, err = lockDir(s.disk, s.dir)
	}
	return err
}

func (s *Store) open(dir string, o Options) (err error) {
	if err := s.lockDirectory(dir); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.lock.unlockAndRemove(s.disk)
		}
	}()
	id, found, err := s.loadIdentity(o.Accept)
	if err != nil {
		return err
	}
	if found {
		// A process that died may have left the identity visible but not durable.
		err = syncDir(s.disk, s.dir)
	} else {
		// The identity is written before any data, so data without an identity always means
		// damage.
		id = Identity{Disk: uuid.New()}
		if err = syncParents(s.disk, s.dir); err == nil {
			err = writeIdentity(s.disk, s.dir, id)
		}
	}
	if err := s.fault.check(err); err != nil {
		return err
	}
	if err := s.finishSetAside(id); err != nil {
		return err
	}
	err = s.start(id)
	// A path that vanishes during the start may only be a mount that is away, and says nothing of the data.
	if o.KeepDamaged && id.Seat != 0 && errors.Is(err, ErrDamaged) && !errors.As(err, new(lostError)) {
		return s.keepDamaged(id, withDir(dir, err))
	}
	return err
}

// locate creates dir if need be, and returns a path that still leads to it
// after the process changes its working directory or a link is moved.
func locate(disk vfs.FS, dir string) (string, error) {
	dir = disk.PathJoin(dir)
	info, err := disk.Stat(dir)
	if errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir() {
		return "", errors.New("not a directory; name a directory, or a path where one can be created")
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = disk.MkdirAll(dir, dirMode)
	}
	if err != nil {
		return "", pathname.Explain(dir, unwritable(err))
	}
	return capabilitiesOf(disk).resolve(dir)
}

// loadIdentity reads the identity, and returns an error if the directory must not be opened.
// It writes nothing, except to finish an interrupted restore or salvage.
func (s *Store) loadIdentity(accept func(Identity) error) (id Identity, found bool, err error) {
	if err := s.finishRestore(); err != nil {
		return id, false, err
	}
	id, found, err = readIdentity(s.disk, s.dir)
	if errors.Is(err, fs.ErrPermission) {
		err = unwritable(err)
	}
	if err == nil && found && accept != nil {
		err = accept(id.clone())
	}
	if err == nil {
		err = s.checkAccess()
	}
	if err != nil || found {
		return id, found, err
	}
	hasData, err := exists(s.disk, s.path(currentName))
	if hasData {
		err = damaged("it has data in %q, but no %s file", currentName, identityName)
	}
	return id, false, err
}

func (s *Store) checkAccess() error {
	for _, path := range []string{
		s.dir, s.path(currentName), s.path(currentName, stagingName), s.path(currentName, syncedName),
		s.path(currentName, logName), s.path(currentName, logName, lockName),
		s.path(currentName, stateName), s.path(currentName, stateName, lockName),
	} {
		if err := capabilitiesOf(s.disk).checkWritable(path); err != nil {
			return unwritable(err)
		}
	}
	return nil
}

// start verifies and opens the log and the state. The caller has already stored id durably.
func (s *Store) start(id Identity) error {
	var verified *Log
	if id.Seat != 0 {
		var err error
		if verified, err = s.verify(id); err == nil {
			err = s.recheckIfRequested()
		}
		if err != nil {
			return err
		}
	}
	data, err := s.openDatabases(newPacer(s.budget), verified)
	if err != nil {
		s.requestRecheck(err)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity, s.data = id, data
	return nil
}
