package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// logAudit checks that the log's files still hold every write that was synced.
// Pebble does not: it opens a manifest or write-ahead log (WAL) that has lost its
// end, and misses no WAL that is gone.
//
// The tables hold the writes up to some number. The WALs must go on from there
// without a gap, at least as far as the [syncedMark].
type logAudit struct {
	disk          vfs.FS
	dir, manifest string
	mark          syncedMark

	// intact has, for each WAL that was read, how many bytes precede the damage.
	intact map[string]int64
	// writes is the number of the last write that was found.
	writes uint64
	// uncounted says that a WAL has a batch with no number: a truncation, or a write
	// of the first release.
	unnumbered bool
	// nextSeq is pebble's sequence number for the next batch, and lastWAL the file
	// with the one before. They are zero until a batch is found.
	nextSeq uint64
	lastWAL string
}

// auditLog returns what it found even if it returns damage.
func (s *Store) auditLog() (*logAudit, error) {
	a := &logAudit{disk: s.disk, dir: s.path(currentName, logName), intact: map[string]int64{}}
	mark, marked, err := s.readMark()
	if err != nil {
		return a, err
	}
	a.mark = mark
	if a.manifest, err = currentManifest(s.disk, a.dir); err != nil {
		return a, err
	}
	unflushed, err := a.readTables(s)
	if err != nil {
		return a, err
	}
	if err := a.checkManifest(); err != nil {
		return a, err
	}
	if a.writes < mark.flushed {
		return a, a.lost(mark.flushed, 0)
	}
	logs, err := wal.Scan(wal.Dir{FS: s.disk, Dirname: a.dir})
	if err != nil {
		return a, err
	}
	for i, log := range logs {
		if _, path := log.SegmentLocation(0); slices.Contains(unflushed, path) {
			if err := a.readWAL(log, path, i == len(logs)-1); err != nil {
				return a, err
			}
		}
	}
	if a.writes < mark.writes {
		return a, a.lost(mark.writes, mark.wal)
	}
	if !marked && a.writes > 0 {
		s.logger.Warn("the count of synced log writes is missing or unreadable, so this start cannot tell whether the log has lost its end",
			"file", s.path(currentName, syncedName))
	}
	return a, nil
}

// readTables finds the last write in the tables, and returns the WALs that pebble
// would replay after them.
func (a *logAudit) readTables(s *Store) (unflushed []string, err error) {
	tablesOnly := &walPrefixFS{FS: s.disk}
	db, disk, err := s.openReadOnly(tablesOnly, logName, logOptions)
	if err != nil {
		return nil, err
	}
	err = getNumbers(db, writeNumberKey, &a.writes, new(uint64))
	return tablesOnly.opened, disk.fault.check(errors.Join(err, db.Close()))
}

func (a *logAudit) checkManifest() error {
	file, err := readFile(a.disk, a.manifest, math.MaxInt64)
	if err != nil {
		return err
	}
	records, end := record.NewReader(bytes.NewReader(file), 0), 0
	for {
		edit, err := records.Next()
		if err == nil {
			_, err = io.Copy(io.Discard, edit)
		}
		if err != nil {
			break
		}
		end = int(records.Offset())
	}
	// A manifest is put to use only once its first record is synced.
	if end == 0 || manifestSyncedPast(file, end) {
		return unreadable(a.manifest, int64(end))
	}
	return nil
}

func (a *logAudit) readWAL(log wal.LogicalLog, path string, newest bool) error {
	records := log.OpenForRead()
	defer func() { _ = records.Close() }()
	var batch bytes.Buffer
	for {
		r, offset, err := records.NextRecord()
		a.intact[path] = offset.Physical
		if batch.Reset(); err == nil {
			_, err = batch.ReadFrom(r)
		}
		switch {
		case err == nil:
			if err := a.follow(batch.Bytes(), path); err != nil {
				return err
			}
		// Pebble syncs a WAL before it starts the next, so only the newest can be torn.
		case errors.Is(err, io.EOF), newest && errors.Is(err, record.ErrUnexpectedEOF):
			file, err := readFile(a.disk, path, math.MaxInt64)
			if err == nil && walSyncedPast(file, int(offset.Physical), uint32(log.Num)) {
				err = unreadable(path, offset.Physical)
			}
			return err
		case errors.Is(err, record.ErrUnexpectedEOF), errors.Is(err, record.ErrInvalidChunk),
			errors.Is(err, record.ErrZeroedChunk), pebble.IsCorruptionError(err):
			return unreadable(path, offset.Physical)
		default:
			return err
		}
	}
}

// follow checks that a batch in the WAL at path comes right after those before it.
func (a *logAudit) follow(batch []byte, path string) error {
	number, previousWAL, err := writeNumber(batch)
	if err != nil {
		return damaged("file %q: %w", path, err)
	}
	// A WAL may repeat writes that are in the tables, if only part of it was flushed.
	if number > a.writes+1 {
		return a.lost(number-1, previousWAL)
	}
	header, _ := batchrepr.ReadHeader(batch)
	if a.nextSeq != 0 && uint64(header.SeqNum) != a.nextSeq {
		return damaged("file %q has been cut short, or a .log file between it and %q is missing or empty", a.lastWAL, path)
	}
	a.nextSeq, a.lastWAL = uint64(header.SeqNum)+uint64(header.Count), path
	a.writes, a.unnumbered = max(a.writes, number), a.unnumbered || number == 0
	return nil
}

// lost describes the loss of the writes up to last, which went to the given WAL.
func (a *logAudit) lost(last, walNumber uint64) error {
	loss := fmt.Sprintf("the log has lost %d of its synced writes", last-a.writes)
	if walNumber == 0 {
		return damaged("%s: file %q no longer lists the table that holds them", loss, a.manifest)
	}
	path := a.disk.PathJoin(a.dir, fmt.Sprintf("%06d.log", walNumber))
	if end, found := a.intact[path]; found {
		return damaged("%s: file %q is cut short or altered after byte %d", loss, path, end)
	}
	return damaged("%s: file %q is missing, or %q no longer lists the table that replaced it", loss, path, a.manifest)
}

func unreadable(path string, offset int64) error {
	return damaged("file %q is cut short or altered after byte %d, in a part that had been synced", path, offset)
}

// walPrefixFS shows a read-only database only the start of each write-ahead log.
type walPrefixFS struct {
	vfs.FS
	// lengths says how much to show of each. Any other appears empty.
	lengths map[string]int64
	// opened lists those that were opened. Pebble opens them on one goroutine.
	opened []string
}

func (p *walPrefixFS) Unwrap() vfs.FS { return p.FS }

func (p *walPrefixFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if !isWAL(name) {
		return p.FS.Open(name, options...)
	}
	p.opened = append(p.opened, name)
	prefix, err := readFile(p.FS, name, p.lengths[name])
	if err != nil {
		return nil, err
	}
	return vfs.NewMemFile(prefix), nil
}
