package storage

import (
	"context"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Reading every block of every table takes too long for an ordinary start. So a Store that
// finds damage while it runs creates an empty file, RECHECK, which makes the next Open read
// them all. Otherwise the node would start, and stop at the same block, again and again.

// requestRecheck creates the RECHECK file if err is [ErrDamaged], so that the next Open verifies
// every table. It ignores a failure to create the file: the damage is reported anyway, and the next
// run will find it again.
func (s *Store) requestRecheck(err error) {
	// After a lostError the path may lead to another directory, and any start finds a missing file.
	if _, lost := errors.AsType[lostError](err); errors.Is(err, ErrDamaged) && !lost {
		_ = replaceFile(s.disk, s.path(currentName, recheckName), "")
	}
}

// recheckIfRequested verifies the tables if RECHECK exists, and removes it if they are intact.
func (s *Store) recheckIfRequested() error {
	path := s.path(currentName, recheckName)
	if requested, err := exists(s.disk, path); !requested {
		return err
	}
	if err := s.verifyAllTables(); err != nil {
		return err
	}
	return s.disk.Remove(path)
}

func (s *Store) verifyAllTables() error {
	if err := s.verifyTables(stateName, stateOptions); err != nil {
		return err
	}
	return suggestSalvage(s.verifyTables(logName, logOptions))
}

// verifyTables checks the checksum of every block in one database's tables.
func (s *Store) verifyTables(name string, options databaseOptions) error {
	db, disk, err := s.openReadOnly(&walPrefixFS{FS: s.disk}, name, options)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	levels, err := db.SSTables()
	if err != nil {
		return err
	}
	o := options(disk, s.logger, s.budget)
	o.EnsureDefaults()
	for _, table := range slices.Concat(levels...) {
		path := s.path(currentName, name, table.BackingSSTNum.String()+".sst")
		if err := verifyTable(s.disk, path, o.MakeReaderOptions()); pebble.IsCorruptionError(err) {
			return damaged("file %q: %w", path, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func verifyTable(disk vfs.FS, path string, o sstable.ReaderOptions) error {
	f, err := disk.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(f)
	if err != nil {
		return errors.Join(err, f.Close())
	}
	table, err := sstable.NewReader(context.Background(), readable, o)
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return errors.Join(table.ValidateBlockChecksums(), table.Close())
}
