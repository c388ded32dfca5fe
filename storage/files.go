package storage

import (
	"errors"
	"io"
	"io/fs"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The names in a data directory. They are part of the format.
const (
	identityName = "IDENTITY"
	lockName     = "LOCK"
	currentName  = "current"
	asidePrefix  = "aside-"
	// restoringName is the directory in which a restore or a salvage builds a whole data
	// directory.
	restoringName = "quorate-restoring"
	// draftSuffix is added to a file's name while its replacement is being written.
	draftSuffix = ".new"

	// These are inside current/.
	logName     = "log"
	stateName   = "state"
	stagingName = "staging"
	syncedName  = "SYNCED"
	recheckName = "RECHECK"
)

const dirMode = 0o700

func exists(disk vfs.FS, path string) (bool, error) {
	_, err := disk.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func syncDir(disk vfs.FS, dir string) error {
	f, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// syncParents syncs every ancestor of dir, so that the path to dir survives a crash. An
// earlier process may have created the path and died before syncing it.
func syncParents(disk vfs.FS, dir string) error {
	for parent := disk.PathDir(dir); parent != dir; dir, parent = parent, disk.PathDir(parent) {
		if err := syncDir(disk, parent); err != nil && !cannotSync(err) {
			return err
		}
	}
	return nil
}

// cannotSync reports whether err only means that a directory does not allow a sync. That is
// normal for an ancestor of the data directory, such as a read-only root.
func cannotSync(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) ||
		errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS)
}

// readFile returns at most limit bytes of a file.
func readFile(disk vfs.FS, path string, limit int64) ([]byte, error) {
	f, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	// Allocate once, since a preallocated WAL has megabytes and is read at every start.
	var data []byte
	info, err := f.Stat()
	if err == nil {
		data = make([]byte, min(info.Size(), limit))
		_, err = io.ReadFull(f, data)
	}
	return data, errors.Join(err, f.Close())
}

// readIfExists is readFile for a file that may be missing.
func readIfExists(disk vfs.FS, path string, limit int64) (data []byte, found bool, err error) {
	data, err = readFile(disk, path, limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return data, err == nil, err
}

// replaceFile durably makes text the content of a file. A crash leaves the old
// content or the new.
func replaceFile(disk vfs.FS, path, text string) error {
	draft := path + draftSuffix
	f, err := disk.Create(draft, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if _, err = f.Write([]byte(text)); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return renameDurably(disk, draft, path)
}

// renameDurably renames a file or directory, and syncs its new parent.
func renameDurably(disk vfs.FS, from, to string) error {
	if err := disk.Rename(from, to); err != nil {
		return err
	}
	return syncDir(disk, disk.PathDir(to))
}

// treeSize returns the total size of the files under path. It skips any that it cannot read.
func treeSize(disk vfs.FS, path string) int64 {
	info, err := disk.Stat(path)
	if err != nil {
		return 0
	}
	if !info.IsDir() {
		return info.Size()
	}
	var size int64
	names, _ := disk.List(path)
	for _, name := range names {
		size += treeSize(disk, disk.PathJoin(path, name))
	}
	return size
}
