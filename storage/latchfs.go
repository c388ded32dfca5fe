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

// latchFS is the file system that pebble sees. It hides failed writes, because
// pebble answers most of them by ending the process, and trips the latch instead.
//
// From then on it changes nothing on the disk, removals included, so the
// directory stays as a crash at that moment would have left it. New files go to
// memory, which lets flushes end, stalled writers return and the databases close.
//
// An operation that overlaps the fault may still reach the disk. That is safe:
// the latch trips before any pretence returns, so whatever depends on a
// pretence finds it tripped.
type latchFS struct {
	vfs.FS
	latch  *latch
	shadow *vfs.MemFS
	// replaying is the write-ahead log that was last opened for reading. Pebble does
	// not say which one it found damaged, so databases that open at once have a
	// latchFS each.
	replaying atomic.Pointer[string]
	// writingWAL is the number of the write-ahead log that was last written to.
	writingWAL atomic.Uint64
}

func newLatchFS(disk vfs.FS, l *latch) *latchFS {
	return &latchFS{FS: disk, latch: l, shadow: vfs.NewMem()}
}

func (l *latchFS) Unwrap() vfs.FS { return l.FS }

// change makes a change to the disk unless the latch has tripped.
func (l *latchFS) change(op func() error) {
	if l.latch.err() == nil {
		l.latch.trip(op())
	}
}

// shadowName flattens a path, so that the shadow needs no directories.
func shadowName(path string) string { return strings.ReplaceAll(path, "/", "|") }

// writable returns the file that open makes, or after a fault one in memory.
func (l *latchFS) writable(name string, open func() (vfs.File, error)) (vfs.File, error) {
	if l.latch.err() == nil {
		f, err := open()
		if err == nil {
			number, _, _ := wal.ParseLogFilename(l.PathBase(name))
			return &latchFile{File: f, fs: l, table: strings.HasSuffix(name, ".sst"), wal: uint64(number)}, nil
		}
		l.latch.trip(err)
	}
	return l.shadow.Create(shadowName(name), vfs.WriteCategoryUnspecified)
}

func (l *latchFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return l.writable(name, func() (vfs.File, error) {
		f, err := l.FS.Create(name, category)
		if err == nil && strings.HasPrefix(l.PathBase(name), "MANIFEST-") {
			// Otherwise a crash can keep the marker that names this
			// manifest, and lose the manifest.
			l.latch.trip(syncDir(l.FS, l.PathDir(name)))
		}
		return f, err
	})
}

func (l *latchFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return l.writable(name, func() (vfs.File, error) { return l.FS.OpenReadWrite(name, category, opts...) })
}

// ReuseForWrite takes its two steps itself, since MemFS can deadlock when a
// CrashClone falls between them.
func (l *latchFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	l.change(func() error { return l.FS.Rename(oldname, newname) })
	return l.OpenReadWrite(newname, category)
}

// Link may fail without harm, as on a file system without hard links: pebble
// then copies, unless the error is one of permission. It is made to copy on a
// MemFS, whose Link can deadlock with a CrashClone.
func (l *latchFS) Link(oldname, newname string) error {
	switch {
	case l.latch.err() != nil:
		return fs.ErrPermission
	case !onRealDisk(l.FS) || l.FS.Link(oldname, newname) != nil:
		return errors.ErrUnsupported
	}
	return nil
}

// Lock adds pebble's record locks to the directory's own lock. They are what
// keeps out another host on a network file system, and of no use elsewhere.
func (l *latchFS) Lock(name string) (io.Closer, error) {
	if l.latch.err() != nil || !onRealDisk(l.FS) {
		return io.NopCloser(nil), nil
	}
	return lockFile(l.FS, name)
}

func (l *latchFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if isWAL(name) {
		l.replaying.Store(&name)
	}
	if l.latch.err() != nil {
		if f, err := l.shadow.Open(shadowName(name)); err == nil {
			return f, nil
		}
	}
	return l.FS.Open(name, opts...)
}

func (l *latchFS) Stat(name string) (vfs.FileInfo, error) {
	if l.latch.err() != nil {
		if info, err := l.shadow.Stat(shadowName(name)); err == nil {
			return info, nil
		}
	}
	return l.FS.Stat(name)
}

func (l *latchFS) OpenDir(name string) (vfs.File, error) {
	f, err := l.FS.OpenDir(name)
	if err != nil {
		l.latch.trip(err)
		return l.shadow.OpenDir("")
	}
	return &latchFile{File: f, fs: l}, nil
}

// List hides its failure too: pebble.Open lists the directory after it has
// started goroutines, and would leave them running.
func (l *latchFS) List(dir string) ([]string, error) {
	names, err := l.FS.List(dir)
	l.latch.trip(err)
	return names, nil
}

func (l *latchFS) Rename(oldname, newname string) error {
	l.change(func() error { return l.FS.Rename(oldname, newname) })
	return nil
}

func (l *latchFS) MkdirAll(dir string, _ os.FileMode) error {
	l.change(func() error { return l.FS.MkdirAll(dir, dirMode) })
	return nil
}

// Remove reports its failure and trips nothing. A file too many harms no one,
// and on Windows any program that has it open is enough to keep it.
func (l *latchFS) Remove(name string) error {
	if l.latch.err() != nil {
		return l.shadow.RemoveAll(shadowName(name))
	}
	if isWAL(name) {
		if ok, err := l.hasDurableHeir(name); !ok {
			return err
		}
	}
	return l.FS.Remove(name)
}

func isWAL(name string) bool { return strings.HasSuffix(name, ".log") }

// hasDurableHeir reports whether a later write-ahead log would outlast a crash.
// While opening, pebble may remove the old one before it has made the next, and
// a directory with none is taken for damaged. One that is kept for that reason
// goes when the database is next opened.
func (l *latchFS) hasDurableHeir(path string) (bool, error) {
	dir, base := l.PathDir(path), l.PathBase(path)
	names, err := l.FS.List(dir)
	later := func(name string) bool {
		return isWAL(name) && cmp.Or(cmp.Compare(len(name), len(base)), cmp.Compare(name, base)) > 0
	}
	if err != nil || !slices.ContainsFunc(names, later) {
		return false, err
	}
	l.latch.trip(syncDir(l.FS, dir))
	return l.latch.err() == nil, nil
}

func (l *latchFS) RemoveAll(name string) error {
	l.change(func() error { return l.FS.RemoveAll(name) })
	return nil
}

// GetDiskUsage only tunes compactions, so its failure is no fault.
func (l *latchFS) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	usage, err := l.FS.GetDiskUsage(path)
	if err != nil {
		return usage, vfs.ErrUnsupported
	}
	return usage, nil
}

// latchFile is a file or directory on the disk, open for writing.
type latchFile struct {
	vfs.File
	fs *latchFS
	// A table must not pretend, because pebble reads it back. Told of the
	// fault, pebble writes the table again, this time to memory.
	table bool
	// wal is the file's number if it is a write-ahead log, and otherwise 0.
	wal uint64
	// unsynced is set by each Write, and cleared by each sync.
	unsynced atomic.Bool
}

func (f *latchFile) outcome() error {
	if f.table {
		return f.fs.latch.err()
	}
	return nil
}

func (f *latchFile) change(op func() error) error {
	f.fs.change(op)
	return f.outcome()
}

// Write syncs a WAL's records before it writes the WAL's trailer, so that a trailer
// on the disk proves that they were synced. Pebble does not keep that order: after a
// large batch it closes the WAL at once, and one sync may cover both.
func (f *latchFile) Write(p []byte) (int, error) {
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

func (f *latchFile) write(p []byte) error {
	f.unsynced.Store(true)
	_, err := f.File.Write(p)
	return err
}

func (f *latchFile) WriteAt(p []byte, offset int64) (int, error) {
	return len(p), f.change(func() error {
		_, err := f.File.WriteAt(p, offset)
		return err
	})
}

func (f *latchFile) Sync() error     { return f.sync(f.File.Sync) }
func (f *latchFile) SyncData() error { return f.sync(f.File.SyncData) }

func (f *latchFile) sync(op func() error) error {
	f.unsynced.Store(false)
	return f.change(op)
}

func (f *latchFile) SyncTo(length int64) (fullSync bool, err error) {
	err = f.change(func() (err error) {
		fullSync, err = f.File.SyncTo(length)
		return err
	})
	return fullSync, err
}

// Preallocate is a hint, which many file systems refuse. Pebble gives it for a
// write-ahead log, and leaves the file's size as it is, so that every sync would
// write the inode as well. Here the size grows at once. What follows the last record
// is then zeros, which pebble reads past as it does the old records in a reused file.
func (f *latchFile) Preallocate(offset, length int64) error {
	if f.fs.latch.err() != nil || f.File.Preallocate(offset, length) != nil {
		return nil
	}
	if info, err := f.File.Stat(); err == nil && info.Size() < offset+length {
		_, _ = f.WriteAt([]byte{0}, offset+length-1) // A failure trips the latch.
	}
	return nil
}

// Stat is part of starting a new write-ahead log, where an error is fatal.
func (f *latchFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	if err != nil {
		f.fs.latch.trip(err)
		return vfs.NewMemFile(nil).Stat()
	}
	return info, nil
}

func (f *latchFile) Close() error {
	f.fs.latch.trip(f.File.Close())
	return f.outcome()
}
