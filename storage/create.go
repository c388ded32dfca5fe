package storage

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"
)

// formatMarker is the name under which pebble records a database's format.
const formatMarker = "format-version"

// openOrCreate opens the database in dir for writing, and creates it if need be.
func openOrCreate(disk *failStopFS, dir string, o *pebble.Options) (*pebble.DB, error) {
	if err := disk.fault.check(presetFormat(disk, dir)); err != nil {
		return nil, err
	}
	return openPebble(disk, dir, o)
}

// presetFormat makes pebble create the database in dir in pebbleFormat, unless one has been created
// there already.
//
// Pebble would otherwise create it in its oldest format, and upgrade it one format at a time, with a
// sync for each. Its first WAL would stay in the oldest format, in which damage cannot be told from
// the end of the file.
func presetFormat(disk vfs.FS, dir string) error {
	if manifest, err := findManifest(disk, dir); err != nil || manifest != "" {
		return err
	}
	if err := disk.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	marker, _, err := atomicfs.LocateMarker(disk, dir, formatMarker)
	if err != nil {
		return err
	}
	return errors.Join(marker.Move(pebbleFormat.String()), marker.Close())
}
