package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// isTerminal is false for nil.
func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}

// writeWhole durably makes path hold what write writes, or else leaves it as it was.
func writeWhole(path string, mode fs.FileMode, write func(io.Writer) error) error {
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
