//go:build unix

package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// flockDir takes an flock on dir. Such a lock belongs to the open file, not to the process, so
// it also excludes a second Store in this process.
func flockDir(dir string) (io.Closer, error) {
	f, err := os.Open(dir) //nolint:gosec // It is the data directory that the caller named.
	if err != nil {
		return nil, unwritable(err)
	}
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return flock{f}, nil
	}
	_ = f.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errInUse
	}
	return nil, errors.ErrUnsupported
}

type flock struct{ file *os.File }

// Close unlocks explicitly. Closing alone would keep the lock while a child process, between
// fork and exec, shares the open file.
func (l flock) Close() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}

// heldElsewhere recognises pebble's error for a lock file that this process already holds.
// Pebble has no sentinel for it.
func heldElsewhere(err error) bool { return err.Error() == "lock held by current process" }

// checkWritable returns an error if path exists and this process may not read and write it. It
// writes nothing.
func checkWritable(path string) error {
	err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK|unix.W_OK, unix.AT_EACCESS)
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EROFS) {
		return &fs.PathError{Op: "access", Path: path, Err: err}
	}
	return nil
}
