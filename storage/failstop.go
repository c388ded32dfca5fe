package storage

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// failStopFS is the file system that pebble is given. Pebble exits the process on most failed
// writes, so failStopFS records the failure in a [stickyError] and reports success.
//
// Once the sticky error is set, failStopFS changes nothing on the disk and removes nothing, so
// the directory stays as a crash at that moment would have left it. New files go to memory, so
// that flushes finish, stalled writers return and the databases can close.
//
// An operation that runs concurrently with the failure may still reach the disk. That is safe:
// the sticky error is set before a false success is returned, so any operation that depends on
// the failed one sees the error and is skipped.
type failStopFS struct {
	vfs.FS
	fault  *stickyError
	memory *vfs.MemFS
	// replaying is the path of the WAL that was last opened for reading. Pebble's error for a
	// damaged WAL does not name the file, so openPebble adds this path to it. Databases that open
	// concurrently therefore need a failStopFS each.
	replaying atomic.Pointer[string]
	// writingWAL is the number of the write-ahead log that was last written to.
	writingWAL atomic.Uint64
}

func newFailStopFS(disk vfs.FS, fault *stickyError) *failStopFS {
	return &failStopFS{FS: disk, fault: fault, memory: vfs.NewMem()}
}

func (d *failStopFS) Unwrap() vfs.FS { return d.FS }

// change runs op, which modifies the disk, and records its error in d.fault. It skips op if a
// failure is already recorded.
func (d *failStopFS) change(op func() error) {
	if d.fault.err() == nil {
		d.fault.set(op())
	}
}

// memoryName flattens a path, so that the in-memory file system needs no directories.
func memoryName(path string) string { return strings.ReplaceAll(path, "/", "|") }

// writable returns the file that open returns, or a file in memory once a disk failure has been
// recorded.
func (d *failStopFS) writable(name string, open func() (vfs.File, error)) (vfs.File, error) {
	if d.fault.err() == nil {
		f, err := open()
		if err == nil {
			number, _, _ := wal.ParseLogFilename(d.PathBase(name))
			return &failStopFile{File: f, fs: d, table: isTable(name), wal: uint64(number)}, nil
		}
		d.fault.set(err)
	}
	return d.memory.Create(memoryName(name), vfs.WriteCategoryUnspecified)
}

func (d *failStopFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.writable(name, func() (vfs.File, error) {
		f, err := d.FS.Create(name, category)
		if err == nil && strings.HasPrefix(d.PathBase(name), "MANIFEST-") {
			// Sync the directory, so that the new manifest's name is durable. Otherwise a crash
			// could lose the manifest, and keep pebble's marker file that points to it.
			d.fault.set(syncDir(d.FS, d.PathDir(name)))
		}
		return f, err
	})
}

func (d *failStopFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return d.writable(name, func() (vfs.File, error) { return d.FS.OpenReadWrite(name, category, opts...) })
}

// ReuseForWrite renames the file and then opens it. It avoids the wrapped file system's
// ReuseForWrite, because in a [vfs.MemFS] that can deadlock with a concurrent CrashClone.
func (d *failStopFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.change(func() error { return d.FS.Rename(oldname, newname) })
	return d.OpenReadWrite(newname, category)
}

// Link makes a hard link. A failure is not recorded as a disk failure, since some file systems have
// no hard links. Pebble falls back to copying the file after any error but a permission error. So
// once the disk has failed, Link returns a permission error, to prevent the copy.
func (d *failStopFS) Link(oldname, newname string) error {
	switch {
	case d.fault.err() != nil:
		return fs.ErrPermission
	case !capabilitiesOf(d.FS).hardLinks || d.FS.Link(oldname, newname) != nil:
		return errors.ErrUnsupported
	}
	return nil
}

// Lock takes pebble's lock on a database, in addition to the lock on the data directory. It is
// needed only on a network file system, where it excludes other hosts.
func (d *failStopFS) Lock(name string) (io.Closer, error) {
	if d.fault.err() != nil || !capabilitiesOf(d.FS).fileLocks {
		return io.NopCloser(nil), nil
	}
	return lockFile(d.FS, name)
}

func (d *failStopFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if isWAL(name) {
		d.replaying.Store(&name)
	}
	if d.fault.err() != nil {
		if f, err := d.memory.Open(memoryName(name)); err == nil {
			return f, nil
		}
	}
	return d.FS.Open(name, opts...)
}

func (d *failStopFS) Stat(name string) (vfs.FileInfo, error) {
	if d.fault.err() != nil {
		if info, err := d.memory.Stat(memoryName(name)); err == nil {
			return info, nil
		}
	}
	return d.FS.Stat(name)
}

func (d *failStopFS) OpenDir(name string) (vfs.File, error) {
	f, err := d.FS.OpenDir(name)
	if err != nil {
		d.fault.set(err)
		return d.memory.OpenDir("")
	}
	return &failStopFile{File: f, fs: d}, nil
}

// List lists a directory. If that fails, it records the error in d.fault and reports success.
// pebble.Open lists the directory after it has started goroutines, and on an error would leave them
// running.
func (d *failStopFS) List(dir string) ([]string, error) {
	names, err := d.FS.List(dir)
	d.fault.set(err)
	return names, nil
}

func (d *failStopFS) Rename(oldname, newname string) error {
	d.change(func() error { return d.FS.Rename(oldname, newname) })
	return nil
}

func (d *failStopFS) MkdirAll(dir string, _ os.FileMode) error {
	d.change(func() error { return d.FS.MkdirAll(dir, dirMode) })
	return nil
}

// Remove deletes a file. If that fails, it returns the error and does not record a disk failure. A
// leftover file is harmless, and on Windows removal fails whenever another program has the file
// open.
func (d *failStopFS) Remove(name string) error {
	if d.fault.err() != nil {
		return d.memory.RemoveAll(memoryName(name))
	}
	if isWAL(name) {
		if ok, err := d.hasDurableNewerWAL(name); !ok {
			return err
		}
	}
	return d.FS.Remove(name)
}

func isWAL(name string) bool   { return strings.HasSuffix(name, ".log") }
func isTable(name string) bool { return strings.HasSuffix(name, ".sst") }

// hasDurableNewerWAL reports whether a WAL newer than path would survive a crash. While
// opening, pebble may remove the old WAL before it has created the next, and a log with no WAL
// counts as damaged. A WAL that is kept for this reason is removed when the database is next
// opened.
func (d *failStopFS) hasDurableNewerWAL(path string) (bool, error) {
	dir, base := d.PathDir(path), d.PathBase(path)
	names, err := d.FS.List(dir)
	later := func(name string) bool {
		return isWAL(name) && cmp.Or(cmp.Compare(len(name), len(base)), cmp.Compare(name, base)) > 0
	}
	if err != nil || !slices.ContainsFunc(names, later) {
		return false, err
	}
	d.fault.set(syncDir(d.FS, dir))
	return d.fault.err() == nil, nil
}

func (d *failStopFS) RemoveAll(name string) error {
	d.change(func() error { return d.FS.RemoveAll(name) })
	return nil
}

// GetDiskUsage is used only to tune compactions, so an error from it is not recorded as a disk
// failure.
func (d *failStopFS) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	usage, err := d.FS.GetDiskUsage(path)
	if err != nil {
		return usage, vfs.ErrUnsupported
	}
	return usage, nil
}

// failStopFile is a file or directory that a [failStopFS] has opened for writing.
type failStopFile struct {
	vfs.File
	fs *failStopFS
	// table is true for an sstable. Write errors for those are reported, not hidden, because
	// pebble rereads the file. Pebble then writes the table again, this time to memory.
	table bool
	// wal is the file's number if it is a write-ahead log, and otherwise 0.
	wal uint64
	// unsynced is set by each Write, and cleared by each sync.
	unsynced atomic.Bool
}

func (f *failStopFile) outcome() error {
	if f.table {
		return f.fs.fault.err()
	}
	return nil
}

func (f *failStopFile) change(op func() error) error {
	f.fs.change(op)
	return f.outcome()
}

// Write syncs a WAL's records before it writes the WAL's trailer, so that a trailer
// on the disk proves that they were synced. Pebble does not keep that order: after a
// large batch it closes the WAL at once, and one sync may cover both.
func (f *failStopFile) Write(p []byte) (int, error) {
	rest := p
	if f.wal != 0 {
		f.fs.writingWAL.Store(f.wal)
		trailer := walTrailer(uint32(f.wal))
		if records, closing := bytes.CutSuffix(p, trailer[:]); closing && (len(records) > 0 || f.unsynced.Load()) {
			f.fs.change(func() error { return errors.Join(f.write(records), f.File.SyncData()) })
			rest = p[len(records):]
		}
	}
	return len(p), f.change(func() error { return f.write(rest) })
}

func (f *failStopFile) write(p []byte) error {
	f.unsynced.Store(true)
	_, err := f.File.Write(p)
	return err
}

func (f *failStopFile) WriteAt(p []byte, offset int64) (int, error) {
	return len(p), f.change(func() error {
		_, err := f.File.WriteAt(p, offset)
		return err
	})
}

func (f *failStopFile) Sync() error     { return f.sync(f.File.Sync) }
func (f *failStopFile) SyncData() error { return f.sync(f.File.SyncData) }

func (f *failStopFile) sync(op func() error) error {
	f.unsynced.Store(false)
	return f.change(op)
}

func (f *failStopFile) SyncTo(length int64) (fullSync bool, err error) {
	err = f.change(func() (err error) {
		fullSync, err = f.File.SyncTo(length)
		return err
	})
	return fullSync, err
}

// Preallocate reserves disk space, and also extends the file's size to cover it. Pebble on its own
// leaves a preallocated WAL's size unchanged, so every sync would have to write the inode too. In
// the extended file the last record is followed by zeros, which pebble ignores as it does the old
// records in a reused WAL.
//
// Many file systems refuse to preallocate, so a refusal is ignored.
func (f *failStopFile) Preallocate(offset, length int64) error {
	if f.fs.fault.err() != nil || f.File.Preallocate(offset, length) != nil {
		return nil
	}
	if info, err := f.File.Stat(); err == nil && info.Size() < offset+length {
		_, _ = f.WriteAt([]byte{0}, offset+length-1) // A failure is recorded in f.fs.fault.
	}
	return nil
}

// Stat describes the file. If that fails, it records a disk failure and reports success. Pebble
// calls it when it starts a new WAL, where it treats an error as fatal.
func (f *failStopFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	if err != nil {
		f.fs.fault.set(err)
		return vfs.NewMemFile(nil).Stat()
	}
	return info, nil
}

func (f *failStopFile) Close() error {
	f.fs.fault.set(f.File.Close())
	return f.outcome()
}
