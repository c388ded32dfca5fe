package storage

import (
	"bufio"
	"cmp"
	"errors"

	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// stagedWriteSize is how many bytes of a staged table go to the file in one call. Pebble's own writer
// makes a call for each block, which costs the kernel several times as much.
const stagedWriteSize = 256 << 10

// stagedFile is the file of a table that is being staged.
type stagedFile struct {
	file   vfs.File
	buffer *bufio.Writer
}

var _ objstorage.Writable = stagedFile{}

func newStagedFile(f vfs.File) stagedFile {
	// Sync in small steps, so that the log's syncs do not queue behind one large sync.
	f = vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: 2 * stagedWriteSize})
	return stagedFile{f, bufio.NewWriterSize(f, stagedWriteSize)}
}

func (f stagedFile) Write(p []byte) error {
	_, err := f.buffer.Write(p)
	return err
}

// Finish syncs and closes the file.
func (f stagedFile) Finish() error {
	return errors.Join(cmp.Or(f.buffer.Flush(), f.file.Sync()), f.file.Close())
}

// Abort closes a file that will be deleted.
func (f stagedFile) Abort() { _ = f.file.Close() }
