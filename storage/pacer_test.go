package storage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
)

func TestCompactionsPauseLessTheFurtherTheyFallBehind(t *testing.T) {
	last := compactionWorkPeriod(1) // Where pebble starts one.
	if last != baseCompactionPeriod {
		t.Errorf("a compaction that is not behind works for %v at a time", last)
	}
	for fill := 1.0; fill <= 5; fill += 0.25 {
		workPeriod := compactionWorkPeriod(fill)
		if workPeriod < last {
			t.Errorf("at a fill of %v the work period falls from %v to %v", fill, last, workPeriod)
		}
		last = workPeriod
	}
	if last != noPauses {
		t.Errorf("a compaction that is far behind still pauses every %v", last)
	}
}

func TestOnlyBackgroundWorkThatNobodyAwaitsPauses(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		p := newPacer(newBudget(MinMemory))
		fs := pacedFS{newFailStopFS(vfs.NewMem(), newStickyError("")), p, &p.flush, &p.compaction}
		want := func(what string, paused time.Duration, use func([]byte) (int, error)) {
			t.Helper()
			time.Sleep(baseFlushPeriod + 1)
			began := time.Now()
			if _, err := use([]byte{0}); err != nil || time.Since(began) != paused {
				t.Errorf("%s paused for %v, want %v: %v", what, time.Since(began), paused, err)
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

		want("a flush", pause, table.Write)
		check(t, table.Sync())
		want("a compaction's read", pause, reader(vfs.SequentialReadsOption))
		want("a caller's read", 0, reader(vfs.RandomReadsOption))
		defer p.suspend()()
		want("an awaited flush", 0, table.Write)
	})
}

func TestLogFlushPausesUntilTheNextMemtableIsHalfFull(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		p := newPacer(newBudget(MinMemory))
		fs := pacedFS{newFailStopFS(vfs.NewMem(), newStickyError("")), p, &p.logFlush, nil}
		want := func(what string, category vfs.DiskWriteCategory, paused time.Duration) {
			t.Helper()
			f, err := fs.Create("file", category)
			check(t, err)
			time.Sleep(baseFlushPeriod + 1)
			began := time.Now()
			if _, err := f.Write([]byte{0}); err != nil || time.Since(began) != paused {
				t.Errorf("%s paused for %v, want %v: %v", what, time.Since(began), paused, err)
			}
		}
		for range 2 {
			p.beginLogFlush(pebble.FlushInfo{})
			want("an append", "pebble-wal", 0)
			p.appended(int(p.budget.logMemtable / 2))
			want("a flush", flushCategory, pause)
			p.appended(1)
			want("a flush that is behind", flushCategory, 0)
		}
	})
}

func TestAHurriedCompactionPausesLessForAWhile(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		p := newPacer(newBudget(MinMemory))
		pauses := func(work time.Duration) bool {
			time.Sleep(work)
			began := time.Now()
			check(t, p.step(&p.compaction))
			return time.Since(began) > 0
		}
		if p.hurry(); pauses(hurriedPeriod/2) || !pauses(hurriedPeriod) {
			t.Error("a hurried compaction does not work for the hurried period")
		}
		if !pauses(hurryFor) || !pauses(hurriedPeriod/2) {
			t.Error("the compaction is still hurried")
		}
	})
}

func TestStalledAppendSuspendsPacing(t *testing.T) {
	held, release := context.WithCancel(t.Context())
	s, err := Open(t.TempDir(), Options{Memory: MinMemory, FS: heldTables{OSFS(), true, func() { <-held.Done() }}})
	check(t, err)
	defer func() { check(t, s.Close()) }()
	defer release()

	var appends errgroup.Group
	appends.Go(func() (err error) {
		for i := uint64(1); i <= logMemtables+1 && err == nil; i++ {
			err = s.Log().Append(hard(1, 1, 0), entries(i, i, 1, int(s.budget.logMemtable)))
		}
		return err
	})
	p := s.State().pacer
	for p.waiters.Load() == 0 { // This hangs unless the stall suspends pacing.
		runtime.Gosched()
	}
	release()
	if err := appends.Wait(); err != nil || p.waiters.Load() != 0 {
		t.Errorf("the appends gave %v, and left %d waiters", err, p.waiters.Load())
	}
}

// A node that is stopping, or beginning an epoch, must not wait for a paced flush.
func TestTruncationGivesUpOnASlowFlushAndAResetSuspendsPacing(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		resume := make(chan struct{})
		defer close(resume)
		s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, stateName) && strings.HasSuffix(op.Path, ".sst") {
				<-resume
			}
			return nil
		})))
		check(t, s.Log().Append(hard(1, 1, 2), entries(1, 2, 1, 10)))
		check(t, commit(s.State(), at(2, 1), map[string]string{"k": "v"}))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := s.Truncate(ctx, 2)
		if first, _ := s.Log().FirstIndex(); !errors.Is(err, context.DeadlineExceeded) || first != 1 || s.Err() != nil {
			t.Errorf("the truncation gave %v; the log starts at %d, and the store has %v", err, first, s.Err())
		}

		go func() { _ = s.Log().Reset(2, 1, nil) }()
		if synctest.Wait(); s.State().pacer.waiters.Load() == 0 {
			t.Error("the flush that a reset waits for is still paced")
		}
	})
}

// heldTables is a disk on which each flush, or else each compaction, calls hold
// before it creates a table.
type heldTables struct {
	vfs.FS
	flushes bool
	hold    func()
}

func heldCompactions(disk vfs.FS, hold func()) vfs.FS { return heldTables{disk, false, hold} }

func (fs heldTables) Unwrap() vfs.FS { return fs.FS }

func (fs heldTables) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasSuffix(name, ".sst") && (category == flushCategory) == fs.flushes {
		fs.hold()
	}
	return fs.FS.Create(name, category)
}

// untilCancelled blocks until p cancels compactions.
func untilCancelled(t *testing.T, p *pacer) {
	for !p.cancelCompactions.Load() && t.Context().Err() == nil {
		runtime.Gosched()
	}
}

// midCompaction returns a store whose first compaction is blocked until it is cancelled, and
// the contents of its state. Each of its tables has a key that no other has.
func midCompaction(t *testing.T, dir string) (*Store, map[string]string) {
	t.Helper()
	var pacing atomic.Pointer[pacer]
	begun := make(chan struct{}, 1)
	s, err := Open(dir, Options{FS: heldCompactions(OSFS(), func() {
		rsm.Poke(begun)
		untilCancelled(t, pacing.Load())
	})})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	pacing.Store(s.State().pacer)
	held := map[string]string{}
	for round := uint64(1); round <= stateL0Threshold; round++ {
		values := map[string]string{fmt.Sprint("round", round): "done"}
		for i := range 2000 {
			values[fmt.Sprint("k", i)] = fmt.Sprint(round)
		}
		check(t, commit(s.State(), at(round, 1), values))
		check(t, s.State().Flush())
		maps.Copy(held, values)
	}
	<-begun
	return s, held
}

func TestCloseCancelsACompactionAndLosesNothing(t *testing.T) {
	dir := t.TempDir()
	s, want := midCompaction(t, dir)
	tables := func() []string {
		names, err := filepath.Glob(filepath.Join(dir, currentName, stateName, "*.sst"))
		check(t, err)
		return names
	}
	before := tables()
	check(t, s.Close())
	if after := tables(); !slices.Equal(after, before) {
		t.Errorf("the tables went from %v to %v", before, after)
	}
	expectContents(t, openAt(t, nil, dir).State(), want)
}

// No compaction can finish here before Open has returned, so an Open that waited for one would
// hang.
func TestOpenPostponesACompactionAndLosesNothing(t *testing.T) {
	dir := t.TempDir()
	s, want := midCompaction(t, dir)
	check(t, s.Close())

	held, release := context.WithCancel(t.Context())
	defer release()
	s = openAt(t, heldCompactions(OSFS(), func() { <-held.Done() }), dir)
	due := func() bool { return s.State().db.Metrics().Levels[0].Sublevels >= stateL0Threshold/2 }
	if !due() {
		t.Fatal("no compaction is due")
	}
	expectContents(t, s.State(), want)

	// Nothing is written from here on, so the compaction must come back by itself.
	for release(); due(); runtime.Gosched() {
		check(t, s.Err())
		if s.State().pacer.cancelCompactions.Load() {
			t.Fatal("compactions are still cancelled")
		}
	}
	expectContents(t, s.State(), want)
	check(t, s.Close())
	expectContents(t, openAt(t, nil, dir).State(), want)
}

// The log fails only once the state is open and compacting.
func TestFailedOpenCancelsACompaction(t *testing.T) {
	dir := t.TempDir()
	s, want := midCompaction(t, dir)
	check(t, s.Close())

	p, begun := newPacer(s.budget), make(chan struct{}, 1)
	disk := errorfs.Wrap(OSFS(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpLock && strings.HasSuffix(op.Path, filepath.Join(logName, lockName)) {
			<-begun
			return syscall.EAGAIN
		}
		return nil
	}))
	s, err := newStore(dir, Options{FS: heldCompactions(disk, func() {
		rsm.Poke(begun)
		untilCancelled(t, p)
	})})
	check(t, err)
	s.dir = dir
	if _, err := s.openDatabases(p, nil); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v, want %v", err, ErrInUse)
	}
	expectContents(t, openAt(t, nil, dir).State(), want)
}
