package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/descriptors"
)

// capabilities is what a file system can do beyond the part of [vfs.FS] that this
// package requires. A Store is correct without any of them.
type capabilities struct {
	// resolve returns a path that still leads to dir after the process changes its
	// working directory or a symbolic link is moved.
	resolve func(dir string) (string, error)
	// lockDir locks a directory without writing to it. If it returns
	// [errors.ErrUnsupported], the Store uses a lock file.
	lockDir func(dir string) (io.Closer, error)
	// checkWritable tests, without writing, that path is writable or missing.
	checkWritable func(path string) error
	// identify, if set, describes a file in the form that [os.SameFile] needs.
	identify func(path string) (fs.FileInfo, error)

	// hardLinks and fileLocks let pebble call Link and Lock. They are optional because
	// in a [vfs.MemFS] either call can deadlock with CrashClone.
	hardLinks, fileLocks bool
	// pacing lets flushes and compactions sleep between blocks; see [pacer]. It needs
	// a clock that keeps running while goroutines wait for a mutex.
	pacing bool
}

// capabilitiesOf returns the capabilities that disk declares, or that a file system which it wraps
// declares. If there is no declaration, it returns defaults that work on any file system.
func capabilitiesOf(disk vfs.FS) capabilities {
	for ; disk != nil; disk = disk.Unwrap() {
		if declared, ok := disk.(interface{ capabilities() capabilities }); ok {
			return declared.capabilities()
		}
	}
	return capabilities{
		resolve:       func(dir string) (string, error) { return dir, nil },
		lockDir:       func(string) (io.Closer, error) { return nil, errors.ErrUnsupported },
		checkWritable: func(string) error { return nil },
	}
}

// OSFS returns the operating system's file system, the default for [Options.FS]. Unlike
// [vfs.Default] it declares that it can lock a directory, check permissions, make hard links and
// pace background work. A file system that wraps it keeps those capabilities, if its chain of
// Unwrap calls reaches it. On any other file system:
//
//   - The path is used as given, and not resolved to an absolute one with no symbolic links.
//   - The file LOCK is locked, in place of the directory itself.
//   - Missing permissions are found only by the first write.
//   - A snapshot's tables are copied into the state.
//   - Pebble does not lock each database, which excludes other hosts on a network file system.
//   - Flushes and compactions cannot be paused or cancelled.
func OSFS() vfs.FS { return osFS{vfs.Default} }

// osFS takes descriptors from clients' connections if the process has no others left.
type osFS struct{ vfs.FS }

func (d osFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return descriptors.Reclaiming(func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d osFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	return descriptors.Reclaiming(func() (vfs.File, error) { return d.FS.Open(name, opts...) })
}

func (d osFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return descriptors.Reclaiming(func() (vfs.File, error) { return d.FS.OpenReadWrite(name, category, opts...) })
}

func (d osFS) OpenDir(name string) (vfs.File, error) {
	return descriptors.Reclaiming(func() (vfs.File, error) { return d.FS.OpenDir(name) })
}

func (d osFS) List(dir string) ([]string, error) {
	return descriptors.Reclaiming(func() ([]string, error) { return d.FS.List(dir) })
}

func (osFS) capabilities() capabilities {
	return capabilities{
		resolve: resolvePath, lockDir: flockDir, checkWritable: checkWritable, identify: os.Stat,
		hardLinks: true, fileLocks: true, pacing: true,
	}
}

func resolvePath(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}
