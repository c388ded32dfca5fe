package storage

import (
	"errors"
	"io"

	"golang.org/x/sys/windows"
)

// lockInPlace is not needed here: a lock file is opened for exclusive use,
// which holds under every spelling of its path and forbids its removal.
func flockDir(string) (io.Closer, error) { return nil, errors.ErrUnsupported }

func heldElsewhere(err error) bool { return errors.Is(err, windows.ERROR_SHARING_VIOLATION) }

// checkWritable has nothing to add to opening the lock file for writing.
func checkWritable(string) error { return nil }
