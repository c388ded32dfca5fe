package storage

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/quorate/quorate/internal/logaudit"
)

// readEvidence reads the log's files for [logaudit.Check], and changes none of them.
// It returns [ErrDamaged] only if pebble cannot open the log's tables.
func (s *Store) readEvidence(mark syncedMark) (e logaudit.Evidence, err error) {
	e.Synced = logaudit.Synced{Write: mark.writes, WAL: mark.wal, InTables: mark.flushed}
	// With every WAL shown as empty, the database holds only what is in its tables.
	tablesOnly, dir := &walPrefixFS{FS: s.disk}, s.path(currentName, logName)
	db, disk, err := s.openReadOnly(tablesOnly, logName, logOptions)
	if err != nil {
		return e, err
	}
	err = getNumbers(db, writeNumberKey, &e.InTables, new(uint64))
	if err := disk.fault.check(errors.Join(err, db.Close())); err != nil {
		return e, err
	}
	if e.Manifest, err = readManifest(s.disk, dir); err != nil {
		return e, err
	}
	logs, err := wal.Scan(wal.Dir{FS: s.disk, Dirname: dir})
	for _, log := range logs {
		// Pebble opens only the WALs that it must replay, so one that it did not open has been
		// flushed to tables.
		_, path := log.SegmentLocation(0)
		w := logaudit.WAL{Number: uint64(log.Num), Flushed: !slices.Contains(tablesOnly.opened, path)}
		if !w.Flushed {
			err = errors.Join(err, readWAL(&w, log))
		}
		e.WALs = append(e.WALs, w)
	}
	return e, err
}

func readManifest(disk vfs.FS, dir string) (m logaudit.Manifest, err error) {
	if m.Path, err = findManifest(disk, dir); err != nil {
		return m, err
	}
	file, err := readFile(disk, m.Path, math.MaxInt64)
	for records := record.NewReader(bytes.NewReader(file), 0); skipRecord(records); {
		m.End = records.Offset()
	}
	m.RecordAfterEnd = manifestRecordAfter(file, int(m.End))
	return m, err
}

// skipRecord reads past the next record, and reports whether it was intact.
func skipRecord(records *record.Reader) bool {
	r, err := records.Next()
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err == nil
}

// readWAL fills in w from the file. It returns an error only if the disk fails.
func readWAL(w *logaudit.WAL, log wal.LogicalLog) error {
	switch err := readBatches(w, log); {
	case errors.Is(err, io.EOF):
		w.Ending = logaudit.Clean
	case errors.Is(err, record.ErrUnexpectedEOF):
		w.Ending = logaudit.Partial
	// Pebble returns ErrInvalidChunk and ErrZeroedChunk only if a later block proves that the bad
	// chunk was synced, so they do not mean a torn write.
	case errors.Is(err, record.ErrInvalidChunk), errors.Is(err, record.ErrZeroedChunk),
		errors.Is(err, ErrDamaged), pebble.IsCorruptionError(err):
		w.Ending = logaudit.Corrupt
	default:
		return err
	}
	disk, path := log.SegmentLocation(0)
	file, err := readFile(disk, path, math.MaxInt64)
	w.Remnants = walRemnants(file, int(w.End), uint32(w.Number))
	return err
}

// readBatches sets w.Batches and w.End, and returns the error that ended the reading.
func readBatches(w *logaudit.WAL, log wal.LogicalLog) error {
	records := log.OpenForRead()
	defer func() { _ = records.Close() }()
	var encoded bytes.Buffer
	for {
		r, offset, err := records.NextRecord()
		w.End = offset.Physical
		if encoded.Reset(); err == nil {
			_, err = encoded.ReadFrom(r)
		}
		if err != nil {
			return err
		}
		batch, err := describeBatch(encoded.Bytes(), w.End)
		if err != nil {
			return damaged("%w", err)
		}
		w.Batches = append(w.Batches, batch)
	}
}

// walPrefixFS shows a read-only database only a prefix of each WAL.
type walPrefixFS struct {
	vfs.FS
	// lengths maps a WAL's path to how many bytes of it to show. Any other WAL appears empty.
	lengths map[string]int64
	// opened lists the WALs that were opened. It needs no lock, since pebble opens them all on
	// one goroutine.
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
