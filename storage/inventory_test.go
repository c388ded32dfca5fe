//go:build unix

package storage

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// storeWithTables returns an open Store with tables from before it was opened, and from after.
func storeWithTables(t *testing.T, disk vfs.FS, dir string) *Store {
	s := openAt(t, disk, dir)
	check(t, seat(s, 1))
	check(t, s.Log().Append(hard(1, 1, 2), entries(1, 2, 1, 10)))
	check(t, commit(s.State(), at(1, 1), map[string]string{"a": "1"}))
	check(t, s.Close())
	s = openAt(t, disk, dir)
	check(t, s.Log().Append(hard(2, 1, 2), nil))
	check(t, commit(s.State(), at(2, 1), map[string]string{"b": "2"}))
	check(t, s.State().Flush())
	return s
}

func expectLost(t *testing.T, s *Store, path, how string) {
	t.Helper()
	err := s.CheckFiles()
	if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), filepath.Base(path)+`" `+how) {
		t.Fatalf("%s %s, and the check gives: %v", path, how, err)
	}
	if err := s.Log().Append(nil, entries(3, 3, 1, 10)); err == nil {
		t.Fatal("a write was acknowledged afterwards")
	}
}

func TestLossOfAnyFileIsFound(t *testing.T) {
	for _, test := range []struct {
		dir, pattern string
		nth          int
	}{
		{"", identityName, 0}, {"", lockName, 0}, {currentName, syncedName, 0},
		{"current/log", "*.log", -1}, {"current/log", "*.sst", 0}, {"current/log", "MANIFEST-*", -1}, {"current/log", "marker.manifest.*", 0},
		{"current/state", "*.sst", 0}, {"current/state", "*.sst", -1}, {"current/state", "MANIFEST-*", -1}, {"current/state", "marker.format*", 0},
	} {
		t.Run(test.dir+"/"+test.pattern, func(t *testing.T) {
			disk := vfs.NewMem()
			s := storeWithTables(t, disk, testDir)
			names, err := disk.List(filepath.Join(testDir, test.dir))
			check(t, err)
			var matches []string
			for _, name := range slices.Sorted(slices.Values(names)) {
				if ok, _ := filepath.Match(test.pattern, name); ok {
					matches = append(matches, name)
				}
			}
			path := filepath.Join(testDir, test.dir, matches[(test.nth+len(matches))%len(matches)])
			check(t, disk.Remove(path))
			expectLost(t, s, path, lostGone)
		})
	}
}

func TestChangesToRealFilesAreFound(t *testing.T) {
	replace := func(path string) error {
		return errors.Join(os.Rename(path, path+".old"), os.WriteFile(path, make([]byte, 1<<20), 0o600))
	}
	empty := func(path string) error { return os.Truncate(path, 0) }
	for _, test := range []struct {
		pattern, how string
		change       func(path string) error
	}{
		{"", lostGone, os.RemoveAll},
		{"", lostGone, func(path string) error { return os.Rename(path, path+".old") }},
		{"current/state/LOCK", lostGone, os.Remove},
		{"current/log/*.log", lostReplaced, replace},
		{"current/log/*.log", lostTruncated, empty},
		{"current/log/*.sst", lostTruncated, empty},
		{"current/state/*.sst", lostTruncated, empty},
		{"current/state/MANIFEST-*", lostTruncated, empty},
		{"current/" + syncedName, lostTruncated, empty},
		{identityName, lostAltered, replace},
	} {
		t.Run(test.pattern+" "+test.how, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "data")
			s := storeWithTables(t, OSFS(), dir)
			paths, _ := filepath.Glob(filepath.Join(dir, test.pattern))
			path := paths[len(paths)-1]
			check(t, test.change(path))
			expectLost(t, s, path, test.how)
		})
	}
}

func TestWriteDoesNotHideThatItsFileWasCutShort(t *testing.T) {
	dir := t.TempDir()
	s := storeWithTables(t, OSFS(), dir)
	check(t, s.CheckFiles())
	wals, _ := filepath.Glob(filepath.Join(dir, "current/log/*.log"))
	check(t, os.Truncate(wals[len(wals)-1], 8))
	if err := s.Log().Append(nil, entries(3, 3, 1, 10)); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), lostTruncated) {
		t.Fatalf("the next write gives: %v", err)
	}
}

func TestStoreWritesNothingToADirectoryThatTookItsPlace(t *testing.T) {
	for name, write := range map[string]func(*Store) error{
		"flush": func(s *Store) error {
			return errors.Join(commit(s.State(), at(3, 1), map[string]string{"c": "3"}), s.State().Flush())
		},
		"identity": func(s *Store) error { return seat(s, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "data")
			s := storeWithTables(t, OSFS(), dir)
			check(t, os.Rename(dir, dir+".old"))
			check(t, os.CopyFS(dir, os.DirFS(dir+".old")))
			before := fingerprint(t, OSFS(), dir)
			if err := write(s); err == nil || !strings.Contains(err.Error(), `data" `+lostReplaced) {
				t.Fatalf("the write gives: %v", err)
			}
			check(t, s.Close())
			expectUntouched(t, OSFS(), dir, before)
		})
	}
}

func TestStoresOwnChangesAreNotTakenForLosses(t *testing.T) {
	s := openAt(t, OSFS(), t.TempDir())
	var checking sync.WaitGroup
	done := make(chan struct{})
	defer checking.Wait()
	defer close(done)
	checking.Go(func() {
		for s.CheckFiles() == nil {
			select {
			case <-done:
				return
			default:
			}
		}
	})
	check(t, seat(s, 1))
	for i := uint64(1); i <= 20; i++ { // This is enough to reuse WALs, and to compact.
		check(t, s.Log().Append(hard(1, 1, i), entries(i, i, 1, 40<<10)))
		check(t, commit(s.State(), at(i, 1), map[string]string{"k": "v"}))
		check(t, s.Truncate(t.Context(), i))
	}
	check(t, install(s.State(), stream(at(40, 1), map[string]string{"k": "w"})))
	check(t, s.CheckFiles())
	check(t, s.SetAside())
	check(t, s.PurgeAsides())
	check(t, errors.Join(s.CheckFiles(), s.Err()))
}
