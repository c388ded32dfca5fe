package storage

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/goleak"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/logmeta"
	"github.com/quorate/quorate/internal/rsm"
)

var soak = flag.Bool("soak", false, "run the long versions of the crash and fault tests")

var (
	_ rsm.Reader = (*State)(nil)
	_ rsm.Reader = (*View)(nil)
	_ rsm.Writer = (*Batch)(nil)
)

func TestMain(m *testing.M) {
	// The tests open thousands of stores on a small live heap, so the collector would run almost
	// constantly. This spaces its cycles out.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)
	_ = flag.Set("rapid.checks", fmt.Sprint(bubble.Size(100, 20))) // The command line overrides this.
	goleak.VerifyTestMain(m)
}

const testDir = "/srv/app/data"

// tester is what testing.T, testing.B and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func openAt(t tester, disk vfs.FS, dir string) *Store {
	t.Helper()
	s, err := Open(dir, Options{FS: disk, Memory: MinMemory})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func open(t tester, disk vfs.FS) *Store {
	t.Helper()
	return openAt(t, disk, testDir)
}

func hard(term, vote, commit uint64) *raftpb.HardState {
	return logmeta.HardState{Term: term, Vote: vote, Commit: commit}.Proto()
}

// entries returns entries first to last, each with size bytes that name it.
func entries(first, last, term uint64, size int) []*raftpb.Entry {
	var all []*raftpb.Entry
	for index := first; index <= last; index++ {
		word := fmt.Appendf(nil, "%d@%d ", index, term)
		data := bytes.Repeat(word, size/len(word)+1)[:size]
		all = append(all, &raftpb.Entry{Index: new(index), Term: new(term), Data: data})
	}
	return all
}

func at(index, term uint64) Applied {
	return Applied{index, term, &raftpb.ConfState{Voters: []uint64{1, index}}}
}

// commit writes keys, and deletes those whose value is empty.
func commit(s *State, a Applied, keys map[string]string) error {
	b := s.NewBatch()
	defer b.Discard()
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		var err error
		if keys[key] == "" {
			err = b.Delete([]byte(key))
		} else {
			err = b.Set([]byte(key), []byte(keys[key]))
		}
		if err != nil {
			return err
		}
	}
	return b.Commit(a)
}

func contents(r rsm.Reader) (map[string]string, error) {
	found := map[string]string{}
	return found, r.Scan(nil, nil, func(key, value []byte) bool {
		found[string(key)] = string(value)
		return true
	})
}

func expectContents(t tester, r rsm.Reader, want map[string]string) {
	t.Helper()
	got, err := contents(r)
	check(t, err)
	if !maps.Equal(got, want) {
		t.Fatalf("the state holds %.40q, want %.40q", got, want)
	}
	for key, value := range want {
		if got, found, err := r.Get([]byte(key)); string(got) != value || !found || err != nil {
			t.Fatalf("Get(%q) = %.40q, %v, %v; want %.40q", key, got, found, err, value)
		}
	}
}

// rawStream encodes pairs of keys and values as they come, valid or not.
func rawStream(pairs ...string) []byte {
	var out bytes.Buffer
	w := newStreamWriter(&out)
	for pair := range slices.Chunk(pairs, 2) {
		w.record([]byte(pair[0]), []byte(pair[1]))
	}
	w.end()
	return out.Bytes()
}

func appliedRecord(a Applied) string {
	record, _ := a.encode()
	return string(record)
}

func stream(a Applied, keys map[string]string) []byte {
	pairs := []string{appliedKey, appliedRecord(a)}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		pairs = append(pairs, key, keys[key])
	}
	return rawStream(pairs...)
}

func install(s *State, stream []byte) error {
	staged, err := s.Stage(bytes.NewReader(stream))
	if err != nil {
		return err
	}
	defer staged.Discard()
	return s.Install(staged)
}

func seat(s *Store, seat uint64) error {
	id := s.Identity()
	id.Name, id.Seat = "app-1", seat
	return s.SetIdentity(id)
}

func expectNothingStaged(t tester, disk vfs.FS) {
	t.Helper()
	left, err := disk.List(disk.PathJoin(testDir, currentName, stagingName))
	if len(left) > 0 || err != nil {
		t.Fatalf("staged files are left: %q, %v", left, err)
	}
}
