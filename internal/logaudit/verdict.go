package logaudit

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Outcome is the condition of a log.
type Outcome uint8

// The conditions that a log can be in. Only Damaged prevents its use.
const (
	// Sound means that no write is known to be lost, and every WAL ends cleanly.
	Sound Outcome = iota
	// TornTail means that the newest WAL ends in unreadable bytes, and nothing shows that
	// they were synced. A crash leaves a log like that, and the bytes are dropped.
	TornTail
	// Damaged means that synced data is missing or altered.
	Damaged
)

// Verdict is the result of a check.
type Verdict struct {
	Outcome Outcome
	// File is the path of the torn or damaged file, or of the directory that lacks files.
	File string
	// Reason explains damage to an operator. It names File, and any other file that
	// may be the cause.
	Reason string

	// Writes is the number of the last write that precedes any damage.
	Writes uint64
	// Unnumbered is true if a WAL has a batch without a write number.
	Unnumbered bool
	// Intact maps a WAL's path to how many of its bytes precede the first damage. WALs
	// that are flushed, or that come after the damage, are left out.
	Intact map[string]int64
}

// Check decides whether a log holds every synced write. The tables hold the writes
// up to some number. The WALs must continue from there without a gap, at least as
// far as e.Synced.Write. Check reports the earliest damage that it finds.
func Check(e Evidence) Verdict {
	a := audit{Evidence: e, Verdict: Verdict{Writes: e.InTables, Intact: map[string]int64{}}}
	a.dir, _ = filepath.Split(e.Manifest.Path)
	switch {
	case len(e.WALs) == 0:
		// An open log always has a WAL, and a script that cleans up *.log files may delete it.
		a.damaged(a.dir, "the .log files in %q, which held the latest entries, are missing", a.dir)
	case e.Manifest.End == 0 || e.Manifest.RecordAfterEnd:
		a.unreadable(e.Manifest.Path, e.Manifest.End)
	case e.InTables < e.Synced.InTables:
		a.lost(e.Synced.InTables, 0)
	}
	for i, wal := range e.WALs {
		if a.Outcome != Damaged && !wal.Flushed {
			a.checkWAL(wal, i == len(e.WALs)-1)
		}
	}
	if a.Outcome != Damaged && a.Writes < e.Synced.Write {
		a.lost(e.Synced.Write, e.Synced.WAL)
	}
	return a.Verdict
}

// CheckState checks that no entries are missing between the state machine's store, which has
// applied up to index applied, and the log, which begins after index base. The log is truncated
// only as far as the store is durable, so missing entries mean that the store's manifest has lost a
// flush.
func CheckState(applied, base uint64, stateManifest string) (v Verdict) {
	if applied < base {
		v.damaged(stateManifest, "the state ends at entry %d, and the log begins only after entry %d: "+
			"file %q no longer lists the state's latest tables", applied, base, stateManifest)
	}
	return v
}

// audit is the state of one Check.
type audit struct {
	Evidence
	Verdict
	dir string
	// nextSeq is the sequence number that the next batch must have, and lastWAL is the
	// path of the file with the previous batch. Both are zero before the first batch.
	nextSeq uint64
	lastWAL string
}

func (a *audit) walPath(number uint64) string { return fmt.Sprintf("%s%06d.log", a.dir, number) }

func (a *audit) checkWAL(wal WAL, newest bool) {
	path := a.walPath(wal.Number)
	for _, batch := range wal.Batches {
		a.Intact[path] = batch.Offset
		if a.checkBatch(batch, path); a.Outcome == Damaged {
			return
		}
	}
	a.Intact[path] = wal.End
	provesSync := func(r Remnant) bool { return r.AfterWrite || r.SyncedOffset > wal.End }
	switch {
	case wal.Ending == Corrupt, wal.Ending == Partial && !newest, slices.ContainsFunc(wal.Remnants, provesSync):
		a.unreadable(path, wal.End)
	case wal.Ending == Partial:
		a.Outcome, a.File = TornTail, path
	}
}

// checkBatch checks that b, in the WAL at path, directly follows the previous batch.
func (a *audit) checkBatch(b Batch, path string) {
	switch {
	// A write number that skips ahead means that writes are lost. One that is too low is not
	// damage, since a partly flushed WAL repeats writes that are in tables.
	case b.Write > a.Writes+1:
		a.lost(b.Write-1, b.PreviousWAL)
	case a.nextSeq != 0 && b.Seq != a.nextSeq:
		a.damaged(a.lastWAL, "file %q has been cut short, or a .log file between it and %q is missing or empty", a.lastWAL, path)
	default:
		a.nextSeq, a.lastWAL = b.Seq+b.Count, path
		a.Writes, a.Unnumbered = max(a.Writes, b.Write), a.Unnumbered || b.Write == 0
	}
}

// lost reports that the writes after a.Writes are missing, up to and including last. Wal is the
// number of the WAL that held write number last, or 0 if that write was in a table.
func (a *audit) lost(last, wal uint64) {
	loss := fmt.Sprintf("the log has lost %d of its synced writes", last-a.Writes)
	path, manifest := a.walPath(wal), a.Manifest.Path
	switch end, found := a.Intact[path]; {
	case wal == 0:
		a.damaged(manifest, "%s: file %q no longer lists the table that holds them", loss, manifest)
	case found:
		a.damaged(path, "%s: file %q is cut short or altered after byte %d", loss, path, end)
	default:
		a.damaged(path, "%s: file %q is missing, or %q no longer lists the table that replaced it", loss, path, manifest)
	}
}

func (v *Verdict) unreadable(path string, offset int64) {
	v.damaged(path, "file %q is cut short or altered after byte %d, in a part that had been synced", path, offset)
}

func (v *Verdict) damaged(file, format string, args ...any) {
	v.Outcome, v.File, v.Reason = Damaged, file, fmt.Sprintf(format, args...)
}
