package storage

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/logmeta"
)

// logModel drives a Log beside Raft's own MemoryStorage.
type logModel struct {
	disk  vfs.FS
	store *Store
	want  *raft.MemoryStorage
	hard  logmeta.HardState
}

func (m *logModel) bounds() (first, last uint64) {
	first, _ = m.want.FirstIndex()
	last, _ = m.want.LastIndex()
	return first, last
}

func (m *logModel) append(t *rapid.T) {
	_, last := m.bounds()
	from := last + 1
	if rapid.Bool().Draw(t, "new term") {
		m.hard.Term, m.hard.Vote = m.hard.Term+1, rapid.Uint64Range(0, 3).Draw(t, "vote")
		from = rapid.Uint64Range(m.hard.Commit+1, last+1).Draw(t, "from")
	}
	size := rapid.SampledFrom([]int{0, 10, 3000, 20_000}).Draw(t, "size")
	es := entries(from, from+rapid.Uint64Range(0, 6).Draw(t, "count")-1, m.hard.Term, size)
	check(t, m.store.Log().Append(m.hard.Proto(), es))
	check(t, m.want.Append(es))
}

func (m *logModel) apply(t *rapid.T) {
	_, last := m.bounds()
	m.hard.Commit = rapid.Uint64Range(m.hard.Commit, last).Draw(t, "commit")
	term, _ := m.want.Term(m.hard.Commit)
	check(t, m.store.Log().Append(m.hard.Proto(), nil))
	check(t, commit(m.store.State(), at(m.hard.Commit, term), nil))
}

func (m *logModel) truncate(t *rapid.T) {
	first, last := m.bounds()
	index := rapid.Uint64Range(0, last+2).Draw(t, "index")
	check(t, m.store.Truncate(context.Background(), index))
	if index = min(index, m.hard.Commit); index >= first {
		check(t, m.want.Compact(index))
	}
}

func (m *logModel) reset(t *rapid.T) {
	m.hard = logmeta.HardState{Term: m.hard.Term + 1, Commit: m.hard.Commit + rapid.Uint64Range(1, 20).Draw(t, "ahead")}
	index, term := m.hard.Commit, m.hard.Term
	check(t, commit(m.store.State(), at(index, term), nil))
	check(t, m.store.Log().Reset(index, term, m.hard.Proto()))
	m.want = raft.NewMemoryStorage()
	check(t, m.want.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: &index, Term: &term}}))
}

func (m *logModel) reopen(t *rapid.T) {
	check(t, m.store.Close())
	var err error
	m.store, err = Open(testDir, Options{FS: m.disk, Memory: MinMemory})
	check(t, err)
}

func (m *logModel) compare(t *rapid.T) {
	log := m.store.Log()
	first, last := m.bounds()
	gotFirst, _ := log.FirstIndex()
	gotLast, _ := log.LastIndex()
	if got := logmeta.FromProto(log.HardState()); gotFirst != first || gotLast != last || got != m.hard {
		t.Fatalf("got [%d, %d] with %v, want [%d, %d] with %v", gotFirst, gotLast, got, first, last, m.hard)
	}
	for i := max(first, 2) - 2; i <= last+1; i++ {
		got, err := log.Term(i)
		if want, wantErr := m.want.Term(i); got != want || err != wantErr { //nolint:errorlint // Raft compares these errors with ==.
			t.Fatalf("Term(%d) = %d, %v; want %d, %v", i, got, err, want, wantErr)
		}
	}
	if first > last {
		return
	}
	lo := rapid.Uint64Range(first-1, last).Draw(t, "lo")
	hi := rapid.Uint64Range(lo+1, last+1).Draw(t, "hi")
	size := rapid.SampledFrom([]uint64{0, 48, 10_000, 50_000, math.MaxUint64}).Draw(t, "max size")
	got, err := log.Entries(lo, hi, size)
	if want, wantErr := m.want.Entries(lo, hi, size); !sameEntries(got, want) || err != wantErr { //nolint:errorlint // As above.
		t.Fatalf("got %d entries, %v; want %d, %v", len(got), err, len(want), wantErr)
	}
	clear(got) // The slice is the caller's.

	count, bytes := rapid.IntRange(-1, 12).Draw(t, "count"), rapid.Int64Range(-1, 50_000).Draw(t, "bytes")
	all, _ := m.want.Entries(first, last+1, math.MaxUint64)
	want, room := last+1, bytes
	for n, e := range slices.Backward(all) {
		if room -= int64(proto.Size(e)); room >= 0 && len(all)-n <= count {
			want = e.GetIndex()
		}
	}
	if got := log.Tail(count, bytes); got != want {
		t.Fatalf("Tail = %d, want %d", got, want)
	}
}

func TestLogAgreesWithRaftsMemoryStorage(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &logModel{disk: vfs.NewMem(), want: raft.NewMemoryStorage()}
		m.store = open(t, m.disk)
		defer func() { _ = m.store.Close() }()
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append, "append again": m.append, "append more": m.append,
			"apply": m.apply, "truncate": m.truncate, "reset": m.reset, "reopen": m.reopen, "": m.compare,
		})
	})
}

func TestLogRefusesWhatWouldLeaveAGap(t *testing.T) {
	s := open(t, vfs.NewMem())
	log := s.Log()
	check(t, log.Append(hard(1, 1, 0), entries(1, 3, 1, 1)))
	for name, err := range map[string]error{
		"past the end":     log.Append(hard(2, 2, 0), entries(5, 6, 1, 1)),
		"not consecutive":  log.Append(hard(2, 2, 0), slices.Concat(entries(2, 2, 2, 1), entries(4, 4, 2, 1))),
		"index zero":       log.Append(hard(2, 2, 0), entries(0, 1, 2, 1)),
		"before the state": log.Reset(9, 2, hard(2, 2, 9)),
	} {
		if err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	got, err := log.Entries(1, 4, math.MaxUint64)
	if err != nil || !sameEntries(got, entries(1, 3, 1, 1)) || log.HardState().GetTerm() != 1 || s.Err() != nil {
		t.Errorf("the log changed: %v, %v, %v", got, err, s.Err())
	}
}

func TestLargestEntriesSurviveARestart(t *testing.T) {
	dir, want := t.TempDir(), entries(1, 3, 1, 5<<20)
	s := openAt(t, nil, dir)
	check(t, s.Log().Append(nil, want))
	check(t, s.Close())
	got, err := openAt(t, nil, dir).Log().Entries(1, 4, math.MaxUint64)
	if err != nil || !sameEntries(got, want) {
		t.Errorf("got %d entries, %v", len(got), err)
	}
}

func TestCommitPastTheLogNeverCoversEntriesThatMayBeOverwritten(t *testing.T) {
	mem := vfs.NewCrashableMem()
	log := open(t, mem).Log()
	for _, step := range []struct {
		hard    *raftpb.HardState
		entries []*raftpb.Entry
		want    uint64
	}{
		{hard(1, 0, 2), entries(1, 5, 1, 1), 2},
		{hard(2, 0, 9), nil, 2},
		{nil, entries(3, 4, 2, 1), 4},
		{nil, entries(5, 12, 2, 1), 9},
	} {
		check(t, log.Append(step.hard, step.entries))
		if got := open(t, mem.CrashClone(vfs.CrashCloneCfg{})).Log().HardState().GetCommit(); got != step.want {
			t.Errorf("a restart finds commit %d, want %d", got, step.want)
		}
	}
}

func TestTruncateLeavesALogThatASnapshotHasOvertaken(t *testing.T) {
	s := open(t, vfs.NewMem())
	check(t, s.Log().Append(nil, entries(1, 5, 1, 1)))
	check(t, install(s.State(), stream(at(9, 2), nil)))
	check(t, s.Truncate(t.Context(), 9))
	if first, _ := s.Log().FirstIndex(); first != 1 {
		t.Errorf("entries before %d were taken for committed", first)
	}
}

func TestTruncationKeepsTheLogsSpaceBounded(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const size, total = 10_000, 1500
		mem := vfs.NewMem()
		s := open(t, mem)
		for i := uint64(1); i <= total; i++ {
			check(t, s.Log().Append(hard(1, 1, i), entries(i, i, 1, size)))
			if i%50 == 0 {
				check(t, commit(s.State(), at(i, 1), nil))
				check(t, s.Truncate(t.Context(), i-20))
				synctest.Wait()
			}
		}
		if used := treeSize(mem, testDir); used > size*total/5 {
			t.Errorf("%d bytes are in use for 20 entries", used)
		}
	})
}

func TestReadersDoNotWaitForASync(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var stall atomic.Bool
		resume := make(chan struct{})
		s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) && stall.Load() {
				<-resume
			}
			return nil
		})))
		log, want := s.Log(), entries(1, 20, 1, 5000)
		check(t, log.Append(hard(1, 1, 0), want))
		synctest.Wait()
		stall.Store(true)
		done := make(chan error)
		go func() { done <- log.Append(hard(2, 2, 0), entries(21, 21, 2, 1)) }()
		go func() { done <- seat(s, 1) }()
		synctest.Wait()

		got, err := log.Entries(1, 21, math.MaxUint64)
		if err != nil || !sameEntries(got, want) {
			t.Errorf("got %d entries, %v", len(got), err)
		}
		if last, _ := log.LastIndex(); last != 20 || log.HardState().GetTerm() != 1 || s.Identity().Seat != 0 || len(s.Asides()) != 0 {
			t.Error("a write showed before it was durable")
		}
		close(resume)
		check(t, errors.Join(<-done, <-done))
	})
}

func TestLogIsReadWhileItIsAppendedAndTruncated(t *testing.T) {
	const total = 400
	s := open(t, vfs.NewMem())
	log := s.Log()
	var wg sync.WaitGroup
	appended, applied := make(chan uint64, total), make(chan uint64, total)
	wg.Go(func() {
		defer close(appended)
		defer close(applied)
		for i := uint64(1); i <= total; i++ {
			if err := errors.Join(log.Append(nil, entries(i, i, 1, 4000)), commit(s.State(), at(i, 1), nil)); err != nil {
				t.Error(err)
			}
			if appended <- i; i > 30 && i%7 == 0 {
				applied <- i - 30
			}
		}
	})
	wg.Go(func() {
		for i := range applied {
			if err := s.Truncate(t.Context(), i); err != nil {
				t.Error(err)
			}
		}
	})
	for last := range appended {
		first, _ := log.FirstIndex()
		got, err := log.Entries(min(first, last), last+1, math.MaxUint64)
		if !errors.Is(err, raft.ErrCompacted) && !sameEntries(got, entries(first, last, 1, 4000)) {
			t.Errorf("entries %d to %d: got %d, %v", first, last, len(got), err)
		}
	}
	wg.Wait()
	if log.cache.size > log.cache.limit {
		t.Errorf("%d bytes of entries are in memory, past the limit of %d", log.cache.size, log.cache.limit)
	}
}
