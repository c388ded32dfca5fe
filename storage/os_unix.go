//go:build unix

package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// lockInPlace takes an flock on dir. Such a lock belongs to the open file, not
// to the process, so it also keeps out a second Store in this process.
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

// Close unlocks first, since a child between fork and exec shares the file.
func (l flock) Close() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}

// heldElsewhere recognises pebble's refusal of a lock file that this process
// holds, for which it has no sentinel.
func heldElsewhere(err error) bool { return err.Error() == "lock held by current process" }

// checkWritable asks, without writing, whether path may be written if it exists.
func checkWritable(path string) error {
	err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK|unix.W_OK, unix.AT_EACCESS)
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EROFS) {
		return &fs.PathError{Op: "access", Path: path, Err: err}
	}
	return nil
}
