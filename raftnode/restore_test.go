package raftnode_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/memnet"
	"github.com/quorate/quorate/raftnode/internal/offline"
	"github.com/quorate/quorate/storage"
)

const (
	loneDir  = "/srv/data"
	loneKeys = 5
)

// startLone starts a cluster of one on a network of its own, and waits until it is ready.
func startLone(t *testing.T, disk vfs.FS, dir string) *raftnode.Node {
	t.Helper()
	ctx, endpoint := within(t, time.Minute), new(memnet.Network).Attach("a", "127.0.0.1")
	node, err := raftnode.Start(ctx, raftnode.Config{Env: &env.Env{FS: disk},
		Name: "a", Dir: dir, Memory: storage.MinMemory, Listener: endpoint.Listen("7400"), Dial: endpoint.Dial,
		ElectionTimeout: 10 * ms, // This is real time, and each new epoch first listens for the old one.
	})
	check(t, err)
	t.Cleanup(func() { _ = node.Close() })
	check(t, node.Ready(ctx))
	return node
}

// furnish gives a node keys and a running operation, and returns a backup of it.
func furnish(t *testing.T, node *raftnode.Node) []byte {
	t.Helper()
	for i := range loneKeys {
		_, err := node.KV().Put(t.Context(), fmt.Sprint("k", i), []byte("value"))
		check(t, err)
	}
	_, err := node.Members().Add(t.Context(), "absent", membership.WithKey("add"))
	check(t, err)
	var backup bytes.Buffer
	_, err = node.Backup(t.Context(), &backup)
	check(t, err)
	return backup.Bytes()
}

// outcome starts a node on a disk, and says what it finds there.
func outcome(t *testing.T, disk vfs.FS) string {
	t.Helper()
	node := startLone(t, disk, loneDir)
	defer node.Close()
	keys, err := node.KV().List(t.Context(), "k")
	check(t, err)
	roster, err := node.Members().List(t.Context())
	check(t, err)
	revision, err := node.KV().Put(t.Context(), "probe", nil)
	check(t, err)
	switch got := fmt.Sprint(node.Status().Epoch > 1, revision > 1e9, len(keys), len(roster.Goal)); got {
	case "false false 0 1":
		return "blank"
	case fmt.Sprint("false false ", loneKeys, " 2"):
		return "old"
	case fmt.Sprint("true true ", loneKeys, " 1"):
		return "new"
	default:
		return "new epoch, revision jumped, keys, goal: " + got
	}
}

// files returns the content of every file under root, and "/" for each directory.
func files(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if found[path] = "/"; err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			found[path] = string(content)
		}
		return err
	}))
	return found
}

func TestRefusedRestoreOrRecoveryNamesTheCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	root, ctx := t.TempDir(), within(t, time.Minute)
	path := func(name string) string { return filepath.Join(root, name) }
	stopped := startLone(t, nil, path("stopped"))
	backup := furnish(t, stopped)
	check(t, stopped.Close())
	runningDir := t.TempDir()
	running := startLone(t, nil, runningDir)
	check(t, errors.Join(os.Mkdir(path("empty"), 0o700), os.Mkdir(path("other"), 0o700), os.WriteFile(path("other/notes"), nil, 0o600)))
	altered := func(at int) []byte {
		copied := bytes.Clone(backup)
		copied[at] ^= 2
		return copied
	}
	before := files(t, root)
	refused := func(err, want error, words string) {
		t.Helper()
		if want != nil {
			wantError(t, err, want)
		}
		if wantWords(t, fmt.Sprint(err), words); !maps.Equal(files(t, root), before) {
			t.Fatalf("%q, and yet the files changed", err)
		}
	}
	restore := func(backup []byte, dir, from string) error {
		_, err := raftnode.Restore(ctx, bytes.NewReader(backup), raftnode.RestoreConfig{Dir: dir, Name: "a", SameCluster: true, From: from})
		return err
	}

	for _, bad := range []struct {
		backup []byte
		want   error
		words  string
	}{
		{nil, raftnode.ErrDamaged, "cut off at byte 0"},
		{backup[:len(backup)/2], raftnode.ErrDamaged, fmt.Sprint("cut off at byte ", len(backup)/2)},
		{backup[:len(backup)-1], raftnode.ErrDamaged, "cut off"},
		{altered(30), raftnode.ErrDamaged, "header has been altered"},
		{altered(len(backup) / 2), raftnode.ErrDamaged, "checksum"},
		{altered(len(backup) - 1), raftnode.ErrDamaged, "checksum"},
		{slices.Concat(backup, backup), raftnode.ErrDamaged, "after its end"},
		{[]byte("SQLite format 3\x00 and so on"), raftnode.ErrDamaged, "not a quorate backup"},
		{altered(len("quorate backup\n") + 3), raftnode.ErrNewerFormat, "use the release that wrote it"},
	} {
		refused(restore(bad.backup, path("empty"), ""), bad.want, bad.words)
		refused(restore(bad.backup, path("missing/data"), ""), bad.want, bad.words)
		_, err := raftnode.InspectBackup(ctx, bytes.NewReader(bad.backup))
		refused(err, bad.want, bad.words)
	}
	refused(restore(backup, path("empty"), "staging"), raftnode.ErrForeignBackup, `of cluster "quorate", not of "staging"`)
	refused(restore(backup, path("stopped"), ""), raftnode.ErrDirNotEmpty, "a node's data")
	refused(restore(backup, path("other"), ""), raftnode.ErrDirNotEmpty, `"notes"`)
	refused(restore(backup, runningDir, ""), raftnode.ErrDirInUse, "stop that node")
	for _, undecided := range []raftnode.RestoreConfig{{}, {SameCluster: true, NewCluster: "drill"}} {
		undecided.Dir, undecided.Name = path("missing"), "a"
		_, err := raftnode.Restore(ctx, bytes.NewReader(backup), undecided)
		refused(err, raftnode.ErrInvalid, "set either")
	}

	for dir, words := range map[string]string{runningDir: "in use", path("missing"): "does not exist", path("empty"): "no node's data"} {
		_, err := raftnode.Recover(ctx, dir)
		refused(err, nil, words)
		_, err = raftnode.Inspect(ctx, dir)
		refused(err, nil, words)
	}
	if found, err := raftnode.Inspect(ctx, path("stopped")); err != nil || found.Keys != loneKeys || !maps.Equal(files(t, root), before) {
		t.Fatalf("an inspection found %+v, %v, or changed the files", found, err)
	}
	if _, err := running.KV().Put(ctx, "still", nil); err != nil || running.Status().Epoch != 1 {
		t.Fatalf("the running node is %+v: %v", running.Status(), err)
	}
}

func TestRecoveryRefusesANodeThatNeverHadTheState(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Start("a")
		c.Stop("a")
		_, err := c.Recover("a")
		wantWords(t, fmt.Sprint(err), "never received a cluster's state")
	})
}

// crashes runs work on a disk. For each of its file operations, it returns the disk that a crash
// just before could leave, given how much of the unsynced data survives. Duplicates are left out.
func crashes(mem *vfs.MemFS, percent int, work func(vfs.FS)) (disks []*vfs.MemFS) {
	var mu sync.Mutex
	seen := map[string]bool{}
	cfg := vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(uint64(percent), 1))}
	work(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		// The other operations do not change what a crash would leave.
		syncs := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		if syncs || percent > 0 && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose {
			mu.Lock()
			defer mu.Unlock()
			disk := mem.CrashClone(cfg)
			if found := fingerprint(disk, "/"); !seen[found] {
				seen[found], disks = true, append(disks, disk)
			}
		}
		return nil
	})))
	var sample []*vfs.MemFS
	for i, disk := range disks {
		if i%bubble.Size(1, 6) == 0 || i == len(disks)-1 {
			sample = append(sample, disk)
		}
	}
	return sample
}

// fingerprint hashes the names and the content of everything under path.
func fingerprint(disk vfs.FS, path string) string {
	sum := sha256.New()
	if names, err := disk.List(path); err == nil {
		slices.Sort(names)
		for _, name := range names {
			fmt.Fprintf(sum, "%q%s", name, fingerprint(disk, disk.PathJoin(path, name)))
		}
	} else if file, err := disk.Open(path); err == nil {
		defer file.Close()
		_, _ = io.Copy(sum, file) // It is in memory.
	}
	return string(sum.Sum(nil))
}

// eachCrash runs test for crashes that keep none of the unsynced data, and half.
func eachCrash(t *testing.T, test func(t *testing.T, percent int)) {
	t.Parallel()
	percents := []int{0, 50}
	if *soak {
		percents = []int{0, 10, 25, 50, 75, 90, 100}
	}
	for _, percent := range percents {
		t.Run(fmt.Sprintf("unsynced=%d%%", percent), func(t *testing.T) { test(t, percent) })
	}
}

func restoreLone(t *testing.T, disk vfs.FS, backup []byte) error {
	_, err := raftnode.Restore(t.Context(), bytes.NewReader(backup), raftnode.RestoreConfig{Dir: loneDir, Name: "a", SameCluster: true, Env: &env.Env{FS: disk}})
	return err
}

func wantOutcome(t *testing.T, when string, disk vfs.FS, allowed ...string) string {
	t.Helper()
	got := outcome(t, disk)
	if !slices.Contains(allowed, got) {
		t.Fatalf("%s, the node is %q; want one of %q", when, got, allowed)
	}
	return got
}

func TestCrashDuringRestoreLeavesNothingOrEverything(t *testing.T) {
	backup := furnish(t, startLone(t, vfs.NewMem(), loneDir))
	eachCrash(t, func(t *testing.T, percent int) {
		mem, seen := vfs.NewCrashableMem(), map[string]int{}
		disks := crashes(mem, percent, func(disk vfs.FS) { check(t, restoreLone(t, disk, backup)) })
		wantOutcome(t, "after a loss of power once the restore was done", mem.CrashClone(vfs.CrashCloneCfg{}), "new")
		for i, disk := range disks {
			when := fmt.Sprintf("after crash %d of %d", i, len(disks))
			// The operator may start the node, or run the restore again.
			if _, err := disk.Stat(loneDir + "/IDENTITY"); err == nil {
				seen[wantOutcome(t, when, disk, "new")]++
			} else if i%2 == 0 {
				seen[wantOutcome(t, when, disk, "blank")]++
			} else {
				check(t, restoreLone(t, disk, backup))
				wantOutcome(t, when+" and another restore", disk, "new")
			}
			if names, err := disk.List(loneDir); err != nil || slices.Contains(names, "quorate-restoring") {
				t.Fatalf("%s, the directory holds %q, %v", when, names, err)
			}
		}
		if seen["blank"] == 0 || seen["new"] == 0 {
			t.Fatalf("the crashes left %v", seen)
		}
	})
}

func TestRestoreOverANodeThatNeverJoinedSurvivesACrash(t *testing.T) {
	backup := furnish(t, startLone(t, vfs.NewMem(), loneDir))
	eachCrash(t, func(t *testing.T, percent int) {
		mem, endpoint := vfs.NewCrashableMem(), new(memnet.Network).Attach("a", "127.0.0.1")
		waiting, err := raftnode.Start(t.Context(), raftnode.Config{Env: &env.Env{FS: mem},
			Name: "a", Dir: loneDir, Memory: storage.MinMemory, Listener: endpoint.Listen("7400"), Dial: endpoint.Dial, Seeds: []string{"127.0.0.1:7401"},
		})
		check(t, err)
		check(t, waiting.Close())

		repeated := 0
		disks := crashes(mem, percent, func(disk vfs.FS) { check(t, restoreLone(t, disk, backup)) })
		for i, disk := range disks {
			if err := restoreLone(t, disk, backup); err == nil {
				repeated++
			} else {
				wantError(t, err, raftnode.ErrDirNotEmpty)
			}
			wantOutcome(t, fmt.Sprintf("after crash %d of %d and another restore", i, len(disks)), disk, "new")
		}
		if repeated == 0 || repeated == len(disks) {
			t.Fatalf("%d of %d crashes came before the restore took effect", repeated, len(disks))
		}
	})
}

func TestCrashDuringRecoveryLeavesTheOldEpochOrTheNew(t *testing.T) {
	eachCrash(t, func(t *testing.T, percent int) {
		// After a loss of power, the keys and the operation are only in the log.
		original := vfs.NewCrashableMem()
		furnish(t, startLone(t, original, loneDir))
		mem := original.CrashClone(vfs.CrashCloneCfg{})

		disks := crashes(mem, percent, func(disk vfs.FS) {
			_, err := offline.Recover(t.Context(), env.Env{FS: disk}, loneDir)
			check(t, err)
		})
		wantOutcome(t, "after the first crash", disks[0], "old")
		for i, disk := range disks[1:] {
			wantOutcome(t, fmt.Sprint("after crash ", i+1), disk, "old", "new")
		}

		mem = mem.CrashClone(vfs.CrashCloneCfg{})
		disks = crashes(mem, percent, func(disk vfs.FS) { check(t, startLone(t, disk, loneDir).Close()) })
		for i, disk := range disks {
			wantOutcome(t, fmt.Sprintf("after crash %d of %d in the first start", i, len(disks)), disk, "new")
		}
	})
}

func TestRestoreOntoADiskThatFillsFailsAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	backup := furnish(t, startLone(t, vfs.NewMem(), loneDir))
	for room := int64(0); ; room += 7 {
		var writes atomic.Int64
		mem := vfs.NewMem()
		err := restoreLone(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileSync {
				if writes.Add(1) > room {
					return syscall.ENOSPC
				}
			}
			return nil
		})), backup)
		if err != nil {
			wantError(t, err, syscall.ENOSPC)
			if err := restoreLone(t, mem, backup); err != nil {
				wantError(t, err, raftnode.ErrDirNotEmpty) // It had got past the point of no return.
			}
		}
		if wantOutcome(t, fmt.Sprintf("with room for %d writes", room), mem, "new"); err == nil {
			return
		}
	}
}

// The input is a record in a backup whose checksums are in order, since a fuzzer
// would never get past them.
func FuzzInspectBackup(f *testing.F) {
	for _, key := range []string{"\x01v", "\x02h", "\x02ga", "\x02ma", "\x02ok", "\x02t1", "\x03l1", "\x04kk", "\x05k", "\x00"} {
		f.Add([]byte(key), []byte("\x12\x04\x08\x01\x38\x01"))
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		var snapshot, backup bytes.Buffer
		_, err := storage.WriteSnapshot(&snapshot, storage.Applied{Index: 1}, func(visit func(_, _ []byte) bool) error {
			visit(key, value)
			return nil
		})
		check(t, err)
		_, err = archive.Write(&backup, &wire.BackupHeader{}, &snapshot)
		check(t, err)
		if _, err := raftnode.InspectBackup(t.Context(), &backup); err != nil {
			wantError(t, err, raftnode.ErrDamaged)
		}
	})
}

func TestInspectionFindsDamageAnywhereInTheState(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	node := startLone(t, nil, dir)
	furnish(t, node)
	check(t, node.Close())
	tables, err := filepath.Glob(filepath.Join(dir, "current", "state", "*.sst"))
	check(t, err)
	table := slices.Max(tables)
	content, err := os.ReadFile(table)
	check(t, err)
	content[20] ^= 1
	check(t, os.WriteFile(table, content, 0o600))

	_, err = raftnode.Inspect(t.Context(), dir)
	wantError(t, err, raftnode.ErrDamaged)
	wantWords(t, err.Error(), filepath.Base(table))
}

func TestRestoredNodeTakesTheIDOfItsConfigAndTheNameOfAnObserver(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const id = "6b1f0c52-7d0e-4a3c-9b55-2f6f1d3e8a41"
		c.Found("a")
		check(t, c.Observer("o").Ready(c.ctx))
		backup := c.backup("a")
		c.KillObserver("o")
		lost, err := c.Node("a").Leases().Grant(c.ctx, time.Hour)
		check(t, err)
		c.Wipe("a")

		c.restore("o", backup, sameCluster, func(config *raftnode.Config) { config.ID = id })
		c.Restart("o")
		if c.wantRoster("o"); c.member("o").ID.String() != id {
			t.Fatalf("the roster is %+v", c.roster())
		}
		// The observer's lease was ended in the same step as the IDs jumped.
		fresh, err := c.Node("o").Leases().Grant(c.ctx, time.Hour)
		if check(t, err); fresh.ID <= lost.ID {
			t.Fatalf("lease %v follows %v", fresh.ID, lost.ID)
		}
	})
}
