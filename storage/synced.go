package storage

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/rsm"
)

// syncedMark is the content of the file SYNCED, which says how far the log is known to have
// been synced. It is stored outside the log, because a log that has lost its end looks like
// one whose last write was torn.
//
// A mark is written only after the sync that it describes. So any mark that a crash leaves is
// a lower bound, and a log with fewer writes than that is damaged.
type syncedMark struct {
	// writes is the number of the last synced write. See [writeNumberKey].
	writes uint64
	// flushed is the number of a write that is known to have been flushed from the WAL to an
	// sstable.
	flushed uint64
	// wal is the number of the write-ahead log that took the last write, or 0 if
	// that write was already in a table when the log was opened.
	wal uint64
	// lastIndex is the index of the log's last entry after that write.
	lastIndex uint64
}

const (
	markSize = 4*numberSize + crc32.Size
	// markCopies is how many copies of the [syncedMark] the SYNCED file holds, so that one survives
	// a flipped bit.
	markCopies = 2
	// markSyncDelay is the longest time between a write to the SYNCED file and the start of its
	// sync.
	markSyncDelay = 200 * time.Millisecond
)

// appendTo appends to b the whole content of a SYNCED file: markCopies copies of m, each with a
// checksum.
func (m syncedMark) appendTo(b []byte) []byte {
	for range markCopies {
		start := len(b)
		b = appendNumbers(b, m.writes, m.flushed, m.wal, m.lastIndex)
		b = binary.BigEndian.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
	}
	return b
}

// decodeMark decodes a SYNCED file, and returns the first copy of the [syncedMark] whose checksum
// is valid.
func decodeMark(file []byte) (_ syncedMark, ok bool) {
	for ; len(file) >= markSize; file = file[markSize:] {
		numbers := file[:markSize-crc32.Size]
		if crc32.Checksum(numbers, castagnoli) == binary.BigEndian.Uint32(file[len(numbers):]) {
			number := func(i int) uint64 { return binary.BigEndian.Uint64(numbers[i*numberSize:]) }
			return syncedMark{number(0), number(1), number(2), number(3)}, true
		}
	}
	return syncedMark{}, false
}

// markFile is the open SYNCED file, which records how far the log has been synced. The log's writer
// overwrites it in place after each sync of the log, which is enough to survive the death of the
// process. A goroutine syncs the file later, so that no append waits for a second sync.
type markFile struct {
	file    vfs.File // Its errors fail the whole Store, and are not returned.
	encoded []byte
	// unsynced is a flag: it holds one value from when the file is written until its sync begins.
	unsynced   chan struct{}
	stop, done chan struct{}
}

// openMarkFile opens the SYNCED file at path, and durably writes mark to it. A failure is recorded
// in disk.fault, which the caller must check. The caller must close the result even after a
// failure.
func openMarkFile(disk *failStopFS, path string, mark syncedMark) *markFile {
	file, _ := disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	f := &markFile{file: file, unsynced: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{})}
	f.write(mark)
	f.syncIfWritten()
	disk.fault.set(syncDir(disk, disk.PathDir(path)))
	go f.syncLazily()
	return f
}

// write overwrites the SYNCED file with mark, and does not wait for a sync. After a disk failure
// the write is skipped, as it must be: the log's sync that mark describes may have failed.
func (f *markFile) write(mark syncedMark) {
	f.encoded = mark.appendTo(f.encoded[:0])
	_, _ = f.file.WriteAt(f.encoded, 0)
	rsm.Poke(f.unsynced)
}

func (f *markFile) syncIfWritten() {
	select {
	case <-f.unsynced:
		_ = f.file.SyncData()
	default:
	}
}

// syncLazily starts a sync of the SYNCED file within markSyncDelay of each write to it, until f is
// closed.
func (f *markFile) syncLazily() {
	defer close(f.done)
	for {
		select {
		case <-f.stop:
			return
		case <-f.unsynced:
			rsm.Poke(f.unsynced) // Set the flag again: the file stays unsynced during the delay.
		}
		select {
		case <-f.stop:
		case <-time.After(markSyncDelay):
			f.syncIfWritten()
		}
	}
}

func (f *markFile) close() {
	close(f.stop)
	<-f.done
	f.syncIfWritten()
	_ = f.file.Close()
}
