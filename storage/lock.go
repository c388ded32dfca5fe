package storage

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

var errInUse = fmt.Errorf("%w by a running node; stop that node first, or use another directory", ErrInUse)

// dirLock keeps other Stores out of a directory.
type dirLock struct {
	io.Closer
	// file is the path of the lock file, if one is used. created says that taking the lock created it.
	file    string
	created bool
}

// lockDir locks the directory itself if the file system can, and otherwise a file in it. Locking
// the directory is better: it writes nothing, works through any path to the directory, and has no
// lock file that someone could delete.
func lockDir(disk vfs.FS, dir string) (dirLock, error) {
	if held, err := capabilitiesOf(disk).lockDir(dir); !errors.Is(err, errors.ErrUnsupported) {
		return dirLock{Closer: held}, err
	}
	path := disk.PathJoin(dir, lockName)
	found, err := exists(disk, path)
	if err != nil {
		return dirLock{}, err
	}
	held, err := lockFile(disk, path)
	return dirLock{held, path, !found}, err
}

func lockFile(disk vfs.FS, path string) (io.Closer, error) {
	held, err := disk.Lock(path)
	switch {
	case err == nil:
		return held, nil
	case errors.Is(err, syscall.EAGAIN) || heldElsewhere(err):
		return nil, errInUse
	default:
		return nil, unwritable(err)
	}
}

// unlockAndRemove unlocks the directory, and removes the lock file if taking the lock created
// it.
func (l dirLock) unlockAndRemove(disk vfs.FS) {
	_ = l.Close()
	if l.created {
		_ = disk.Remove(l.file)
	}
}
