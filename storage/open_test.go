package storage

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/google/uuid"
)

// fingerprint describes everything under path, with content and times.
func fingerprint(t *testing.T, disk vfs.FS, path string) map[string]string {
	t.Helper()
	info, err := disk.Stat(path)
	check(t, err)
	var content []byte
	found := map[string]string{}
	if info.IsDir() {
		names, err := disk.List(path)
		check(t, err)
		for _, name := range names {
			maps.Copy(found, fingerprint(t, disk, disk.PathJoin(path, name)))
		}
	} else if info.Size() > 0 {
		content, err = readFile(disk, path, math.MaxInt64)
		check(t, err)
	}
	found[path] = fmt.Sprintf("%v %d %.8x", info.Mode(), info.ModTime().UnixNano(), sha256.Sum256(content))
	return found
}

func expectUntouched(t *testing.T, disk vfs.FS, path string, before map[string]string) {
	t.Helper()
	if after := fingerprint(t, disk, path); !maps.Equal(before, after) {
		t.Errorf("the directory changed from\n%q to\n%q", before, after)
	}
}

// usedDir returns a closed directory on the real disk, with a seat and data.
func usedDir(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "data")
	s := openAt(t, nil, dir)
	check(t, seat(s, 3))
	check(t, s.Log().Append(hard(1, 3, 5), entries(1, 5, 1, 10)))
	check(t, commit(s.State(), at(5, 1), map[string]string{"k": "v"}))
	check(t, s.Close())
	return dir
}

func expectRefusal(t *testing.T, dir string, o Options, want error, words string) {
	t.Helper()
	s, err := Open(dir, o)
	if err == nil {
		_ = s.Close()
		t.Fatal("the directory was opened")
	}
	if text := err.Error(); want != nil && !errors.Is(err, want) || !strings.Contains(text, fmt.Sprintf("%q", dir)) || !strings.Contains(text, words) {
		t.Errorf("got %q; want %v, the path and %q", err, want, words)
	}
}

func editFile(t *testing.T, path, old, replacement string) {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o600))
}

func TestRefusedDirectoryIsLeftUntouched(t *testing.T) {
	errForeign := errors.New("it is another cluster's")
	remove := func(names ...string) func(*testing.T, string) {
		return func(t *testing.T, dir string) { check(t, os.RemoveAll(filepath.Join(dir, filepath.Join(names...)))) }
	}
	edit := func(old, replacement string) func(*testing.T, string) {
		return func(t *testing.T, dir string) { editFile(t, filepath.Join(dir, identityName), old, replacement) }
	}
	for name, c := range map[string]struct {
		corrupt func(*testing.T, string)
		accept  func(Identity) error
		want    error
		words   string
	}{
		"by Accept":        {accept: func(id Identity) error { return fmt.Errorf("seat %d: %w", id.Seat, errForeign) }, want: errForeign, words: "seat 3"},
		"newer format":     {corrupt: edit("format 1\n", "format 2\nnew: field\n"), want: ErrNewerFormat, words: "run the release"},
		"altered identity": {corrupt: edit("seat: 3", "seat: 4"), want: ErrDamaged, words: identityName},
		"no identity":      {corrupt: remove(identityName), want: ErrDamaged, words: identityName},
		"no log":           {corrupt: remove(currentName, logName), want: ErrDamaged, words: "log database"},
		"no state":         {corrupt: remove(currentName, stateName), want: ErrDamaged, words: "state database"},
		"no data":          {corrupt: remove(currentName), want: ErrDamaged, words: "seat 3"},
		"emptied log": {corrupt: func(t *testing.T, dir string) {
			remove(currentName, logName)(t, dir)
			check(t, os.Mkdir(filepath.Join(dir, currentName, logName), dirMode))
		}, want: ErrDamaged, words: "log database"},
		"a file": {corrupt: func(t *testing.T, dir string) {
			remove()(t, dir)
			check(t, os.WriteFile(dir, []byte("notes"), 0o600))
		}, words: "not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := usedDir(t)
			if c.corrupt != nil {
				c.corrupt(t, dir)
			}
			before := fingerprint(t, OSFS(), filepath.Dir(dir))
			// The second refusal shows that the first kept no lock.
			for range 2 {
				expectRefusal(t, dir, Options{Accept: c.accept}, c.want, c.words)
			}
			expectUntouched(t, OSFS(), filepath.Dir(dir), before)
		})
	}
}

func TestDirectoryInUseIsRefused(t *testing.T) {
	for _, c := range []struct {
		disk vfs.FS
		dir  string
	}{{OSFS(), t.TempDir()}, {vfs.NewMem(), testDir}} {
		s := openAt(t, c.disk, c.dir)
		before := fingerprint(t, c.disk, c.disk.PathJoin(c.dir, identityName))
		for _, spelling := range []string{c.dir, c.dir + "/", c.dir + "/current/../."} {
			expectRefusal(t, spelling, Options{FS: c.disk}, ErrInUse, "stop that node")
		}
		expectUntouched(t, c.disk, c.disk.PathJoin(c.dir, identityName), before)
		check(t, s.SetAside())
		expectRefusal(t, c.dir, Options{FS: c.disk}, ErrInUse, "stop that node")
		check(t, s.Close())
		openAt(t, c.disk, c.dir)
	}
}

func TestRefusalLeavesNoLockFile(t *testing.T) {
	mem := vfs.NewMem()
	check(t, mem.MkdirAll(testDir, dirMode))
	check(t, replaceFile(mem, testDir+"/"+identityName, formatPrefix+"2\n"))
	before := fingerprint(t, mem, testDir)
	expectRefusal(t, testDir, Options{FS: mem}, ErrNewerFormat, "up to 1")
	expectUntouched(t, mem, testDir, before)
}

func TestReadOnlyFileSystemIsRefused(t *testing.T) {
	mem := vfs.NewMem()
	readOnly := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if changesDisk(op) {
			return syscall.EROFS
		}
		return nil
	}))
	expectRefusal(t, testDir, Options{FS: readOnly}, syscall.EROFS, "write access")
	check(t, reopen(mem))
	before := fingerprint(t, mem, testDir)
	expectRefusal(t, testDir, Options{FS: readOnly}, syscall.EROFS, "write access")
	expectUntouched(t, mem, testDir, before)
}

func TestBadOptionsCreateNothing(t *testing.T) {
	mem := vfs.NewMem()
	for dir, memory := range map[string]int64{"": 0, "small": MinMemory - 1, "negative": -1} {
		if _, err := Open(dir, Options{FS: mem, Memory: memory}); err == nil {
			t.Errorf("opened %q with %d bytes", dir, memory)
		}
	}
	if names, _ := mem.List("/"); len(names) > 0 {
		t.Errorf("created %q", names)
	}
}

func TestBlankDirectoryOpensQuietlyAmongForeignFiles(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"lost+found", "aside-notes"} {
		check(t, os.Mkdir(filepath.Join(dir, name), dirMode))
	}
	var logged bytes.Buffer
	s, err := Open(dir, Options{
		Logger: slog.New(slog.NewTextHandler(&logged, nil)),
		Accept: func(Identity) error { return errors.New("there is no identity to show") },
	})
	check(t, err)
	first, _ := s.Log().FirstIndex()
	last, _ := s.Log().LastIndex()
	if a := s.State().Applied(); first != 1 || last != 0 || a.Index != 0 || a.Conf == nil || s.Identity().Disk == uuid.Nil {
		t.Errorf("log [%d, %d], %+v, %+v", first, last, a, s.Identity())
	}
	check(t, s.PurgeAsides())
	check(t, s.Close())
	if _, err := os.Stat(filepath.Join(dir, "aside-notes")); err != nil || logged.Len() > 0 {
		t.Errorf("%v; logged %q", err, &logged)
	}
}

func TestStateBehindTheLogIsDamage(t *testing.T) {
	dir := usedDir(t)
	state, old := filepath.Join(dir, currentName, stateName), filepath.Join(t.TempDir(), "old")
	check(t, os.CopyFS(old, os.DirFS(state)))
	s := openAt(t, nil, dir)
	check(t, commit(s.State(), at(9, 2), nil))
	check(t, s.Log().Reset(9, 2, nil))
	check(t, s.Close())
	check(t, os.RemoveAll(state))
	check(t, os.Rename(old, state))
	expectRefusal(t, dir, Options{}, ErrDamaged, "the state ends at entry 5")
}

func TestDamagedFileIsNamed(t *testing.T) {
	flip := func(path string) error {
		data, err := os.ReadFile(path)
		data[10] ^= 1
		return errors.Join(err, os.WriteFile(path, data, 0o600))
	}
	for name, c := range map[string]struct {
		pattern string
		corrupt func(string) error
	}{
		"altered state table": {"state/*.sst", flip},
		"altered log table":   {"log/*.sst", flip},
		"altered manifest":    {"log/MANIFEST-*", flip},
		"missing state table": {"state/*.sst", os.Remove},
		"missing log table":   {"log/*.sst", os.Remove},
		"missing manifest":    {"state/MANIFEST-*", os.Remove},
		"missing entries":     {"log/*.log", os.Remove},
	} {
		t.Run(name, func(t *testing.T) {
			dir := usedDir(t)
			if strings.HasSuffix(c.pattern, ".sst") {
				check(t, openAt(t, nil, dir).Close())
			}
			paths, _ := filepath.Glob(filepath.Join(dir, currentName, c.pattern))
			for _, path := range paths {
				check(t, c.corrupt(path))
			}
			expectRefusal(t, dir, Options{}, ErrDamaged, filepath.Join(currentName, filepath.Dir(c.pattern)))
		})
	}
}

func TestDamagedWriteAheadLogIsNotTakenForTheOtherDatabases(t *testing.T) {
	for corrupted, sound := range map[string]string{logName: stateName, stateName: logName} {
		t.Run(corrupted, func(t *testing.T) {
			dir := usedDir(t)
			// Only the newest WAL may end in unreadable bytes.
			bad, good := filepath.Join(currentName, corrupted, "000900.log"), filepath.Join(currentName, sound, "000901.log")
			check(t, os.WriteFile(filepath.Join(dir, bad), bytes.Repeat([]byte{0xff}, 100), 0o600))
			for _, name := range []string{corrupted, sound} {
				check(t, os.WriteFile(filepath.Join(dir, currentName, name, filepath.Base(good)), nil, 0o600))
			}

			_, err := Open(dir, Options{})
			names := func(path string) bool { return strings.Contains(err.Error(), strings.Trim(strconv.Quote(path), `"`)) }
			if !errors.Is(err, ErrDamaged) || !names(bad) || names(filepath.Dir(good)) {
				t.Errorf("got %v; want damage in %q alone", err, bad)
			}
		})
	}
}

func fullIdentity(disk uuid.UUID) Identity {
	return Identity{
		Disk: disk, Member: uuid.UUID{1}, Name: "Straße \"1\"\nseat: 9\xff", Seat: 3,
		ClusterID: uuid.UUID{2}, ClusterName: "app", Epoch: 4, EpochSalt: math.MaxUint64,
		Founding: []byte{0, 1}, Tombstone: []byte("gone"),
	}
}

func TestIdentityIsDurableAndKeepsItsDisk(t *testing.T) {
	mem := vfs.NewCrashableMem()
	s := open(t, mem)
	want := fullIdentity(s.Identity().Disk)
	check(t, s.SetIdentity(want))
	clear(s.Identity().Founding)
	if err := s.SetIdentity(fullIdentity(uuid.New())); err == nil {
		t.Error("the disk ID was changed")
	}
	for _, s := range []*Store{s, open(t, mem.CrashClone(vfs.CrashCloneCfg{}))} {
		if got := s.Identity(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestEveryChangeToTheIdentityFileIsCaught(t *testing.T) {
	text := fullIdentity(uuid.New()).encode()
	for i := range len(text) {
		for _, corrupted := range []string{text[:i], text[:i] + string(text[i]^1) + text[i+1:], text[:i] + " " + text[i:]} {
			if _, err := decodeIdentity(corrupted); !errors.Is(err, ErrDamaged) {
				t.Fatalf("%q gave %v", corrupted, err)
			}
		}
	}
}

func FuzzIdentity(f *testing.F) {
	f.Add(fullIdentity(uuid.UUID{3}).encode(), []byte{1})
	f.Fuzz(func(t *testing.T, text string, record []byte) {
		if _, err := decodeIdentity(text); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
			t.Error(err)
		}
		got, err := decodeIdentity(Identity{Name: text, Founding: record}.encode())
		if err != nil || got.Name != text || !bytes.Equal(got.Founding, record) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestSetAsideStartsBlankAndKeepsTheOldData(t *testing.T) {
	dir := usedDir(t)
	s := openAt(t, nil, dir)
	old, oldLog := fullIdentity(s.Identity().Disk), s.Log()
	check(t, s.SetIdentity(old))
	check(t, s.SetAside())

	want := old
	want.Disk, want.Seat, want.Founding, want.Tombstone = s.Identity().Disk, 0, nil, nil
	if got := s.Identity(); got.Disk == old.Disk || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v on a new disk", got, want)
	}
	if last, err := s.Log().LastIndex(); last != 0 || err != nil || oldLog.Append(hard(9, 0, 0), nil) == nil {
		t.Errorf("the new log ends at %d (%v), or the old one still works", last, err)
	}
	expectContents(t, s.State(), nil)
	check(t, s.SetAside())
	check(t, s.Close())

	s = openAt(t, nil, dir)
	asides := s.Asides()
	if len(asides) != 2 || asides[0].Bytes == 0 || asides[1].Bytes == 0 {
		t.Fatalf("set aside: %+v", asides)
	}
	// This is how the documentation says to look at it.
	aside, elsewhere := filepath.Join(dir, asidePrefix+old.Disk.String()), t.TempDir()
	check(t, os.CopyFS(filepath.Join(elsewhere, currentName), os.DirFS(aside)))
	check(t, vfs.Copy(OSFS(), filepath.Join(aside, identityName), filepath.Join(elsewhere, identityName)))
	kept := openAt(t, nil, elsewhere)
	if expectContents(t, kept.State(), map[string]string{"k": "v"}); !reflect.DeepEqual(kept.Identity(), old) {
		t.Errorf("kept %+v, want %+v", kept.Identity(), old)
	}

	check(t, s.PurgeAsides())
	if _, err := os.Stat(aside); !errors.Is(err, os.ErrNotExist) || len(s.Asides()) != 0 {
		t.Errorf("after the purge: %v, %+v", err, s.Asides())
	}
}
