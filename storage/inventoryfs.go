package storage

import (
	"bytes"
	"errors"
	"io"
	"regexp"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// inventoryFS is a file system that keeps an [inventory] up to date with pebble's changes. It
// refuses those changes once the data directory is not the one that was opened.
type inventoryFS struct {
	vfs.FS
	files *inventory
}

func (d inventoryFS) Unwrap() vfs.FS { return d.FS }

// pebbleFile matches the names of a database's files, and not those that other programs leave.
var pebbleFile = regexp.MustCompile(`^(\d+\.(sst|log)|(MANIFEST|OPTIONS)-\d+|marker\.[a-z-]+\.\d+\.(MANIFEST-)?\d+)$`)

// addExisting lists the files of the database in dir, which must not be open yet.
func (d inventoryFS) addExisting(dir string) error {
	names, err := d.List(dir)
	for _, name := range names {
		if pebbleFile.MatchString(name) {
			d.files.add(d.PathJoin(dir, name))
		}
	}
	if isGone(err) {
		return nil // The database is new.
	}
	return err
}

// beforeChange forgets the paths that are about to be removed or replaced.
func (d inventoryFS) beforeChange(paths ...string) error {
	for _, path := range paths {
		d.files.forget(path)
	}
	return d.files.checkOwnership()
}

func (d inventoryFS) writable(name string, open func() (vfs.File, error)) (vfs.File, error) {
	if err := d.beforeChange(name); err != nil {
		return nil, err
	}
	f, err := open()
	if err != nil {
		return nil, err
	}
	return &inventoryFile{File: f, path: name, files: d.files, listed: d.files.addOpen(name)}, nil
}

func (d inventoryFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.writable(name, func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d inventoryFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return d.writable(name, func() (vfs.File, error) { return d.FS.OpenReadWrite(name, category, opts...) })
}

func (d inventoryFS) Lock(name string) (io.Closer, error) {
	held, err := d.FS.Lock(name)
	if err == nil {
		d.files.addOpen(name)
	}
	return held, err
}

func (d inventoryFS) Link(oldname, newname string) error {
	err := d.beforeChange()
	if err == nil {
		err = d.FS.Link(oldname, newname)
	}
	if err == nil {
		d.files.add(newname)
	}
	return err
}

func (d inventoryFS) Rename(oldname, newname string) error {
	err := d.beforeChange(oldname, newname)
	if err == nil {
		err = d.FS.Rename(oldname, newname)
	}
	if err == nil {
		d.files.add(newname)
	}
	return err
}

func (d inventoryFS) Remove(name string) error {
	if err := d.beforeChange(name); err != nil {
		return err
	}
	return d.FS.Remove(name)
}

// inventoryFile is a file that an [inventoryFS] has opened for writing. It keeps its listing's size
// up to date. Calls of Write must not overlap.
type inventoryFile struct {
	vfs.File
	path   string
	files  *inventory
	listed *listing

	// written is the offset of the next Write. DataEnd is the offset just after the last byte written
	// that was not zero, or 0 if there is none.
	written, dataEnd int64
	readBack         [1]byte
}

// Write fails if the file has been cut short since the last Write. No later check of the size could
// find that, because a write past the end restores the size, and fills the gap with zeros.
func (f *inventoryFile) Write(p []byte) (int, error) {
	earlier := f.dataEnd
	if data := bytes.TrimRight(p, "\x00"); len(data) > 0 {
		f.dataEnd = f.written + int64(len(data))
	}
	n, err := f.File.Write(p)
	f.written += int64(n)
	f.listed.reached(f.written)
	if err == nil && earlier > 0 && f.listed.opened != nil && f.lostByteAt(earlier-1) {
		err = lostError{f.path, lostTruncated}
	}
	return n, err
}

// lostByteAt reports whether the file has a zero at offset, or ends before it.
func (f *inventoryFile) lostByteAt(offset int64) bool {
	_, err := f.ReadAt(f.readBack[:], offset)
	return errors.Is(err, io.EOF) || err == nil && f.readBack[0] == 0
}

func (f *inventoryFile) WriteAt(p []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(p, offset)
	if n > 0 {
		f.listed.reached(offset + int64(n))
	}
	return n, err
}

func (f *inventoryFile) Close() error {
	f.files.closed(f.path)
	return f.File.Close()
}
