package logaudit

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

const (
	manifest = "log/MANIFEST-000001"
	older    = "log/000005.log"
	newer    = "log/000006.log"
)

// soundLog has writes 1 and 2 in tables, 3 and 4 in the older WAL, and 5 and 6 in the
// newer. Each record has 100 bytes.
func soundLog() Evidence {
	return Evidence{
		Synced:   Synced{Write: 6, WAL: 6, InTables: 2},
		Manifest: Manifest{Path: manifest, End: 80},
		InTables: 2,
		WALs: []WAL{
			{Number: 5, End: 200, Batches: []Batch{
				{Offset: 0, Write: 3, Seq: 10, Count: 2},
				{Offset: 100, Write: 4, PreviousWAL: 5, Seq: 12, Count: 2},
			}},
			{Number: 6, End: 200, Batches: []Batch{
				{Offset: 0, Write: 5, PreviousWAL: 5, Seq: 14, Count: 2},
				{Offset: 100, Write: 6, PreviousWAL: 6, Seq: 16, Count: 2},
			}},
		},
	}
}

type change func(*Evidence)

// cut leaves only the first n batches of the WAL at index i.
func cut(i, n int, ending Ending, remnants ...Remnant) change {
	return func(e *Evidence) {
		w := &e.WALs[i]
		w.Batches, w.End, w.Ending, w.Remnants = w.Batches[:n], int64(100*n), ending, remnants
	}
}

func remove(i int) change { return func(e *Evidence) { e.WALs = slices.Delete(e.WALs, i, i+1) } }

func syncedUpTo(write, wal uint64) change {
	return func(e *Evidence) { e.Synced.Write, e.Synced.WAL = write, wal }
}

func noSyncedFile(e *Evidence) { e.Synced = Synced{} }

// firstRelease makes the log one that v0.1.0 wrote.
func firstRelease(e *Evidence) {
	e.Synced, e.InTables = Synced{}, 0
	for _, w := range e.WALs {
		for i := range w.Batches {
			w.Batches[i].Write, w.Batches[i].PreviousWAL = 0, 0
		}
	}
}

func TestCheck(t *testing.T) {
	type intact = map[string]int64
	whole, lastLost := intact{older: 200, newer: 200}, intact{older: 200, newer: 100}
	for name, c := range map[string]struct {
		changes []change
		// The verdict's Reason must contain want.Reason.
		want Verdict
	}{
		"unchanged":         {nil, Verdict{Writes: 6, Intact: whole}},
		"SYNCED is behind":  {[]change{syncedUpTo(3, 5)}, Verdict{Writes: 6, Intact: whole}},
		"SYNCED is lost":    {[]change{noSyncedFile}, Verdict{Writes: 6, Intact: whole}},
		"written by v0.1.0": {[]change{firstRelease}, Verdict{Unnumbered: true, Intact: whole}},
		"a partly flushed WAL repeats writes": {
			[]change{func(e *Evidence) { e.InTables = 4 }},
			Verdict{Writes: 6, Intact: whole},
		},
		"a flushed WAL is ignored": {
			[]change{cut(0, 0, Corrupt), func(e *Evidence) { e.InTables, e.WALs[0].Flushed = 4, true }},
			Verdict{Writes: 6, Intact: intact{newer: 200}},
		},

		"an unsynced write is torn": {
			[]change{syncedUpTo(5, 6), cut(1, 1, Partial)},
			Verdict{Outcome: TornTail, File: newer, Writes: 5, Intact: lastLost},
		},
		"a later part of the torn write is intact": {
			[]change{syncedUpTo(5, 6), cut(1, 1, Partial, Remnant{SyncedOffset: 100})},
			Verdict{Outcome: TornTail, File: newer, Writes: 5, Intact: lastLost},
		},

		"the last synced write is torn": {
			[]change{cut(1, 1, Partial)},
			Verdict{Outcome: Damaged, File: newer, Reason: "lost 1 of", Writes: 5, Intact: lastLost},
		},
		"the newest WAL is cut between records": {
			[]change{cut(1, 0, Clean)},
			Verdict{Outcome: Damaged, File: newer, Reason: "lost 2 of", Writes: 4, Intact: intact{older: 200, newer: 0}},
		},
		"a record follows the unreadable write": {
			[]change{noSyncedFile, cut(1, 1, Partial, Remnant{}, Remnant{AfterWrite: true})},
			Verdict{Outcome: Damaged, File: newer, Reason: "after byte 100", Writes: 5, Intact: lastLost},
		},
		"a record follows what looks like a clean end": {
			[]change{noSyncedFile, cut(1, 1, Clean, Remnant{AfterWrite: true})},
			Verdict{Outcome: Damaged, File: newer, Reason: "after byte 100", Writes: 5, Intact: lastLost},
		},
		"a remnant says that the unreadable part was synced": {
			[]change{noSyncedFile, cut(1, 1, Partial, Remnant{SyncedOffset: 101})},
			Verdict{Outcome: Damaged, File: newer, Reason: "had been synced", Writes: 5, Intact: lastLost},
		},
		"the last record is corrupt": {
			[]change{noSyncedFile, cut(1, 1, Corrupt)},
			Verdict{Outcome: Damaged, File: newer, Reason: "after byte 100", Writes: 5, Intact: lastLost},
		},
		"an older WAL is torn": {
			[]change{noSyncedFile, cut(0, 2, Partial)},
			Verdict{Outcome: Damaged, File: older, Reason: "after byte 200", Writes: 4, Intact: intact{older: 200}},
		},
		"an older WAL is cut between records": {
			[]change{noSyncedFile, cut(0, 1, Clean)},
			Verdict{Outcome: Damaged, File: older, Reason: "lost 1 of", Writes: 3, Intact: intact{older: 100, newer: 0}},
		},
		"an older WAL of v0.1.0 is cut between records": {
			[]change{firstRelease, cut(0, 1, Clean)},
			Verdict{Outcome: Damaged, File: older, Reason: newer, Unnumbered: true, Intact: intact{older: 100, newer: 0}},
		},
		"an older WAL is missing": {
			[]change{noSyncedFile, remove(0)},
			Verdict{Outcome: Damaged, File: older, Reason: "is missing", Writes: 2, Intact: intact{newer: 0}},
		},
		"the newest WAL is missing": {
			[]change{remove(1)},
			Verdict{Outcome: Damaged, File: newer, Reason: manifest, Writes: 4, Intact: intact{older: 200}},
		},
		"every WAL is missing": {
			[]change{noSyncedFile, remove(0), remove(0)},
			Verdict{Outcome: Damaged, File: "log/", Reason: ".log files", Writes: 2},
		},
		"the manifest has no readable record": {
			[]change{func(e *Evidence) { e.Manifest.End = 0 }},
			Verdict{Outcome: Damaged, File: manifest, Reason: "after byte 0", Writes: 2},
		},
		"a record follows an unreadable one in the manifest": {
			[]change{func(e *Evidence) { e.Manifest.RecordAfterEnd = true }},
			Verdict{Outcome: Damaged, File: manifest, Reason: "after byte 80", Writes: 2},
		},
		"the manifest has lost a table": {
			[]change{func(e *Evidence) { e.InTables = 1 }},
			Verdict{Outcome: Damaged, File: manifest, Reason: "lost 1 of", Writes: 1},
		},
		"the manifest has lost a table, and SYNCED is lost": {
			[]change{noSyncedFile, func(e *Evidence) { e.InTables = 0 }},
			Verdict{Outcome: Damaged, File: manifest, Reason: "lost 2 of", Intact: intact{older: 0}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := soundLog()
			for _, apply := range c.changes {
				apply(&e)
			}
			expect(t, Check(e), c.want)
		})
	}
}

func TestStateMustReachTheStartOfTheLog(t *testing.T) {
	const file = "state/MANIFEST-000001"
	for applied, want := range map[uint64]Verdict{
		4: {Outcome: Damaged, File: file, Reason: "ends at entry 4"},
		5: {},
		6: {},
	} {
		expect(t, CheckState(applied, 5, file), want)
	}
}

func expect(t *testing.T, got, want Verdict) {
	t.Helper()
	if got.Outcome != want.Outcome || got.File != want.File || got.Writes != want.Writes || got.Unnumbered != want.Unnumbered ||
		!maps.Equal(got.Intact, want.Intact) || !strings.Contains(got.Reason, want.Reason) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if damaged := got.Outcome == Damaged; damaged != (got.Reason != "") || damaged && !strings.Contains(got.Reason, got.File) {
		t.Errorf("only damage has a reason, which must name the file; got %+v", got)
	}
}
