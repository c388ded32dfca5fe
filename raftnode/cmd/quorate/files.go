package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// isTerminal reports whether file is a character device other than the null device. It is
// false for nil.
func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}

// writeAtomically replaces the file at path with the output of write, and syncs it. If anything
// fails before the rename, the old file is unchanged.
func writeAtomically(path string, mode fs.FileMode, write func(io.Writer) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err = write(draft); err == nil {
		err = errors.Join(draft.Chmod(mode), draft.Sync())
	}
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	// Windows cannot sync a directory.
	if err := os.Rename(draft.Name(), path); err != nil || runtime.GOOS == "windows" {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
