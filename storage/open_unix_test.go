//go:build unix

package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	childDirVariable = "STORAGE_TEST_OPEN"
	nobody           = 65534
)

// init turns the test binary into a process that opens a directory and prints the outcome. It
// drops root's privileges, since permissions do not apply to root.
func init() {
	dir := os.Getenv(childDirVariable)
	if dir == "" {
		return
	}
	var err error
	if os.Geteuid() == 0 {
		err = errors.Join(syscall.Setgid(nobody), syscall.Setuid(nobody))
	}
	if err == nil {
		_, err = Open(dir, Options{})
	}
	fmt.Print(err)
	syscall.Exit(0)
}

func openInChild(t *testing.T, dir string) string {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), childDirVariable+"="+dir)
	out, err := cmd.Output()
	check(t, err)
	return string(out)
}

// sharedDir is a usedDir that the child may use.
func sharedDir(t *testing.T) string {
	t.Helper()
	dir := usedDir(t)
	check(t, filepath.WalkDir(filepath.Dir(filepath.Dir(dir)), func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chmod(path, 0o777))
	}))
	return dir
}

func TestDirectoryInUseIsRefusedThroughLinksAndInOtherProcesses(t *testing.T) {
	dir := sharedDir(t)
	link := dir + "-link"
	check(t, os.Symlink(dir, link))
	held, err := lockDir(OSFS(), dir)
	check(t, err)
	before := fingerprint(t, OSFS(), dir)
	t.Chdir(filepath.Dir(dir))
	for _, spelling := range []string{link, filepath.Base(dir)} {
		expectRefusal(t, spelling, Options{}, ErrInUse, "stop that node")
	}
	if got := openInChild(t, dir); !strings.Contains(got, errInUse.Error()) {
		t.Errorf("another process got %q", got)
	}
	expectUntouched(t, OSFS(), dir, before)

	check(t, held.Close())
	if got := openInChild(t, dir); got != "<nil>" {
		t.Errorf("once the lock was given up, another process got %q", got)
	}
	// That process exited without closing, and its lock went with it.
	expectContents(t, openAt(t, nil, link).State(), map[string]string{"k": "v"})
}

func TestUnwritableDirectoryIsLeftUntouched(t *testing.T) {
	for _, part := range []string{".", "current/log", "current/state/LOCK"} {
		dir := sharedDir(t)
		path := filepath.Join(dir, part)
		check(t, os.Chmod(path, 0o555))
		before := fingerprint(t, OSFS(), dir)
		if got := openInChild(t, dir); !strings.Contains(got, path) || !strings.Contains(got, "write access") {
			t.Errorf("with %q read-only, got %q", part, got)
		}
		expectUntouched(t, OSFS(), dir, before)
		check(t, os.Chmod(path, 0o777))
	}
}

func TestNewDirectoriesArePrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	openAt(t, nil, dir)
	for _, path := range []string{filepath.Dir(dir), dir, filepath.Join(dir, currentName)} {
		info, err := os.Stat(path)
		if check(t, err); info.Mode().Perm() != 0o700 {
			t.Errorf("%q has mode %v", path, info.Mode())
		}
	}
}
