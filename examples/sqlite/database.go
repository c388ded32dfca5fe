package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// database is one node's SQLite file, and is a [raftnode.DatabaseMachine].
//
// It is opened by the node's first call, Sync or Restore, because a file that a crash left half
// restored must only be replaced. It needs no lock: the node runs no query or snapshot during Restore,
// and none before that first call.
type database struct {
	path string
	// writer is the one connection of writers. Readers serves queries, and snapshots has a connection
	// for each open snapshot.
	writer                      *sql.Conn
	writers, readers, snapshots *sql.DB
	// guarded is set while the writer runs a caller's SQL.
	guarded bool
	// rejected is the position of the last command that was rejected, which stored nothing. Sync stores it,
	// so that the node need not keep such commands. One that failed otherwise must be applied again.
	rejected uint64
}

// positionTable has one row, with the position of the last command.
const positionTable = "quorate_position"

// newDatabase returns the database in a directory, and does not open it.
func newDatabase(dir string) *database { return &database{path: filepath.Join(dir, "data.sqlite")} }

func (d *database) open() (err error) {
	if err := os.MkdirAll(filepath.Dir(d.path), 0o700); err != nil {
		return err
	}
	if err := syncDir(filepath.Dir(filepath.Dir(d.path))); err != nil { // SQLite syncs only its own directory.
		return err
	}
	d.writers = connect(d.path, deterministic, func() bool { return d.guarded })
	d.readers = connect(d.path, readOnly, func() bool { return true })
	d.snapshots = connect(d.path, readOnly, func() bool { return false })
	if d.writer, err = d.writers.Conn(context.Background()); err != nil {
		return err
	}
	// Commits are not synced, since the Raft log has their commands. After a power loss, SQLite is
	// then as it was after some earlier commit.
	return d.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
		CREATE TABLE IF NOT EXISTS ` + positionTable + ` (id INTEGER PRIMARY KEY, position INTEGER, syncs INTEGER);
		INSERT OR IGNORE INTO ` + positionTable + ` VALUES (1, 0, 0)`)
}

func (d *database) exec(query string, args ...any) error {
	_, err := d.writer.ExecContext(context.Background(), query, args...)
	return err
}

// Sync makes one synced commit, which makes the earlier ones durable too. It counts itself, because
// SQLite does not sync a commit that changes nothing.
func (d *database) Sync() (position uint64, err error) {
	if d.writer == nil {
		if err := d.open(); err != nil {
			return 0, fmt.Errorf("open %s: %w", d.path, err)
		}
	}
	if err := d.exec(`PRAGMA synchronous = FULL`); err != nil {
		return 0, err
	}
	if err := d.exec(`UPDATE `+positionTable+` SET position = max(position, ?), syncs = syncs + 1`, d.rejected); err != nil {
		return 0, err
	}
	err = d.writer.QueryRowContext(context.Background(), `SELECT position FROM `+positionTable).Scan(&position)
	return position, errors.Join(err, d.exec(`PRAGMA synchronous = NORMAL`))
}

// Close closes the file. Call it once the node has stopped.
func (d *database) Close() (err error) {
	if d.writer != nil {
		err = d.writer.Close()
	}
	if d.writers != nil {
		err = errors.Join(err, d.readers.Close(), d.snapshots.Close(), d.writers.Close())
	}
	*d = database{path: d.path}
	return err
}
