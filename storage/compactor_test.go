package storage

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
)

// churned is a store on fake time, and the keys that it should hold.
type churned struct {
	*testing.T
	*Store
	disk vfs.FS
	want map[string]string
}

func onChurned(t *testing.T, name string, test func(*churned)) {
	t.Run(name, func(t *testing.T) {
		bubble.Run(t, func(t *testing.T) {
			c := &churned{T: t, disk: vfs.NewMem(), want: map[string]string{}}
			c.open()
			test(c)
			check(t, c.Err())
			expectContents(t, c.State(), c.want)
		})
	})
}

func (c *churned) open() {
	s, err := Open(testDir, Options{FS: c.disk, Memory: 32 << 20, Series: [][]byte{[]byte("q/")}})
	check(c, err)
	c.Cleanup(func() { _ = s.Close() })
	c.Store = s
}

// write commits a batch of n writes. An empty value is a deletion.
func (c *churned) write(n int, write func(i int) (key, value string)) {
	b := c.State().NewBatch()
	for i := range n {
		if key, value := write(i); value == "" {
			check(c, b.Delete([]byte(key)))
			delete(c.want, key)
		} else {
			check(c, b.Set([]byte(key), []byte(value)))
			c.want[key] = value
		}
	}
	check(c, b.Commit(at(1, 1)))
}

func numbered(prefix, value string) func(int) (string, string) {
	return func(i int) (string, string) { return fmt.Sprintf("%s%06d", prefix, i), value }
}

func (c *churned) deletePrefix(prefix string) {
	b := c.State().NewBatch()
	check(c, b.DeleteRange([]byte(prefix), rsm.PrefixEnd([]byte(prefix))))
	check(c, b.Commit(at(1, 1)))
	for key := range c.want {
		if strings.HasPrefix(key, prefix) {
			delete(c.want, key)
		}
	}
}

func (c *churned) idle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// steps returns how many items pebble steps over to scan q/, unseen by the compactor.
func (c *churned) steps() uint64 {
	it, err := c.State().db.NewIter(bounds([]byte("q/"), []byte("q0")))
	check(c, err)
	defer func() { check(c, it.Close()) }()
	for more := it.First(); more; {
		more = it.Next()
	}
	return stepped(it)
}

func (c *churned) tableBytes() (total int64) {
	dir := c.disk.PathJoin(testDir, currentName, stateName)
	names, err := c.disk.List(dir)
	check(c, err)
	for _, name := range names {
		if info, err := c.disk.Stat(c.disk.PathJoin(dir, name)); err == nil && isTable(name) {
			total += info.Size()
		}
	}
	return total
}

// recreate puts and deletes one key many times.
func recreate(c *churned) {
	c.write(2000, func(i int) (string, string) { return "q/0", strings.Repeat("v", 1-i%2) })
}

func TestSlowReadsBecomeFast(t *testing.T) {
	const n = 1000
	queue := func(c *churned) {
		c.write(n, numbered("q/", "v"))
		c.write(n, numbered("q/", ""))
	}
	churns := map[string]func(*churned){
		"a queue":       queue,
		"a hot key":     func(c *churned) { c.write(n, func(i int) (string, string) { return "q/0", fmt.Sprint(i) }) },
		"a deleted key": recreate,
		"a deleted range": func(c *churned) {
			c.write(n, numbered("q/0", "v"))
			c.deletePrefix("q/0")
		},
		// Pebble's own rules pass over a table in which so few of the entries are tombstones.
		"tombstones in a large table": func(c *churned) {
			c.write(n/5, numbered("q/", ""))
			c.write(5*n, numbered("q/z", strings.Repeat("v", 100)))
			check(c, c.State().Flush())
		},
	}
	for name, churn := range churns {
		onChurned(t, name, func(c *churned) {
			c.write(1, numbered("q/live", "v"))
			churn(c)
			live := uint64(len(c.want))
			if steps := c.steps(); steps < live+n/5 {
				c.Fatalf("a scan of %d keys takes only %d steps to begin with", live, steps)
			}
			for range skippedPerRound / (n / 5) * 2 {
				check(c, c.State().Scan([]byte("q/"), []byte("q0"), func(key, _ []byte) bool { return string(key) < "q/live" }))
			}
			if c.idle(time.Second); c.steps() > live+1 { // A flush keeps one tombstone for a key.
				c.Errorf("a scan of %d keys still takes %d steps", live, c.steps())
			}
		})
	}
}

func TestEveryKindOfReadIsNoticed(t *testing.T) {
	all := func(_, _ []byte) bool { return true }
	reads := map[string]func(rsm.Reader) error{
		"Scan": func(r rsm.Reader) error { return r.Scan([]byte("q/"), []byte("q0"), all) },
		"ScanBack": func(r rsm.Reader) error {
			return r.ScanBack([]byte("a"), []byte("z"), func(_, _ []byte) bool { return false })
		},
		"Get": func(r rsm.Reader) error {
			_, _, err := r.Get([]byte("q/0"))
			return err
		},
	}
	for name, read := range reads {
		for _, inView := range []bool{false, true} {
			onChurned(t, fmt.Sprint(name, ", in a view: ", inView), func(c *churned) {
				c.write(1, numbered("p", "v"))
				recreate(c)
				var r rsm.Reader = c.State()
				if inView {
					view, err := c.State().View()
					check(c, err)
					r = view
				}
				for range 5 * missesPerSample {
					check(c, read(r))
				}
				if c.idle(time.Second); c.steps() > 1 {
					c.Errorf("a read still takes %d steps", c.steps())
				}
			})
		}
	}
}

func TestAStateWithNothingDeletedIsLeftAlone(t *testing.T) {
	onChurned(t, "reads", func(c *churned) {
		c.write(1000, numbered("q/", "v"))
		for range 20 {
			check(c, c.State().Scan([]byte("q/"), []byte("q0"), func(_, _ []byte) bool { return true }))
		}
		if c.idle(time.Hour); c.tableBytes() > 0 {
			c.Error("the memtable was flushed")
		}
	})
}

func TestAnIdleStateGivesBackTheSpaceOfDeletedKeys(t *testing.T) {
	const keys, size = 100, 10 << 10
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	deletions := map[string]struct {
		delete func(*churned)
		within time.Duration
	}{
		"a range":          {func(c *churned) { c.deletePrefix("q/") }, time.Minute},
		"many keys":        {func(c *churned) { c.write(manyDeletions, numbered("q/", "")) }, time.Minute},
		"a few large keys": {func(c *churned) { c.write(keys, numbered("q/", "")) }, fewDeletionsDelay + time.Minute},
		"before a restart": {func(c *churned) {
			c.deletePrefix("q/")
			check(c, c.Close())
			c.open()
		}, time.Minute},
	}
	for name, d := range deletions {
		for _, level := range []int{0, bottomLevel} {
			onChurned(t, fmt.Sprint(name, " in level ", level), func(c *churned) {
				c.write(keys, numbered("q/", string(noise)))
				c.write(10, numbered("kept", "v"))
				if check(c, c.State().Flush()); level > 0 {
					check(c, c.State().compactor.compact(c.Context(), span{"a", "z"}))
				}
				if c.idle(time.Hour); c.tableBytes() < keys*size {
					c.Fatalf("the tables have only %d bytes to begin with", c.tableBytes())
				}
				d.delete(c)
				if c.idle(d.within); c.tableBytes() > size {
					c.Errorf("the tables still have %d bytes", c.tableBytes())
				}
			})
		}
	}
}

func TestOnlyACompactionThatFreesEnoughIsChosen(t *testing.T) {
	data := tableSummary{span: span{"a", "z"}, level: bottomLevel, size: 1000, entries: 100}
	deleting := func(lower, upper string, bytes uint64) tableSummary {
		return tableSummary{span: span{lower, upper}, level: 5, size: 1, entries: 1, deletions: 1, deletedBelow: bytes}
	}
	for name, c := range map[string]struct {
		tables []tableSummary
		want   span
	}{
		"enough":                {[]tableSummary{deleting("b", "c", 300), data}, span{"b", "c"}},
		"too small a share":     {[]tableSummary{deleting("b", "c", 200), data}, span{}},
		"too few bytes":         {[]tableSummary{deleting("b", "c", 9)}, span{}},
		"enough together":       {[]tableSummary{deleting("b", "d", 100), deleting("c", "e", 200), data}, span{"c", "e"}},
		"in different tables":   {[]tableSummary{deleting("b", "c", 100), deleting("c", "e", 200), data}, span{}},
		"after one that is not": {[]tableSummary{deleting("b", "c", 100), deleting("x", "y", 300), data}, span{"x", "y"}},
	} {
		if got, found := mostDeleted(c.tables, 10); got != c.want || found != (c.want != span{}) {
			t.Errorf("%s: got %v, %v; want %v", name, got, found, c.want)
		}
	}
}

func TestCloseCancelsTheCompactorsCompactionAndLosesNothing(t *testing.T) {
	var pacing atomic.Pointer[pacer]
	dir, begun := t.TempDir(), make(chan struct{}, 1)
	s, err := Open(dir, Options{FS: heldCompactions(OSFS(), func() {
		rsm.Poke(begun)
		untilCancelled(t, pacing.Load())
	})})
	check(t, err)
	pacing.Store(s.State().pacer)
	c := &churned{T: t, Store: s, want: map[string]string{}}
	c.write(5000, numbered("q/", "v"))
	check(t, s.State().Flush())
	// The deletions are too small a share of their table for pebble to compact it.
	c.write(5000, numbered("q/z", strings.Repeat("v", 100)))
	c.write(200, numbered("q/", ""))
	for range skippedPerRound / 200 {
		check(t, s.State().Scan([]byte("q/"), []byte("q0"), func(_, _ []byte) bool { return false }))
	}
	<-begun
	check(t, s.Close())
	expectContents(t, openAt(t, nil, dir).State(), c.want)
}
