package storage

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// dataFiles is the fingerprint of the files under path, without pebble's empty
// lock files, which taking a lock rewrites.
func dataFiles(t *testing.T, disk vfs.FS, path string) map[string]string {
	t.Helper()
	files := fingerprint(t, disk, path)
	maps.DeleteFunc(files, func(name, about string) bool { return filepath.Base(name) == lockName || about[0] == 'd' })
	return files
}

func flipByte(offset int) func(string) error {
	return func(path string) error {
		data, err := os.ReadFile(path)
		data[offset] ^= 1
		return errors.Join(err, os.WriteFile(path, data, 0o600))
	}
}

func spoilAll(t *testing.T, dir, pattern string, corrupt func(string) error) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, currentName, pattern))
	if len(paths) == 0 {
		t.Fatalf("no file matches %q", pattern)
	}
	for _, path := range paths {
		check(t, corrupt(path))
	}
}

func TestDamagedDirectoryCanBeHeldAndSetAside(t *testing.T) {
	whole := map[string]string{"k": "v"}
	for name, c := range map[string]struct {
		pattern string
		corrupt func(string) error
		state   map[string]string
	}{
		"altered log table":   {"log/*.sst", flipByte(10), whole},
		"missing log files":   {"log/*.log", os.Remove, whole},
		"missing log":         {"log", os.RemoveAll, whole},
		"altered state table": {"state/*.sst", flipByte(10), nil},
		"missing state":       {"state", os.RemoveAll, nil},
		"missing data":        {"", os.RemoveAll, nil},
	} {
		t.Run(name, func(t *testing.T) {
			dir := usedDir(t)
			check(t, openAt(t, nil, dir).Close())
			spoilAll(t, dir, c.pattern, c.corrupt)
			before := dataFiles(t, OSFS(), dir)
			_, refusal := Open(dir, Options{})

			hold := func() *Store {
				s, err := Open(dir, Options{KeepDamaged: true})
				check(t, err)
				t.Cleanup(func() { _ = s.Close() })
				return s
			}
			s := hold()
			if damage := s.Damage(); !errors.Is(damage, ErrDamaged) || damage.Error() != refusal.Error() || s.Err() != nil || s.Identity().Seat != 3 {
				t.Fatalf("damage %v, failure %v, seat %d; without the option: %v", damage, s.Err(), s.Identity().Seat, refusal)
			}
			expectContents(t, s.State(), c.state)
			expectRefusal(t, dir, Options{}, ErrInUse, "stop that node")
			if s.Log().Append(hard(9, 1, 0), nil) == nil || commit(s.State(), at(9, 9), nil) == nil {
				t.Error("a write was acknowledged")
			}
			check(t, errors.Join(s.Close(), s.Err()))
			if after := dataFiles(t, OSFS(), dir); !maps.Equal(before, after) {
				t.Errorf("the files changed from\n%q to\n%q", before, after)
			}

			s = hold()
			check(t, s.SetAside())
			check(t, errors.Join(s.Damage(), s.Log().Append(hard(1, 0, 0), entries(1, 1, 1, 10))))
			expectContents(t, s.State(), nil)
			kept := dataFiles(t, OSFS(), s.Asides()[0].Path)
			for path, about := range before {
				if _, name, ok := strings.Cut(path, currentName); ok && kept[s.Asides()[0].Path+name] != about {
					t.Errorf("%s was not kept", path)
				}
			}
		})
	}
}

func TestDamagedIdentityIsRefusedWhateverTheOptions(t *testing.T) {
	dir := usedDir(t)
	editFile(t, filepath.Join(dir, identityName), "seat: 3", "seat: 4")
	expectRefusal(t, dir, Options{KeepDamaged: true}, ErrDamaged, identityName)
}
