package storage

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/logmeta"
)

// Restore makes dir, which must be empty or missing, a data directory whose state is the
// snapshot that r holds. Its identity is id, with a new Disk and with EpochPending set. The
// directory of a node that has never been in a cluster counts as empty, and is set aside.
//
// After a failure or a crash, dir is either fully restored or can be used as an empty
// directory. Restore refuses a directory that is in use ([ErrInUse]) or holds anything
// ([ErrNotEmpty]), and any stream that [State.Stage] would refuse.
func Restore(dir string, o Options, r io.Reader, id Identity) (err error) {
	s, err := newStore(dir, o)
	if err != nil {
		return err
	}
	created := missingDirs(s.disk, dir)
	defer func() {
		if err != nil && s.dir != "" { // Otherwise nothing was created, and a "missing" path may be a dangling link.
			for _, path := range created {
				_ = s.disk.Remove(path) // It fails if the directory has anything in it.
			}
		}
	}()
	if err := s.lockDirectory(dir); err != nil {
		return withDir(dir, err)
	}
	defer s.lock.unlockAndRemove(s.disk)
	old, found, _ := readIdentity(s.disk, s.dir) // If it cannot be read, checkEmpty refuses the directory.
	blank := found && old.ClusterID == uuid.Nil && old.Seat == 0
	if err := s.checkEmpty(blank); err != nil {
		return withDir(dir, err)
	}

	built, err := s.build(o, streamSource(r), func(*Log) error { return nil })
	if err != nil {
		_ = s.disk.RemoveAll(s.path(restoringName)) // If this fails, the next Restore or Open removes it.
		return err
	}
	if blank {
		if err := s.markCurrent(old); err != nil {
			return err
		}
	}
	// This write is the commit point. After a crash, whoever opens the directory next finishes
	// the restore.
	id.Disk, id.EpochPending = built.Disk, true
	if err := s.fault.check(writeIdentity(s.disk, s.dir, id)); err != nil {
		return err
	}
	return s.fault.check(s.finishRestore())
}

// ErrNotEmpty means that a directory to restore into holds something already.
var ErrNotEmpty = errors.New("not empty")

// missingDirs returns those of dir and its ancestors that do not exist, deepest first.
func missingDirs(disk vfs.FS, dir string) (missing []string) {
	for dir = disk.PathJoin(dir); !slices.Contains(missing, dir); dir = disk.PathDir(dir) {
		if found, err := exists(disk, dir); found || err != nil {
			break
		}
		missing = append(missing, dir)
	}
	return missing
}

// checkEmpty refuses a directory that holds anything but lost+found, a lock file or the
// remains of an interrupted restore. If blank is set, it allows an identity and its data too.
func (s *Store) checkEmpty(blank bool) error {
	names, err := s.disk.List(s.dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.Contains([]string{"lost+found", lockName, restoringName, identityName + draftSuffix}, name) ||
			blank && (name == identityName || name == currentName)
	})
	if len(names) == 0 {
		return s.checkAccess()
	}
	holds := fmt.Sprintf("%q", slices.Min(names))
	if slices.Contains(names, identityName) {
		holds = "a node's data"
	}
	return fmt.Errorf("%w: it holds %s, and a restore overwrites nothing; move the directory away, or choose another", ErrNotEmpty, holds)
}

// build creates a complete data directory under restoringName, and returns its identity. Its
// state is the snapshot from source, and its log is what fill appends.
func (s *Store) build(o Options, source snapshotSource, fill func(*Log) error) (_ Identity, err error) {
	if err := s.fault.check(s.disk.RemoveAll(s.path(restoringName))); err != nil {
		return Identity{}, err
	}
	inner, err := Open(s.path(restoringName), o)
	if err != nil {
		return Identity{}, err
	}
	defer func() { err = errors.Join(err, inner.Close()) }()
	staged, err := inner.State().stage(source)
	if err != nil {
		return Identity{}, err
	}
	if err := inner.State().Install(staged); err != nil {
		return Identity{}, err
	}
	a := staged.Applied()
	if err := inner.Log().Reset(a.Index, a.Term, logmeta.HardState{Term: a.Term, Commit: a.Index}.Proto()); err != nil {
		return Identity{}, err
	}
	return inner.Identity(), fill(inner.Log())
}

// finishRestore moves the data of a restore or a salvage into place if that reached its commit
// point, and otherwise deletes it. If there is no such data, it writes nothing.
func (s *Store) finishRestore() error {
	if found, err := exists(s.disk, s.path(restoringName)); !found {
		return err
	}
	id, _, err := readIdentity(s.disk, s.dir)
	if err != nil {
		return err
	}
	// An earlier process may have died before syncing its last step, which must be durable
	// before the next.
	if err := syncDir(s.disk, s.dir); err != nil {
		return err
	}
	// If current/ holds the old identity, a salvage or a restore has put it there to mark the data that it
	// replaces. Move that data aside.
	old, found, err := readIdentity(s.disk, s.path(currentName))
	if found && id.EpochPending && old.Disk != id.Disk {
		err = s.renameAside(old)
	}
	if err != nil {
		return err
	}
	moved, err := exists(s.disk, s.path(currentName))
	if err != nil {
		return err
	}
	if id.EpochPending && !moved {
		if err := renameDurably(s.disk, s.path(restoringName, currentName), s.path(currentName)); err != nil {
			return err
		}
	}
	return s.disk.RemoveAll(s.path(restoringName))
}
