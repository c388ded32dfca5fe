package storage

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/logmeta"
)

const (
	testLogDir = testDir + "/current/log"
	testSynced = testDir + "/current/SYNCED"
)

// killed returns the disk as the death of the process would leave it.
func killed(disk *vfs.MemFS) *vfs.MemFS {
	return disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
}

// settled is like killed, but first syncs the directories. Otherwise the clone would bring
// back removed files, since it keeps every name that was ever synced.
func settled(t *testing.T, disk *vfs.MemFS) *vfs.MemFS {
	for _, dir := range []string{testLogDir, testDir + "/current/state", testDir + "/current"} {
		check(t, syncDir(disk, dir))
	}
	return killed(disk)
}

func content(t *testing.T, disk vfs.FS, file string) []byte {
	t.Helper()
	data, err := readFile(disk, file, math.MaxInt64)
	check(t, err)
	return data
}

// withFile returns a copy of disk in which file holds data, or is missing if that is nil.
func withFile(t *testing.T, disk *vfs.MemFS, file string, data []byte) *vfs.MemFS {
	t.Helper()
	disk = killed(disk)
	if data == nil {
		check(t, errors.Join(disk.Remove(file), syncDir(disk, path.Dir(file))))
	} else {
		check(t, replaceFile(disk, file, string(data)))
	}
	return disk
}

func flipped(data []byte, i int) []byte {
	data = slices.Clone(data)
	data[i] ^= 1 << (i % 8)
	return data
}

// logFiles returns the files of the log that match pattern, oldest first.
func logFiles(t *testing.T, disk vfs.FS, pattern string) (files []string) {
	t.Helper()
	names, err := disk.List(testLogDir)
	check(t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		if ok, _ := path.Match(pattern, name); ok {
			files = append(files, path.Join(testLogDir, name))
		}
	}
	return files
}

func newest(t *testing.T, disk vfs.FS, pattern string) string {
	t.Helper()
	return slices.Max(logFiles(t, disk, pattern))
}

// logContent is what a log holds, as far as Raft relies on it.
type logContent struct {
	hard    logmeta.HardState
	entries []*raftpb.Entry
}

func (want logContent) check(s *Store) error {
	first, _ := s.Log().FirstIndex()
	last, _ := s.Log().LastIndex()
	got, err := s.Log().Entries(first, last+1, math.MaxUint64)
	if h := logmeta.FromProto(s.Log().HardState()); err != nil || h != want.hard || !sameEntries(got, want.entries) {
		return errors.Join(err, fmt.Errorf("the log has entries %d to %d and %+v, want %d entries and %+v", first, last, h, len(want.entries), want.hard))
	}
	return nil
}

// smallLog makes four synced writes, of which the last is only a vote.
func smallLog(t *testing.T, write func(*raftpb.HardState, []*raftpb.Entry) error) logContent {
	t.Helper()
	check(t, write(hard(1, 7, 0), entries(1, 2, 1, 4)))
	check(t, write(hard(1, 7, 1), entries(3, 3, 1, 4)))
	check(t, write(hard(2, 0, 2), entries(3, 3, 2, 4)))
	check(t, write(hard(3, 5, 2), nil))
	return logContent{logmeta.HardState{Term: 3, Vote: 5, Commit: 2}, append(entries(1, 2, 1, 4), entries(3, 3, 2, 4)...)}
}

func seated(t *testing.T, disk vfs.FS) *Store {
	t.Helper()
	s := open(t, disk)
	check(t, seat(s, 7))
	return s
}

// refusedOrWhole reports whether Open refuses the directory. If so, Open and Examine must both
// name file and change nothing. Otherwise the log must hold want.
func refusedOrWhole(t *testing.T, disk *vfs.MemFS, what, file string, want logContent) bool {
	t.Helper()
	before, o := dataFiles(t, disk, testDir), Options{FS: disk, Memory: MinMemory}
	s, err := Open(testDir, o)
	if err == nil {
		if err := errors.Join(want.check(s), s.Close()); err != nil {
			t.Fatalf("%s: it opened, and %v", what, err)
		}
		return false
	}
	if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), file) {
		t.Fatalf("%s: got %v, want damage in %q", what, err, file)
	}
	if again := Examine(testDir, o, func(*Stopped) error { return nil }); !errors.Is(again, ErrDamaged) || !strings.Contains(again.Error(), file) {
		t.Fatalf("%s: Open gave %v, and then Examine %v", what, err, again)
	}
	if after := dataFiles(t, disk, testDir); !maps.Equal(before, after) {
		t.Fatalf("%s: the files changed from\n%q to\n%q", what, before, after)
	}
	return true
}

func expectDamage(t *testing.T, disk *vfs.MemFS, what, file string, want logContent) {
	t.Helper()
	if !refusedOrWhole(t, disk, what, file, want) {
		t.Fatalf("%s: the damage was not found", what)
	}
}

// corruptEveryByte flips a bit in each byte of file, and cuts the file at each length. Open
// must refuse a change to any of the first needed bytes. For a later byte it must refuse, or
// find all of want.
func corruptEveryByte(t *testing.T, disk *vfs.MemFS, file string, needed int, want logContent) {
	t.Helper()
	data := content(t, disk, file)
	for i := 0; i < len(data); i += bubble.Size(1, 7) {
		for what, corrupted := range map[string][]byte{"flip": flipped(data, i), "cut": data[:i]} {
			what = fmt.Sprintf("%s at byte %d of %d", what, i, len(data))
			if !refusedOrWhole(t, withFile(t, disk, file, corrupted), what, file, want) && i < needed {
				t.Fatalf("%s: the damage was not found", what)
			}
		}
	}
}

func TestDamageToAnyByteOfTheSyncedLogIsFound(t *testing.T) {
	t.Parallel()
	mem := vfs.NewCrashableMem()
	s := seated(t, mem)
	want := smallLog(t, s.Log().Append)
	dead, wal := settled(t, mem), newest(t, mem, "*.log")
	check(t, s.Close())
	for name, disk := range map[string]*vfs.MemFS{"killed": dead, "closed": settled(t, mem)} {
		t.Run(name, func(t *testing.T) {
			corruptEveryByte(t, disk, wal, len(content(t, dead, wal)), want)
			expectDamage(t, withFile(t, disk, wal, nil), "removed", testLogDir, want)
		})
	}
}

// severalFiles writes smallLog with each write in a write-ahead log of its own,
// and returns the disk before any is flushed.
func severalFiles(t *testing.T) (*vfs.MemFS, []string, logContent) {
	mem, release := vfs.NewCrashableMem(), make(chan struct{})
	s, files := seated(t, heldFlushes{mem, release}), []string{}
	defer close(release)
	want := smallLog(t, func(hs *raftpb.HardState, es []*raftpb.Entry) error {
		if len(files)%2 == 0 && len(files) > 0 || len(files) == 1 {
			check(t, second(s.Log().db.AsyncFlush()))
		}
		files = append(files, newest(t, mem, "*.log"))
		return s.Log().Append(hs, es)
	})
	return settled(t, mem), slices.Compact(files), want
}

func TestDamageToAnyOfSeveralLogFilesIsFound(t *testing.T) {
	t.Parallel()
	disk, files, want := severalFiles(t)
	if len(files) != 3 || refusedOrWhole(t, killed(disk), "undamaged", "", want) {
		t.Fatalf("the log is in %q, or was refused", files)
	}
	for _, file := range files {
		expectDamage(t, withFile(t, disk, file, nil), "removed", file, want)
	}
	const trailer = 11
	corruptEveryByte(t, disk, files[1], len(content(t, disk, files[1]))-trailer, want)
}

func TestDamageToTheLogsManifestOrTableLosesNothingSilently(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*testing.T, *vfs.MemFS) logContent{
		"written by this build": func(t *testing.T, mem *vfs.MemFS) logContent {
			s := seated(t, mem)
			defer s.Close()
			return smallLog(t, s.Log().Append)
		},
		"written by the first release": func(t *testing.T, mem *vfs.MemFS) logContent {
			check(t, seated(t, mem).Close())
			old := openAsFirstRelease(t, mem)
			defer old.close()
			return smallLog(t, old.append)
		},
	} {
		t.Run(name, func(t *testing.T) {
			mem := vfs.NewCrashableMem()
			want := write(t, mem)
			check(t, reopen(mem)) // This moves the log into a table.
			disk := settled(t, mem)
			corruptEveryByte(t, disk, newest(t, disk, "MANIFEST-*"), 1, want)
			table := logFiles(t, disk, "*.sst")[0]
			data := content(t, disk, table)
			for i := 0; i < len(data); i += bubble.Size(11, 61) {
				refusedOrWhole(t, withFile(t, disk, table, flipped(data, i)), fmt.Sprint("flip at ", i), table, want)
			}
			expectDamage(t, withFile(t, disk, table, data[:len(data)-1]), "cut", table, want)
			expectDamage(t, withFile(t, disk, table, nil), "removed", strings.TrimSuffix(path.Base(table), ".sst"), want)
		})
	}
}

func TestPowerLossLeavesOnlyAShortWindow(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var syncs atomic.Int32
		mem := vfs.NewCrashableMem()
		s := seated(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) {
				syncs.Add(1)
			}
			return nil
		})))
		synctest.Wait()
		syncs.Store(0)
		want, wal := smallLog(t, s.Log().Append), newest(t, mem, "*.log")
		if synctest.Wait(); syncs.Load() != 4 {
			t.Errorf("4 appends took %d syncs", syncs.Load())
		}
		data := content(t, mem, wal)
		// SYNCED is not yet synced, so only the intact records after the damage reveal it.
		expectDamage(t, withFile(t, mem.CrashClone(vfs.CrashCloneCfg{}), wal, flipped(data, 30)), "at once", wal, want)

		time.Sleep(200 * time.Millisecond) // The window that the docs state, on fake time.
		synctest.Wait()
		expectDamage(t, withFile(t, mem.CrashClone(vfs.CrashCloneCfg{}), wal, data[:len(data)-1]), "later", wal, want)
		if time.Sleep(time.Minute); syncs.Load() != 5 {
			t.Errorf("%d syncs by the time that the log is idle, want 5", syncs.Load())
		}
	})
}

func TestDamageToTheCountAloneCostsNothing(t *testing.T) {
	t.Parallel()
	mem := vfs.NewCrashableMem()
	want := smallLog(t, seated(t, mem).Log().Append)
	disk, wal := settled(t, mem), newest(t, mem, "*.log")
	data := content(t, disk, testSynced)
	corrupted := [][]byte{nil, {}, data[:10], make([]byte, 500)}
	for i := range data {
		corrupted = append(corrupted, flipped(data, i))
		// The file has the count twice, so one flipped bit does not hide other damage.
		expectDamage(t, withFile(t, withFile(t, disk, testSynced, flipped(data, i)), wal, []byte{}), "both", wal, want)
	}
	for i, data := range corrupted[:len(corrupted)/bubble.Size(1, 4)] {
		disk := withFile(t, disk, testSynced, data)
		if refusedOrWhole(t, disk, fmt.Sprint("case ", i), "", want) {
			t.Fatalf("case %d was refused", i)
		}
		// That start has written the count again.
		manifest := newest(t, disk, "MANIFEST-*")
		whole := content(t, disk, manifest)
		expectDamage(t, withFile(t, settled(t, disk), manifest, whole[:len(whole)-1]), "afterwards", manifest, want)
	}
}

// firstRelease writes the log as v0.1.0 does: it numbers no writes, and ignores the keys and
// files that it does not know.
type firstRelease struct {
	t  *testing.T
	db *pebble.DB
}

func openAsFirstRelease(t *testing.T, disk vfs.FS) firstRelease {
	s, err := newStore(testDir, Options{FS: disk, Memory: MinMemory})
	check(t, err)
	wrapped := newFailStopFS(disk, s.fault)
	db, err := openPebble(wrapped, testLogDir, logOptions(wrapped, s.logger, s.budget))
	check(t, err)
	return firstRelease{t, db}
}

func (r firstRelease) append(hs *raftpb.HardState, es []*raftpb.Entry) error {
	b := r.db.NewBatch()
	for _, e := range es {
		check(r.t, second(putEntry(b, e)))
	}
	check(r.t, b.Set([]byte(hardStateKey), appendNumbers(nil, hs.GetTerm(), hs.GetVote(), hs.GetCommit()), nil))
	return errors.Join(b.Commit(pebble.Sync), b.Close())
}

func (r firstRelease) close() { check(r.t, r.db.Close()) }

func TestDamageInTheFirstReleasesLogIsFoundByWhatFollowsIt(t *testing.T) {
	t.Parallel()
	// Past the first block, the sync offsets in pebble's records fall behind.
	for _, padding := range []int{0, 3 * 32 << 10} {
		mem := vfs.NewCrashableMem()
		check(t, errors.Join(seated(t, mem).Close()))
		_ = mem.Remove(testSynced)
		old := openAsFirstRelease(t, mem)
		wal, ends := newest(t, mem, "*.log"), []int{}
		check(t, old.append(hard(1, 0, 0), entries(1, 1, 1, padding)))
		start := len(content(t, mem, wal))
		want := smallLog(t, func(hs *raftpb.HardState, es []*raftpb.Entry) error {
			defer func() { ends = append(ends, len(content(t, mem, wal))) }()
			return old.append(hs, es)
		})
		dead := settled(t, mem)
		old.close()
		// Only a clean close leaves anything after the last record.
		for disk, end := range map[*vfs.MemFS]int{dead: ends[2], settled(t, mem): ends[3]} {
			if refusedOrWhole(t, killed(disk), "undamaged", "", want) {
				t.Fatal("the sound directory was refused")
			}
			data := content(t, disk, wal)
			for i := start; i < end; i += bubble.Size(1, 7) + 4*min(padding, 1) {
				expectDamage(t, withFile(t, disk, wal, flipped(data, i)), fmt.Sprint("flip at ", i), wal, want)
			}
		}
	}
}

func TestRollbackToTheFirstReleaseRaisesNoAlarm(t *testing.T) {
	for _, flush := range []bool{false, true} {
		mem := vfs.NewCrashableMem()
		s := seated(t, mem)
		want := smallLog(t, s.Log().Append)
		for range 2 {
			mem = killed(mem)
			old := openAsFirstRelease(t, mem)
			last := uint64(len(want.entries))
			want = logContent{logmeta.HardState{Term: want.hard.Term + 1, Vote: 1, Commit: 2}, append(want.entries[:last-1], entries(last, last+1, want.hard.Term+1, 9)...)}
			check(t, old.append(want.hard.Proto(), want.entries[last-1:]))
			if flush {
				check(t, old.db.Flush())
			}
			mem = killed(mem)
			old.close()

			s = open(t, mem)
			check(t, want.check(s))
			want.hard.Term++
			check(t, s.Log().Append(want.hard.Proto(), nil))
		}
		expectDamage(t, withFile(t, settled(t, mem), newest(t, mem, "*.log"), []byte{}), "emptied", newest(t, mem, "*.log"), want)
	}
}

// A truncation is not synced, so a power loss may keep the append after it and
// lose the truncation. That intact record after a bad one proves nothing.
func TestTornTruncationBeforeAnIntactAppendIsNoDamage(t *testing.T) {
	t.Parallel()
	const block = 32 << 10
	// These sizes move the truncations across the end of a block.
	for size := block - 420; size < block-150; size += bubble.Size(3, 17) {
		var (
			mem           = vfs.NewCrashableMem()
			armed         atomic.Bool
			without, with *vfs.MemFS
		)
		s, err := Open(testDir, Options{Memory: 16 << 20, FS: errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isWAL(op.Path) && isSync(op) && armed.Swap(false) {
				without, with = mem.CrashClone(vfs.CrashCloneCfg{}), killed(mem)
			}
			return nil
		}))})
		check(t, err)
		want := logContent{logmeta.HardState{Term: 1, Vote: 7, Commit: 3}, append(entries(1, 2, 1, 4), entries(3, 3, 1, size)...)}
		check(t, errors.Join(seat(s, 7), s.Log().Append(want.hard.Proto(), want.entries), commit(s.State(), at(3, 1), nil)))
		check(t, errors.Join(s.Truncate(t.Context(), 1), s.Truncate(t.Context(), 2)))
		armed.Store(true)
		check(t, errors.Join(s.Log().Append(nil, entries(4, 4, 1, 4)), s.Close()))

		wal := newest(t, with, "*.log")
		data, synced := content(t, with, wal), len(content(t, without, wal))
		clear(data[synced : synced+30])
		if refusedOrWhole(t, withFile(t, with, wal, data), fmt.Sprint("size ", size), "", want) {
			t.Fatalf("with an entry of %d bytes, the torn write was taken for damage", size)
		}
	}
}

// Open does not read all of the state, so this damage is found by a running node.
func TestDamageFoundWhileRunningIsFoundByEveryLaterOpen(t *testing.T) {
	mem := vfs.NewCrashableMem()
	s, keys := seated(t, mem), map[string]string{}
	for i := range 20 {
		keys[fmt.Sprint("key", i)] = string(noise(3000 + i))
	}
	check(t, errors.Join(s.Log().Append(hard(1, 7, 1), entries(1, 1, 1, 4)), commit(s.State(), at(1, 1), keys), s.Close()))
	names, err := mem.List(testDir + "/current/state")
	check(t, err)
	table := testDir + "/current/state/" + names[slices.IndexFunc(names, func(name string) bool { return path.Ext(name) == ".sst" })]
	data := content(t, mem, table)
	mem = withFile(t, settled(t, mem), table, flipped(data, len(data)/2))

	if err := Examine(testDir, Options{FS: mem}, func(*Stopped) error { return nil }); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), table) {
		t.Errorf("Examine gave %v", err)
	}
	s = open(t, mem)
	if _, err := contents(s.State()); !errors.Is(err, ErrDamaged) {
		t.Fatalf("reading the state gave %v", err)
	}
	check(t, s.Close())
	for range 2 {
		expectDamage(t, mem, "after the node has stopped", table, logContent{logmeta.HardState{Term: 1, Vote: 7, Commit: 1}, entries(1, 1, 1, 4)})
	}
	expectContents(t, open(t, withFile(t, mem, table, data)).State(), keys)
}
