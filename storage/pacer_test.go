package storage

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestCompactionsRestLessTheFurtherTheyFallBehind(t *testing.T) {
	last := compactionStint(stateL0Threshold / 2) // Where pebble starts one.
	if last != easyCompaction {
		t.Errorf("a compaction that is not behind works for %v at a time", last)
	}
	for depth := stateL0Threshold / 2; depth <= 30; depth++ {
		stint := compactionStint(depth)
		if stint < last {
			t.Errorf("at a depth of %d the stint falls from %v to %v", depth, last, stint)
		}
		last = stint
	}
	if last != endlessStint {
		t.Errorf("a compaction that is far behind still rests every %v", last)
	}
}

func TestOnlyBackgroundWorkThatNobodyAwaitsRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacer(1 << 20)
		fs := pacedFS{newLatchFS(vfs.NewMem(), newLatch("")), p}
		want := func(what string, rested time.Duration, use func([]byte) (int, error)) {
			t.Helper()
			time.Sleep(easyFlush + 1)
			began := time.Now()
			if _, err := use([]byte{0}); err != nil || time.Since(began) != rested {
				t.Errorf("%s rested for %v, want %v: %v", what, time.Since(began), rested, err)
			}
		}
		reader := func(options ...vfs.OpenOption) func([]byte) (int, error) {
			f, err := fs.Open("1.sst", options...)
			if err != nil {
				t.Fatal(err)
			}
			return func(b []byte) (int, error) { return f.ReadAt(b, 0) }
		}
		table, err := fs.Create("1.sst", flushCategory)
		if err != nil {
			t.Fatal(err)
		}

		want("a flush", rest, table.Write)
		want("a compaction's read", rest, reader(vfs.SequentialReadsOption))
		want("a caller's read", 0, reader(vfs.RandomReadsOption))
		defer p.hurry()()
		want("an awaited flush", 0, table.Write)
	})
}
