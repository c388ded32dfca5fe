package storage

import (
	"errors"
	"io"

	"golang.org/x/sys/windows"
)

// flockDir is unsupported on Windows, so the Store uses a lock file. That is enough there: the file
// is opened for exclusive use, which works through any path to it and prevents its removal.
func flockDir(string) (io.Closer, error) { return nil, errors.ErrUnsupported }

func heldElsewhere(err error) bool { return errors.Is(err, windows.ERROR_SHARING_VIOLATION) }

// checkWritable does nothing on Windows, where opening the lock file already tests write
// access.
func checkWritable(string) error { return nil }
