package logaudit

// Evidence is what was read from the files of a Raft log.
type Evidence struct {
	// Synced is the content of the SYNCED file, or zero if that is missing or unreadable.
	Synced Synced
	// Manifest describes the file that lists the log's tables.
	Manifest Manifest
	// InTables is the number of the last write that the tables hold, or 0 if none.
	InTables uint64
	// WALs describes every WAL in the log's directory, oldest first.
	WALs []WAL
}

// Synced is a lower bound on what the log has synced. It is recorded outside the
// log after each sync, so it may be behind the log and is never ahead of it.
type Synced struct {
	// Write is the number of the last write known to be synced.
	Write uint64
	// WAL is the number of the write-ahead log that holds the write numbered Write, or 0 if that
	// write is in a table.
	WAL uint64
	// InTables is the number of a write known to be in a table.
	InTables uint64
}

// Manifest describes the log's manifest.
type Manifest struct {
	// Path is the manifest's path. The WALs are in the same directory.
	Path string
	// End is the offset at which the readable records end.
	End int64
	// RecordAfterEnd is true if an intact record begins beyond End.
	RecordAfterEnd bool
}

// WAL describes one write-ahead log.
type WAL struct {
	// Number is the file's number: 7 for 000007.log.
	Number uint64
	// Flushed is true if the manifest says that all of this WAL is in tables. The
	// file is then obsolete, and the fields below are ignored.
	Flushed bool
	// Batches lists the readable records from the start of the file, in order.
	Batches []Batch
	// End is the offset just after the last readable record, and Ending says why the WAL cannot be
	// read beyond it.
	End    int64
	Ending Ending
	// Remnants lists the intact pieces of the file beyond End.
	Remnants []Remnant
}

// Ending is why a WAL could be read no further.
type Ending uint8

// The ways in which a WAL can end.
const (
	// Clean means that the last whole record is followed directly by the end of the file or by the
	// WAL's trailer.
	Clean Ending = iota
	// Partial means that the WAL ends in an incomplete or invalid record. Zeros in a preallocated
	// file, and old records in a reused one, also read as Partial.
	Partial
	// Corrupt is a record that no crash can have produced, such as one that has a valid
	// checksum and is not a batch.
	Corrupt
)

// Batch is one record of a WAL: a synced write, or an unsynced truncation.
type Batch struct {
	// Offset is where the record begins in its file.
	Offset int64
	// Write is the write's number. It is 0 for a truncation, and for a write by
	// v0.1.0, which did not number them.
	Write uint64
	// PreviousWAL is the number of the WAL that took write number Write-1, or 0 if
	// that write was already in a table.
	PreviousWAL uint64
	// The batch uses Count of the storage engine's sequence numbers, from Seq on. They
	// are positive, and consecutive across all batches, with or without a write number.
	Seq, Count uint64
}

// Remnant is an intact piece of a WAL that lies beyond the point where reading stopped (WAL.End).
// It is a record, part of a record, or the trailer.
type Remnant struct {
	// SyncedOffset is an offset up to which the file had been synced when the remnant
	// was written. It may be too low, and is never too high.
	SyncedOffset int64
	// AfterWrite is true if the remnant shows that a synced write lies between the WAL's End and
	// the remnant. That is so if the remnant begins a record or is the trailer, and the bytes in
	// between cannot be only truncations, which are not synced.
	AfterWrite bool
}
