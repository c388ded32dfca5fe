package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A process can go on writing and syncing a file that has been deleted, and gets no error. So a
// Store keeps a list of its files, and compares it with the directory.

// lostError says that something else has changed a file or directory that the Store needs. It
// matches [ErrDamaged].
type lostError struct{ path, how string }

const (
	lostGone      = "was deleted, moved or unmounted"
	lostReplaced  = "was replaced or mounted over"
	lostTruncated = "was cut short"
	lostAltered   = "was altered or replaced"
)

func (e lostError) Error() string {
	return fmt.Sprintf("%q %s while the node was running; undo that if you can, and start the node again: "+
		"it copies what is lost from the other members, and if there are none, restore a backup", e.path, e.how)
}

func (lostError) Unwrap() error { return ErrDamaged }

// isGone reports whether err means that a path no longer leads anywhere. The last two are what a
// network file system gives once its export is deleted, and FUSE once its server has ended.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ENOTCONN)
}

// inventory lists the files and directories that an open Store needs. A path is added after its
// file is created, and forgotten before the file is removed, so a listed path that is missing is
// never the Store's own doing.
type inventory struct {
	disk vfs.FS
	// identify is nil if the file system cannot tell one file from another of the same name.
	identify func(path string) (fs.FileInfo, error)

	mu    sync.Mutex // It guards the maps, and is never held during disk I/O.
	dirs  map[string]*listing
	files map[string]*listing
}

// listing is what an inventory knows of one path.
type listing struct {
	// opened identifies the file, while the Store has it open. Some file systems give a file a new
	// inode number once nobody has it open.
	opened fs.FileInfo
	// size is the most that the file is known to have held. No listed file ever shrinks.
	size atomic.Int64
}

// reached notes that the file has held size bytes.
func (l *listing) reached(size int64) {
	for known := l.size.Load(); known < size && !l.size.CompareAndSwap(known, size); {
		known = l.size.Load()
	}
}

// newInventory returns an inventory of the data directory itself, and its lock file if it has one.
func (s *Store) newInventory() *inventory {
	v := &inventory{disk: s.disk, identify: capabilitiesOf(s.disk).identify, dirs: map[string]*listing{}, files: map[string]*listing{}}
	v.addDir(s.dir)
	if s.lock.file != "" {
		v.addOpen(s.lock.file)
	}
	return v
}

// put lists a path as it is now. Open says that the Store has it open.
func (v *inventory) put(in map[string]*listing, path string, open bool) *listing {
	l := &listing{}
	if v.identify != nil {
		if info, err := v.identify(path); err == nil { // If the file is gone already, the next check says so.
			l.reached(info.Size())
			if open {
				l.opened = info
			}
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	in[path] = l
	return l
}

func (v *inventory) addDir(path string)           { v.put(v.dirs, path, true) }
func (v *inventory) addOpen(path string) *listing { return v.put(v.files, path, true) }
func (v *inventory) add(path string)              { v.put(v.files, path, false) }

// closed notes that the Store no longer has a file open.
func (v *inventory) closed(path string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.files[path] != nil {
		l := &listing{}
		l.reached(v.files[path].size.Load())
		v.files[path] = l
	}
}

func (v *inventory) forget(path string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.files, path)
}

func (v *inventory) copyOf(in map[string]*listing) map[string]*listing {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(in)
}

// checkDirs returns a [lostError] for the outermost directory that is missing, or is not the one
// that was opened.
func (v *inventory) checkDirs() error {
	dirs := v.copyOf(v.dirs)
	for _, path := range slices.Sorted(maps.Keys(dirs)) {
		if how := v.compare(path, dirs[path]); how != "" {
			return lostError{path, how}
		}
	}
	return nil
}

// checkOwnership is called before a change to the directory. It fails if the path now leads to
// another directory, which may be another node's.
func (v *inventory) checkOwnership() error {
	if v.identify == nil {
		return nil
	}
	return v.checkDirs()
}

// checkFiles returns a [lostError] for a file that is missing, replaced or cut short.
func (v *inventory) checkFiles() error {
	for path, l := range v.copyOf(v.files) {
		if how := v.compare(path, l); how != "" && v.stillLists(path, l) {
			return lostError{path, how}
		}
	}
	return nil
}

func (v *inventory) stillLists(path string, l *listing) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.files[path] == l
}

// compare says how the file at path differs from its listing, or returns "". Any other failure of
// the disk is left for the next write to find.
func (v *inventory) compare(path string, l *listing) (how string) {
	var (
		info fs.FileInfo
		err  error
	)
	least := l.size.Load() // It is read first, because a write may be under way.
	if l.opened != nil {
		info, err = v.identify(path)
	} else {
		info, err = v.disk.Stat(path)
	}
	switch {
	case isGone(err):
		return lostGone
	case err != nil:
	case l.opened != nil && !os.SameFile(l.opened, info):
		return lostReplaced
	case info.IsDir():
	case info.Size() < least:
		return lostTruncated
	default:
		l.reached(info.Size())
	}
	return ""
}

// CheckFiles fails the Store if its directory, or a file that it needs, has been deleted, moved,
// replaced or cut short. It returns that failure, which matches [ErrDamaged]. It returns nil if the
// Store had already failed, or is closed. It takes one system call for each file.
func (s *Store) CheckFiles() error {
	s.changing.lock()
	defer s.changing.unlock()
	if s.closed || s.fault.err() != nil {
		return nil
	}
	files := s.databases().files
	for _, check := range []func() error{files.checkDirs, s.checkIdentityFile, files.checkFiles} {
		if err := check(); err != nil {
			return s.fault.check(err)
		}
	}
	return nil
}

// checkIdentityFile compares the identity file with the identity. The caller holds s.changing.
func (s *Store) checkIdentityFile() error {
	path := s.path(identityName)
	switch text, err := readFile(s.disk, path, maxIdentitySize); {
	case isGone(err):
		return lostError{path, lostGone}
	case err == nil && string(text) != s.Identity().encode():
		return lostError{path, lostAltered}
	}
	return nil
}
