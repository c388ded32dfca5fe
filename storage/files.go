package storage

import (
	"bytes"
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
	// restoringName holds a whole data directory while a restore or a salvage builds it.
	restoringName = "quorate-restoring"
	// draftSuffix marks a file that is to replace the one without it.
	draftSuffix = ".new"

	// These are inside current.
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

// makeDir durably creates dir and whichever of its parents are missing.
func makeDir(disk vfs.FS, dir string) error {
	parent := disk.PathDir(dir)
	if found, err := exists(disk, dir); found || err != nil {
		return err
	}
	if parent != dir {
		if err := makeDir(disk, parent); err != nil {
			return err
		}
	}
	if err := disk.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return syncDir(disk, parent)
}

// syncParents makes the path to dir durable, in case whoever created it died
// before doing so.
func syncParents(disk vfs.FS, dir string) error {
	for parent := disk.PathDir(dir); parent != dir; dir, parent = parent, disk.PathDir(parent) {
		if err := syncDir(disk, parent); err != nil && !cannotSync(err) {
			return err
		}
	}
	return nil
}

// cannotSync reports whether err is how a directory that is none of ours, such
// as a read-only root, refuses to be synced.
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
	var data bytes.Buffer
	info, err := f.Stat()
	if err == nil {
		data.Grow(int(min(info.Size(), limit)) + bytes.MinRead)
		_, err = data.ReadFrom(io.LimitReader(f, limit))
	}
	return data.Bytes(), errors.Join(err, f.Close())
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
	if err := disk.Rename(draft, path); err != nil {
		return err
	}
	return syncDir(disk, disk.PathDir(path))
}

// treeSize adds up the files under path, as far as they can be read.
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
