package storage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/logmeta"
)

// promise is what a directory must hold after some steps have been acknowledged.
type promise struct {
	seat, asides uint64
	hard         logmeta.HardState
	// log has every entry since the last reset, and cut says how many of them
	// may be gone.
	base, cut uint64
	log       []*raftpb.Entry
	// states has the state at each index. A crash may go back as far as durable.
	states  map[uint64]map[string]string
	applied uint64
	durable uint64
}

func (p promise) clone() promise {
	p.log, p.states = slices.Clone(p.log), maps.Clone(p.states)
	return p
}

// step is one call on a Store, and what its success promises.
type step struct {
	name    string
	run     func(*Store) error
	promise func(*promise)
}

func appendStep(hs *raftpb.HardState, es []*raftpb.Entry) step {
	return step{"append", func(s *Store) error { return s.Log().Append(hs, es) }, func(p *promise) {
		p.hard, p.log = logmeta.FromProto(hs), append(p.log[:es[0].GetIndex()-p.base-1], es...)
	}}
}

func commitStep(a Applied, keys map[string]string) step {
	return step{"commit", func(s *Store) error { return commit(s.State(), a, keys) }, func(p *promise) {
		state := map[string]string{}
		maps.Copy(state, p.states[p.applied])
		maps.Copy(state, keys)
		maps.DeleteFunc(state, func(_, value string) bool { return value == "" })
		p.states[a.Index], p.applied = state, a.Index
	}}
}

func truncateStep(index uint64) step {
	return step{"truncate", func(s *Store) error { return s.Truncate(context.Background(), index) }, func(p *promise) {
		p.cut, p.durable = index-p.base, max(p.durable, index)
	}}
}

// life returns a sequence of steps with every kind of write. The entries are large enough to
// rotate and reuse the log's files.
func life() []step {
	snapshot := map[string]string{"\x02m": "snapshot", "\x04k": "snapshot"}
	return []step{
		{"seat", func(s *Store) error { return seat(s, 7) }, func(p *promise) { p.seat = 7 }},
		appendStep(hard(1, 7, 0), entries(1, 6, 1, 100)),
		commitStep(at(2, 1), map[string]string{"\x02a": "2", "\xffz": "2"}),
		{"flush", func(s *Store) error { return s.State().Flush() }, func(p *promise) { p.durable = p.applied }},
		appendStep(hard(2, 3, 4), entries(4, 5, 2, 14_000)),
		commitStep(at(4, 2), map[string]string{"\x02a": "", "\x03b": strings.Repeat("4", 70_000)}),
		appendStep(hard(2, 3, 6), entries(6, 8, 2, 14_000)),
		commitStep(at(6, 2), map[string]string{"\x03b": "6"}),
		truncateStep(5),
		appendStep(hard(2, 3, 7), entries(9, 11, 2, 14_000)),
		commitStep(at(7, 2), map[string]string{"\x03c": "7"}),
		{"install", func(s *Store) error { return install(s.State(), stream(at(10, 3), snapshot)) }, func(p *promise) {
			p.states[10], p.applied, p.durable = snapshot, 10, 10
		}},
		{"reset", func(s *Store) error { return s.Log().Reset(10, 3, hard(4, 2, 10)) }, func(p *promise) {
			p.hard, p.base, p.cut, p.log = logmeta.HardState{Term: 4, Vote: 2, Commit: 10}, 10, 0, nil
		}},
		appendStep(hard(4, 2, 12), entries(11, 12, 4, 100)),
		commitStep(at(12, 4), map[string]string{"\x02a": "12"}),
		{"set aside", (*Store).SetAside, func(p *promise) { *p = blank(); p.asides = 1 }},
		appendStep(hard(1, 0, 0), entries(1, 2, 1, 10)),
		commitStep(at(1, 1), map[string]string{"\x02a": "new"}),
		{"purge", (*Store).PurgeAsides, func(p *promise) { p.asides = 0 }},
		{"close", func(s *Store) error { return errors.Join(s.Close(), s.Err()) }, func(p *promise) { p.durable = p.applied }},
	}
}

func blank() promise { return promise{states: map[uint64]map[string]string{0: nil}} }

// progress is the two results that a crash may leave: the current step done, or not done.
type progress struct {
	step          string
	before, after promise
}

// live runs life on disk until a step fails, and announces each step first.
func live(disk vfs.FS, announce func(progress)) error {
	p := progress{"open", blank(), blank()}
	announce(p)
	s, err := Open(testDir, Options{FS: disk, Memory: MinMemory})
	if err != nil {
		return err
	}
	defer s.Close()
	for i, step := range life() {
		p = progress{fmt.Sprintf("%d (%s)", i, step.name), p.after, p.after.clone()}
		step.promise(&p.after)
		announce(p)
		if err := step.run(s); err != nil {
			return err
		}
	}
	announce(progress{"end", p.after, p.after})
	return nil
}

func (p progress) verify(disk vfs.FS) error {
	s, err := Open(testDir, Options{FS: disk, Memory: MinMemory})
	if err != nil {
		return err
	}
	defer s.Close()
	if before, after := p.before.verify(s), p.after.verify(s); before != nil && after != nil {
		return fmt.Errorf("if it was not done, %w; if it was, %w", before, after)
	}
	return nil
}

func (p promise) verify(s *Store) error {
	if seat, asides := s.Identity().Seat, uint64(len(s.Asides())); seat != p.seat || min(asides, 1) != p.asides {
		return fmt.Errorf("seat %d with %d set aside, want %d with %d", seat, asides, p.seat, p.asides)
	}
	a := s.State().Applied()
	got, err := contents(s.State())
	if want, ok := p.states[a.Index]; err != nil || !ok || a.Index < p.durable || !maps.Equal(got, want) {
		return fmt.Errorf("the state at %d (promised: %d) is %.20q, want %.20q: %w", a.Index, p.durable, got, want, err)
	}
	if a.Index > 0 && !proto.Equal(a.Conf, at(a.Index, a.Term).Conf) {
		return fmt.Errorf("the configuration at %d is %v", a.Index, a.Conf)
	}
	if i := a.Index - p.base; i > 0 && (i > uint64(len(p.log)) || p.log[i-1].GetTerm() != a.Term) {
		// The crash came between the install and the reset.
		p.base, p.cut, p.log, p.hard = a.Index, 0, nil, logmeta.HardState{Term: a.Term}
	}
	p.hard.Commit = max(p.hard.Commit, a.Index)
	if got := logmeta.FromProto(s.Log().HardState()); got != p.hard {
		return fmt.Errorf("the hard state is %v, want %v", got, p.hard)
	}
	first, _ := s.Log().FirstIndex()
	last, _ := s.Log().LastIndex()
	if first <= p.base || first > p.base+p.cut+1 || first > a.Index+1 {
		return fmt.Errorf("the log starts at %d, with the state at %d", first, a.Index)
	}
	log, err := s.Log().Entries(first, last+1, math.MaxUint64)
	if err != nil || !sameEntries(log, p.log[first-p.base-1:]) {
		return fmt.Errorf("entries %d to %d are not the ones appended: %w", first, last, err)
	}
	return nil
}

func sameEntries(a, b []*raftpb.Entry) bool {
	return slices.EqualFunc(a, b, func(a, b *raftpb.Entry) bool { return proto.Equal(a, b) })
}

func isSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
}

var digits = regexp.MustCompile(`[0-9a-f-]{36}|[0-9]+`)

// site identifies a place in the code by the step, the file operation and the kind of file.
func site(step string, op errorfs.Op) string {
	return fmt.Sprintf("step %s, operation %d on %s", step, op.Kind, digits.ReplaceAllString(op.Path, "N"))
}

// changesDisk leaves out the operations that leave a MemFS as it was.
func changesDisk(op errorfs.Op) bool {
	return op.Kind.ReadOrWrite() == errorfs.OpIsWrite &&
		!slices.Contains([]errorfs.OpKind{errorfs.OpFileClose, errorfs.OpFilePreallocate, errorfs.OpFileSyncTo}, op.Kind)
}

func TestCrashAtAnyOperationLosesNothingAcknowledged(t *testing.T) {
	rounds := 1
	if *soak {
		rounds = 20
	}
	// Keeping 100% of the unsynced data models the death of the process without a loss of
	// power.
	for _, percent := range []int{0, 50, 100} {
		for seed := range uint64(rounds) {
			t.Run(fmt.Sprintf("unsynced=%d%%/seed=%d", percent, seed), func(t *testing.T) {
				t.Parallel()
				bubble.Run(t, func(t *testing.T) {
					crashEverywhere(t, vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(seed, 1))})
				})
			})
		}
	}
}

func crashEverywhere(t *testing.T, cfg vfs.CrashCloneCfg) {
	type crash struct {
		progress
		site string
		disk vfs.FS
	}
	var (
		mu      sync.Mutex
		now     progress
		crashes []crash
	)
	mem := vfs.NewCrashableMem()
	disk := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		// Without unsynced data, nothing changes from one sync to the next.
		if isSync(op) || changesDisk(op) && cfg.UnsyncedDataPercent > 0 {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, crash{now, site(now.step, op), mem.CrashClone(cfg)})
		}
		return nil
	}))
	check(t, live(disk, func(p progress) {
		mu.Lock()
		defer mu.Unlock()
		now = p
		crashes = append(crashes, crash{progress{p.step, p.before, p.before}, "step " + p.step, mem.CrashClone(cfg)})
	}))
	// Many operations leave the same files. The first such crash in a step allows the fewest results.
	seen := map[string]bool{}
	for _, c := range crashes {
		key := c.step + fmt.Sprint(fingerprint(t, c.disk, "/"))
		if seen[key] {
			continue
		}
		if seen[key] = true; len(seen)%bubble.Size(1, 4) != 0 {
			continue
		}
		if err := c.verify(c.disk); err != nil {
			t.Fatalf("after a crash before %s: %v", c.site, err)
		}
	}
	t.Logf("%d crashes, of which %d differ", len(crashes), len(seen))
}

// fault fails the nth operation at a site. If lasts is set, it also fails every later write.
type fault struct {
	site  string
	n     int
	lasts bool
}

// faultyDisk counts the operations at each site, and fails one.
type faultyDisk struct {
	fault
	mu     sync.Mutex
	now    progress
	counts map[string]int
	struck bool
}

func (d *faultyDisk) announce(p progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.now = p
}

func (d *faultyDisk) wrap(disk vfs.FS) vfs.FS {
	d.counts = map[string]int{}
	return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		here := site(d.now.step, op)
		d.counts[here]++
		strikes := here == d.site && d.counts[here] == d.n
		if d.struck = d.struck || strikes; strikes || d.struck && d.lasts && changesDisk(op) {
			return syscall.ENOSPC
		}
		return nil
	}))
}

// faults lists every operation for a soak, and otherwise one at each site.
func (d *faultyDisk) faults() []fault {
	var all []fault
	for i, site := range slices.Sorted(maps.Keys(d.counts)) {
		count := d.counts[site]
		if !*soak {
			all = append(all, fault{site, 1 + i%count, i%2 == 0})
			continue
		}
		for n := 1; n <= count; n++ {
			all = append(all, fault{site, n, false}, fault{site, n, true})
		}
	}
	return all
}

func (d *faultyDisk) expectReported(t *testing.T, err error) {
	t.Helper()
	if err != nil && (!errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), testDir) || errors.Is(err, ErrDamaged)) {
		t.Errorf("%+v was reported as: %v", d.fault, err)
	}
}

// A fault may go unreported only if it did no harm, and then every step has been acknowledged
// and is checked. The synctest bubble detects hangs and leaked goroutines.
func TestFaultAtAnyOperationLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	var counter faultyDisk
	check(t, live(counter.wrap(vfs.NewMem()), counter.announce))
	faults, reported := counter.faults(), 0
	if !*soak {
		rand.New(rand.NewPCG(1, 1)).Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		faults = faults[:len(faults)/bubble.Size(1, 4)]
	}
	for _, f := range faults {
		bubble.Run(t, func(t *testing.T) {
			mem, d := vfs.NewCrashableMem(), &faultyDisk{fault: f}
			err := live(d.wrap(mem), d.announce)
			if d.expectReported(t, err); err != nil {
				reported++
			}
			for _, after := range []vfs.FS{mem.CrashClone(vfs.CrashCloneCfg{}), mem} {
				if err := d.now.verify(after); err != nil {
					t.Errorf("after %+v: %v", f, err)
				}
			}
		})
	}
	if t.Logf("%d faults, %d reported", len(faults), reported); reported < len(faults)/2 {
		t.Error("most faults were never reached")
	}
}

// unrecovered returns a disk that crashed between an install and its reset.
func unrecovered(t *testing.T) (*vfs.MemFS, progress) {
	var (
		crashed *vfs.MemFS
		then    progress
	)
	mem := vfs.NewCrashableMem()
	check(t, live(mem, func(p progress) {
		if strings.Contains(p.step, "reset") {
			crashed, then = mem.CrashClone(vfs.CrashCloneCfg{}), progress{p.step, p.before, p.before}
		}
	}))
	return crashed, then
}

func reopen(disk vfs.FS) error {
	s, err := Open(testDir, Options{FS: disk, Memory: MinMemory})
	if err != nil {
		return err
	}
	return errors.Join(s.Close(), s.Err())
}

func TestFaultDuringRecoveryLosesNothing(t *testing.T) {
	t.Parallel()
	crashed, then := unrecovered(t)
	var counter faultyDisk
	check(t, reopen(counter.wrap(crashed.CrashClone(vfs.CrashCloneCfg{}))))
	for i, f := range counter.faults() {
		bubble.Run(t, func(t *testing.T) {
			mem, d := crashed.CrashClone(vfs.CrashCloneCfg{}), &faultyDisk{fault: f}
			d.expectReported(t, reopen(d.wrap(mem)))
			after := mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(uint64(i), 2))})
			if err := then.verify(after); err != nil {
				t.Errorf("after %+v: %v", f, err)
			}
		})
	}
}

// A restart without a loss of power sees a flush that was written and never synced. The log
// must not be truncated until that flush is durable.
func TestPowerLossAfterARestartFindsTheStateThatTheRestartSaw(t *testing.T) {
	var failing atomic.Bool
	mem := vfs.NewCrashableMem()
	s := open(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing.Load() && isSync(op) && strings.Contains(op.Path, "state/MANIFEST") {
			return syscall.EIO
		}
		return nil
	})))
	check(t, s.Log().Append(hard(1, 1, 5), entries(1, 5, 1, 10)))
	check(t, commit(s.State(), at(5, 1), map[string]string{"k": "v"}))
	if failing.Store(true); s.State().Flush() == nil {
		t.Fatal("the flush was acknowledged")
	}
	check(t, s.Close())

	s = open(t, mem)
	check(t, s.Truncate(t.Context(), 5))
	check(t, s.Log().Append(nil, entries(6, 6, 1, 10)))
	expectContents(t, open(t, mem.CrashClone(vfs.CrashCloneCfg{})).State(), map[string]string{"k": "v"})
}

func TestFailedDiskIsLeftAloneAndStallsNoWriter(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		mem, fail := vfs.NewMem(), make(chan struct{})
		s := open(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileWrite && path.Ext(op.Path) == ".sst" {
				<-fail
				return syscall.EIO
			}
			return nil
		})))
		// Both writers go on until they stall behind a flush that does not end.
		errs := make(chan error)
		for _, write := range []func(uint64) error{
			func(i uint64) error { return s.Log().Append(nil, entries(i, i, 1, 10_000)) },
			func(i uint64) error {
				return commit(s.State(), at(i, 1), map[string]string{fmt.Sprint(i): strings.Repeat("v", 10_000)})
			},
		} {
			go func() {
				var err error
				for i := uint64(1); err == nil; i++ {
					err = write(i)
				}
				errs <- err
			}()
		}
		synctest.Wait()
		before := fingerprint(t, mem, testDir)
		close(fail)
		<-s.Failed()
		for _, err := range []error{<-errs, <-errs, s.Err(), s.State().Flush(), s.Truncate(t.Context(), 1), seat(s, 1), s.SetAside()} {
			if !errors.Is(err, syscall.EIO) {
				t.Errorf("got %v, want the disk's error", err)
			}
		}
		check(t, s.Close())
		expectUntouched(t, mem, testDir, before)
	})
}
