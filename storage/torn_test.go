package storage

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A disk may keep any of the pages of a write that was never synced, such as the
// end of a large entry without its start.
func TestPowerCutDuringALargeAppendIsNotTakenForDamage(t *testing.T) {
	var (
		memory = vfs.NewCrashableMem()
		wal    string
		// The disk as the last sync began, with none of that write and with all of it.
		without, with *vfs.MemFS
	)
	disk := errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if isWAL(op.Path) && isSync(op) {
			wal, without = op.Path, memory.CrashClone(vfs.CrashCloneCfg{})
			with = memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
		}
		return nil
	}))
	s, err := Open(testDir, Options{FS: disk, Memory: 16 << 20})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	check(t, seat(s, 7))
	check(t, s.Log().Append(hard(1, 7, 0), entries(1, 3, 1, 100)))
	check(t, s.Log().Append(hard(1, 7, 3), entries(4, 4, 1, 100_000)))

	const page = 4096
	synced, err := without.Stat(wal)
	check(t, err)
	f, err := with.OpenReadWrite(wal, vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = f.WriteAt(make([]byte, page-synced.Size()), synced.Size())
	check(t, errors.Join(err, f.Close()))
	if last, err := open(t, with).Log().LastIndex(); last != 3 || err != nil {
		t.Errorf("the log ends at %d (%v), want 3", last, err)
	}
}

// heldFlushes is a disk on which no table is written until release is closed.
type heldFlushes struct {
	vfs.FS
	release <-chan struct{}
}

func (fs heldFlushes) Unwrap() vfs.FS { return fs.FS }

func (fs heldFlushes) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == flushCategory {
		<-fs.release
	}
	return fs.FS.Create(name, category)
}

// Pebble accepts an unclean end only in the newest WAL. The preallocated zeros at the end of
// an older one must not be reported as damage.
func TestEarlierLogOfAKilledProcessEndsBeforeItsZeros(t *testing.T) {
	dir, killed, release := t.TempDir(), t.TempDir(), make(chan struct{})
	s, want := openAt(t, heldFlushes{OSFS(), release}, dir), entries(1, 6, 1, 100)
	defer close(release)
	check(t, seat(s, 7))
	for i := range want {
		if i == len(want)/2 {
			check(t, second(s.Log().db.AsyncFlush())) // This starts the next file.
		}
		check(t, s.Log().Append(hard(1, 7, 0), want[i:i+1]))
	}
	check(t, os.CopyFS(killed, os.DirFS(dir)))

	got, err := openAt(t, nil, killed).Log().Entries(1, 7, math.MaxUint64)
	if err != nil || !sameEntries(got, want) {
		t.Errorf("%d of %d entries were read back: %v", len(got), len(want), err)
	}
}

// A write-ahead log is made longer than its records, so one that was never closed
// ends in zeros.
func TestLogOfAKilledProcessIsReadUpToItsZeros(t *testing.T) {
	dir, killed := t.TempDir(), t.TempDir()
	s, want := openAt(t, nil, dir), entries(1, 20, 1, 100)
	check(t, seat(s, 7))
	for one := range slices.Chunk(want, 1) {
		check(t, s.Log().Append(hard(1, 7, 0), one))
	}
	check(t, os.CopyFS(killed, os.DirFS(dir)))

	got, err := openAt(t, nil, killed).Log().Entries(1, 21, math.MaxUint64)
	if err != nil || !sameEntries(got, want) {
		t.Errorf("%d of %d entries were read back: %v", len(got), len(want), err)
	}
}

// After a large batch, pebble closes the WAL without waiting for the batch's sync. If
// the trailer reached the disk before the batch, it would look like proof of that sync.
func TestPowerCutWhileALargeAppendClosesItsWALIsNotTakenForDamage(t *testing.T) {
	t.Parallel()
	type crash struct {
		wal  string
		disk *vfs.MemFS
	}
	var (
		mem     = vfs.NewCrashableMem()
		armed   atomic.Bool
		crashes []crash
	)
	s := seated(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if isWAL(op.Path) && isSync(op) && armed.Swap(false) {
			crashes = append(crashes, crash{op.Path, killed(mem)})
		}
		return nil
	})))
	// Whether the batch and the trailer share a sync is up to the scheduler, so try several.
	for i := uint64(1); i <= 10; i++ {
		armed.Store(true)
		check(t, s.Log().Append(hard(1, 7, 0), entries(i, i, 1, int(s.budget.logMemtable))))
		check(t, s.Log().db.Flush())
	}
	for i, c := range crashes {
		data := content(t, c.disk, c.wal)
		clear(data[:4096])
		if last, err := open(t, withFile(t, c.disk, c.wal, data)).Log().LastIndex(); last != uint64(i) || err != nil {
			t.Errorf("the log ends at %d (%v), want %d", last, err, i)
		}
	}
}
