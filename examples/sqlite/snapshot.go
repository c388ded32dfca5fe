package main

import (
	"database/sql"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/quorate/quorate/raftnode"
)

// snapshot is a read transaction. In WAL mode, that sees one moment while writes go on.
type snapshot struct{ tx *sql.Tx }

func (d *database) Snapshot() (raftnode.Snapshot, error) {
	tx, err := d.snapshots.Begin()
	if err != nil {
		return nil, err
	}
	// A transaction's moment is that of its first read.
	if err := tx.QueryRow(`SELECT position FROM ` + positionTable).Scan(new(uint64)); err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return snapshot{tx}, nil
}

// Persist writes the database's pages in order, which makes a database file. It needs no copy on disk.
func (s snapshot) Persist(w io.Writer) error {
	pages, err := s.tx.Query(`SELECT data FROM sqlite_dbpage ORDER BY pgno`)
	if err != nil {
		return err
	}
	defer pages.Close()
	for pages.Next() {
		var page sql.RawBytes
		if err := pages.Scan(&page); err != nil {
			return err
		}
		if _, err := w.Write(page); err != nil {
			return err
		}
	}
	return pages.Err()
}

func (s snapshot) Release() { _ = s.tx.Rollback() }

// Restore overwrites the file. After a crash in the middle, the node calls it again.
func (d *database) Restore(r io.Reader) error {
	_ = d.Close() // Nothing in the old file is needed.
	dir := filepath.Dir(d.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, suffix := range []string{"-wal", "-shm", "-journal", ""} {
		if err := os.Remove(d.path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, r)
	if err := errors.Join(err, file.Sync(), file.Close(), syncDir(dir)); err != nil {
		return err
	}
	return d.open()
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
