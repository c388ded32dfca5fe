package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/quorate/quorate/internal/pathname"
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

// readInput returns the named file, or all of source for "-". What names the content, for the error
// if it has more than limit bytes.
func readInput(name string, source io.Reader, what string, limit int) ([]byte, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, pathname.Explain(name, err)
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("the %s in %q is past the limit of %d bytes", what, name, limit)
	}
	return data, err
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
