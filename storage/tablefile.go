package storage

import (
	"cmp"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// tableWriteSize is how many bytes of a table go to its file in one call.
const tableWriteSize = 128 << 10

// bufferedTable is the file of a table that a flush or a compaction is writing. Pebble makes a call for each
// block, which costs the kernel several times as much as a few large ones. It only appends to the file, and
// reads it only after closing it.
type bufferedTable struct {
	vfs.File
	buffer []byte // It grows as needed, since many tables are small.
}

func (f *bufferedTable) Write(p []byte) (int, error) {
	if len(f.buffer) == 0 && len(p) >= tableWriteSize {
		return f.File.Write(p)
	}
	if f.buffer = append(f.buffer, p...); len(f.buffer) < tableWriteSize {
		return len(p), nil
	}
	return len(p), f.flush()
}

func (f *bufferedTable) flush() (err error) {
	if len(f.buffer) > 0 {
		_, err = f.File.Write(f.buffer)
		f.buffer = f.buffer[:0]
	}
	return err
}

func (f *bufferedTable) Sync() error     { return cmp.Or(f.flush(), f.File.Sync()) }
func (f *bufferedTable) SyncData() error { return cmp.Or(f.flush(), f.File.SyncData()) }
func (f *bufferedTable) Close() error    { return errors.Join(f.flush(), f.File.Close()) }

func (f *bufferedTable) SyncTo(length int64) (fullSync bool, err error) {
	if err := f.flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}
