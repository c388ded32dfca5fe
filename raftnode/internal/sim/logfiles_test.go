package sim

import (
	"slices"

	"github.com/quorate/quorate/internal/logaudit"
)

// logFiles is a model of the files that hold a log, as far as package logaudit looks at them. It
// keeps the rules that are listed in that package's documentation.
type logFiles struct {
	evidence logaudit.Evidence
	// writes numbers the synced writes, and previousWAL is the file that took the last one.
	writes, previousWAL uint64
	lastWAL, lastSeq    uint64
	// marks has what the SYNCED file has held, from the last content that is surely on the disk.
	marks []mark
}

type mark struct {
	logaudit.Synced
	written instant
}

const (
	recordBytes = 100
	// markSyncDelay is how long the SYNCED file may stay unsynced.
	markSyncDelay = 200 * ms
)

func (f *logFiles) newest() *logaudit.WAL { return &f.evidence.WALs[len(f.evidence.WALs)-1] }

// flush moves every write to the tables, and starts a new WAL. Pebble does so at each start.
func (f *logFiles) flush() {
	f.lastWAL++
	f.previousWAL = 0
	f.evidence = logaudit.Evidence{
		Synced: logaudit.Synced{Write: f.writes, InTables: f.writes}, InTables: f.writes,
		Manifest: logaudit.Manifest{Path: "log/MANIFEST", End: recordBytes}, WALs: []logaudit.WAL{{Number: f.lastWAL}},
	}
	f.marks = append(f.marks[:0], mark{Synced: f.evidence.Synced})
}

// rotate starts a new WAL. The older ones may or may not have been flushed yet.
func (f *logFiles) rotate(d dice) {
	if d.oneIn(2) {
		for i := range f.evidence.WALs {
			f.evidence.WALs[i].Flushed = true
		}
		f.evidence.InTables = f.writes
	}
	f.lastWAL++
	f.evidence.WALs = append(f.evidence.WALs, logaudit.WAL{Number: f.lastWAL})
}

// append adds a record that has reached the disk.
func (f *logFiles) append(numbered bool) {
	wal := f.newest()
	f.lastSeq++
	batch := logaudit.Batch{Offset: wal.End, Seq: f.lastSeq, Count: 1}
	if numbered {
		f.writes++
		batch.Write, batch.PreviousWAL, f.previousWAL = f.writes, f.previousWAL, wal.Number
	}
	wal.Batches, wal.End = append(wal.Batches, batch), wal.End+recordBytes
}

// mark records in the SYNCED file that the last write is synced.
func (f *logFiles) mark(now instant) {
	f.evidence.Synced.Write, f.evidence.Synced.WAL = f.writes, f.previousWAL
	f.marks = append(f.marks, mark{f.evidence.Synced, now})
	f.forgetOldMarks(now)
}

func (f *logFiles) forgetOldMarks(now instant) {
	for len(f.marks) > 1 && f.marks[1].written < now-markSyncDelay {
		f.marks = f.marks[1:]
	}
}

// cutPower may leave an older SYNCED file. If a write was lost, part of it may be left.
func (f *logFiles) cutPower(d dice, now instant, lostWrite bool) {
	f.forgetOldMarks(now)
	f.marks = []mark{pick(d, f.marks...)}
	f.evidence.Synced = f.marks[0].Synced
	if len(f.evidence.WALs) == 0 || !lostWrite || d.oneIn(2) {
		return
	}
	if wal := f.newest(); wal.Ending == logaudit.Clean {
		wal.Ending = logaudit.Partial
		if d.oneIn(2) { // A later block of the torn write has reached the disk.
			wal.Remnants = append(wal.Remnants, logaudit.Remnant{SyncedOffset: wal.End})
		}
	}
}

// damage destroys at least one synced write, and reports whether there was any. It leaves out the
// one loss that is documented to go unnoticed: that of the last writes, if SYNCED lacks them too.
func (f *logFiles) damage(d dice) bool {
	e := &f.evidence
	f.marks = []mark{{Synced: e.Synced}}
	type place struct{ wal, batch int }
	var marked []place
	for i, wal := range e.WALs {
		for j, batch := range wal.Batches {
			if !wal.Flushed && batch.Write != 0 && batch.Write <= e.Synced.Write {
				marked = append(marked, place{i, j})
			}
		}
	}
	if len(marked) == 0 || d.oneIn(8) {
		return f.damageManifest(d)
	}
	at := pick(d, marked[len(marked)-1], pick(d, marked...))
	wal := &e.WALs[at.wal]
	victim, end := wal.Batches[at.batch], wal.End
	wal.Batches, wal.End = wal.Batches[:at.batch], victim.Offset
	switch d.IntN(4) {
	case 0: // The file is gone.
		e.WALs = slices.Delete(e.WALs, at.wal, at.wal+1)
	case 1: // The file is cut short, between two records or inside one.
		wal.Ending, wal.Remnants = pick(d, logaudit.Clean, logaudit.Partial), nil
	default: // A record is altered. If another follows, that proves the loss even without SYNCED.
		if wal.Ending = logaudit.Partial; end > wal.End+recordBytes {
			wal.Remnants = []logaudit.Remnant{pick(d, logaudit.Remnant{AfterWrite: true}, logaudit.Remnant{SyncedOffset: wal.End + recordBytes})}
			f.marks = []mark{{Synced: pick(d, e.Synced, logaudit.Synced{})}}
			e.Synced = f.marks[0].Synced
		}
	}
	return true
}

// damageManifest makes the manifest forget a table.
func (f *logFiles) damageManifest(d dice) bool {
	e := &f.evidence
	if e.Synced.InTables == 0 {
		return false
	}
	e.InTables, e.Manifest.RecordAfterEnd = d.Uint64N(e.Synced.InTables), d.oneIn(2)
	return true
}

func (f *logFiles) audit() logaudit.Verdict { return logaudit.Check(f.evidence) }
