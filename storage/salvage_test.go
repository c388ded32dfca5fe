package storage

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/quorate/quorate/internal/bubble"
)

var salvagedKeys = map[string]string{"k": "v"}

// sixWrites returns a disk with the state at entry 2, entries 1 to 3 in a table, and
// 4 to 6 in a write-ahead log, where each ends at the returned offset.
func sixWrites(t *testing.T) (disk *vfs.MemFS, ends map[uint64]int) {
	mem, ends := vfs.NewCrashableMem(), map[uint64]int{}
	s := seated(t, mem)
	check(t, errors.Join(s.Log().Append(hard(1, 7, 2), entries(1, 3, 1, 10)), commit(s.State(), at(2, 1), salvagedKeys), s.Close()))
	s = open(t, mem)
	for i := uint64(4); i <= 6; i++ {
		check(t, s.Log().Append(nil, entries(i, i, 1, 10)))
		ends[i] = len(content(t, mem, newest(t, mem, "*.log")))
	}
	check(t, s.Close())
	return settled(t, mem), ends
}

func salvage(t *testing.T, disk vfs.FS) (Salvaged, error) {
	return Salvage(t.Context(), testDir, Options{FS: disk, Memory: MinMemory}, func(id Identity) Identity { id.Epoch++; return id })
}

func expectSalvaged(t *testing.T, s *Store, last uint64) {
	t.Helper()
	expectContents(t, s.State(), salvagedKeys)
	end, _ := s.Log().LastIndex()
	got, err := s.Log().Entries(3, end+1, math.MaxUint64)
	if id := s.Identity(); err != nil || !sameEntries(got, entries(3, last, 1, 10)) || !id.EpochPending || id.Epoch != 1 || len(s.Asides()) == 0 {
		t.Fatalf("the log ends at %d (%v), want %d; %+v; set aside: %v", end, err, last, id, s.Asides())
	}
}

func TestSalvageKeepsWhatPrecedesTheDamage(t *testing.T) {
	disk, ends := sixWrites(t)
	wal, table, manifest := newest(t, disk, "*.log"), newest(t, disk, "*.sst"), newest(t, disk, "MANIFEST-*")
	for name, c := range map[string]struct {
		file string
		data []byte
		last uint64
	}{
		"last write altered":   {wal, flipped(content(t, disk, wal), ends[6]-1), 5},
		"middle write altered": {wal, flipped(content(t, disk, wal), ends[5]-1), 4},
		"cut between writes":   {wal, content(t, disk, wal)[:ends[4]], 4},
		"file missing":         {wal, nil, 3},
		"table altered":        {table, flipped(content(t, disk, table), 10), 2},
		"table missing":        {table, nil, 2},
		"manifest emptied":     {manifest, []byte{}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			disk := withFile(t, disk, c.file, c.data)
			expectRefusal(t, testDir, Options{FS: disk}, ErrDamaged, "recover --salvage")
			before := dataFiles(t, disk, testLogDir)
			got, err := salvage(t, disk)
			if err != nil || got.LastIndex != c.last || got.SyncedIndex != 6 {
				t.Fatalf("got %+v, %v; want entries up to %d of 6", got, err, c.last)
			}
			kept := dataFiles(t, disk, got.Aside)
			for file, about := range before {
				if kept[path.Join(got.Aside, logName, path.Base(file))] != about {
					t.Errorf("%s was not kept in %s", file, got.Aside)
				}
			}
			expectSalvaged(t, open(t, disk.CrashClone(vfs.CrashCloneCfg{})), c.last)
		})
	}
}

// The error for a missing log recommends a salvage, so that must work.
func TestSalvageOfAMissingLogKeepsTheState(t *testing.T) {
	disk, _ := sixWrites(t)
	check(t, disk.RemoveAll(testLogDir))
	expectRefusal(t, testDir, Options{FS: disk}, ErrDamaged, "recover --salvage")
	check(t, second(salvage(t, disk)))
	expectSalvaged(t, open(t, disk), 2)
}

func TestSalvageRefusesADamagedState(t *testing.T) {
	disk, _ := sixWrites(t)
	for file := range dataFiles(t, disk, testDir+"/current/state") {
		if path.Ext(file) == ".sst" {
			disk = withFile(t, disk, file, flipped(content(t, disk, file), 10))
		}
	}
	before := dataFiles(t, disk, testDir)
	if _, err := salvage(t, disk); !errors.Is(err, ErrDamaged) || strings.Contains(err.Error(), "--salvage") {
		t.Errorf("got %v, want damage that only a backup mends", err)
	}
	if after := dataFiles(t, disk, testDir); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Errorf("the files changed from\n%q to\n%q", before, after)
	}
}

func TestCrashDuringSalvageLeavesTheDamagedDataOrTheSalvaged(t *testing.T) {
	t.Parallel()
	sound, ends := sixWrites(t)
	wal := newest(t, sound, "*.log")
	for _, percent := range []int{50, 0}[:bubble.Size(2, 1)] {
		var (
			mu      sync.Mutex
			crashes []*vfs.MemFS
			mem     = withFile(t, sound, wal, content(t, sound, wal)[:ends[5]])
			cfg     = vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(1, 1))}
		)
		check(t, second(salvage(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) {
				mu.Lock()
				defer mu.Unlock()
				crashes = append(crashes, mem.CrashClone(cfg))
			}
			return nil
		})))))
		repeated := 0
		for _, disk := range crashes {
			if err := reopen(disk); err != nil {
				expectRefusal(t, testDir, Options{FS: disk}, ErrDamaged, wal)
				check(t, second(salvage(t, disk)))
				repeated++
			}
			s := open(t, disk)
			expectSalvaged(t, s, 5)
			check(t, s.Close())
		}
		if repeated == 0 || repeated == len(crashes) {
			t.Errorf("%d of %d crashes left the damaged data", repeated, len(crashes))
		}
	}
}

func TestExamineRefusesTheDataOfAnotherDisk(t *testing.T) {
	disk, _ := sixWrites(t)
	check(t, writeIdentity(disk, testDir+"/current", Identity{}))
	if err := Examine(testDir, Options{FS: disk}, func(*Stopped) error { return nil }); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
