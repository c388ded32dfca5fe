package raftnode_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// trial is one run of a scenario in which the disk of host "v" fills up at some point.
type trial struct {
	cluster
	// alive ends when v's node does.
	alive        context.Context //nolint:containedctx // It saves passing one to every step.
	acknowledged []string
	// diskIsDead is set once every operation on v's disk fails.
	diskIsDead atomic.Bool
}

func (tr *trial) start() error {
	node, err := tr.TryStart("v", func(config *raftnode.Config) {
		if !slices.Contains(tr.Running(), "a") {
			config.Seeds = nil
		}
	})
	if err != nil {
		tr.alive = nil
		return err
	}
	alive, end := context.WithCancel(tr.ctx)
	go func() { <-node.Done(); end() }()
	tr.alive = alive
	return nil
}

func (tr *trial) restart() error {
	if err := tr.Node("v").Close(); err != nil {
		tr.alive = nil
		return err
	}
	return tr.start()
}

// write writes enough for the Raft log to be truncated.
func (tr *trial) write() error {
	if err := tr.Node("v").Ready(tr.alive); err != nil {
		return err
	}
	for range 6 {
		key, doomed := fmt.Sprint("k", len(tr.acknowledged)), tr.diskIsDead.Load()
		if _, err := tr.Node("v").KV().Put(tr.alive, key, []byte(key)); err != nil {
			return err
		}
		if doomed {
			tr.t.Fatalf("%s was acknowledged by a voter that could not have written it", key)
		}
		tr.acknowledged = append(tr.acknowledged, key)
	}
	time.Sleep(100 * ms)
	return nil
}

func (tr *trial) wait(op *membership.Operation, err error) error {
	if err != nil {
		return err
	}
	return op.Wait(tr.alive)
}

func (tr *trial) add() error    { return tr.wait(tr.members("a").Add(tr.alive, "v")) }
func (tr *trial) remove() error { return tr.wait(tr.members("a").Remove(tr.alive, "v")) }

// story runs v's node through the scenario. If it has company, "a" has founded the cluster.
type story struct {
	company bool
	steps   []func(*trial) error
}

var stories = map[string]story{
	"alone": {false, []func(*trial) error{(*trial).start, (*trial).write, (*trial).restart, (*trial).write}},
	"joining, leaving and returning": {true, []func(*trial) error{
		(*trial).start, (*trial).add, (*trial).write, (*trial).remove, (*trial).add, (*trial).write,
	}},
}

// tell runs the scenario, and fails the disk operation with the given number, and all later ones if
// the fault is lasting. It returns how many operations there were.
func (s story) tell(t *testing.T, failing int64, lasting bool) (operations int64) {
	raftnodetest.Run(t, func(t *testing.T, kit *raftnodetest.Cluster) {
		tr := &trial{cluster: cluster{kit, t, within(t, time.Minute)}}
		if tr.KeepLog(2); s.company {
			tr.Found("a")
		}
		var count atomic.Int64
		tr.FailDisk("v", func(string) error {
			if n := count.Add(1); n == failing || n > failing && lasting {
				tr.diskIsDead.Store(lasting)
				return syscall.ENOSPC
			}
			return nil
		})
		for _, step := range s.steps {
			err := step(tr)
			if err == nil {
				continue // Some operations, such as a removal, may fail without harm.
			}
			if tr.alive != nil {
				err = tr.awaitStop("v")
			}
			wantError(t, err, syscall.ENOSPC)
			if wantWords(t, err.Error(), `"/data"`); strings.Contains(err.Error(), "panic") || errors.Is(err, raftnode.ErrDamaged) {
				t.Fatalf("a full disk was reported as: %v", err)
			}
			break
		}
		operations = count.Load()

		if slices.Contains(tr.Running(), "v") {
			tr.Kill("v")
		}
		if tr.FailDisk("v", nil); failing%2 == 0 {
			tr.CopyDisk("v", "v") // It loses power too.
		}
		if check(t, tr.start()); s.company {
			check(t, tr.add())
		}
		tr.Ready("v")
		for _, key := range tr.acknowledged {
			tr.wantValue("v", key, key)
		}
		tr.put("v", "afterwards", "")
	})
	return operations
}

// Without -soak, only a sample of the operations is tried.
func TestDiskThatFailsAtAnyOperationStopsTheNodeAndLosesNothing(t *testing.T) {
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			operations, stride := s.tell(t, 0, false), int64(bubble.Size(31, 157))
			if *soak {
				stride = 1
			}
			t.Logf("%d operations", operations)
			for failing := int64(1); failing <= operations; failing += stride {
				for _, lasting := range []bool{false, true} {
					t.Run(fmt.Sprintf("operation=%d/lasting=%t", failing, lasting), func(t *testing.T) { s.tell(t, failing, lasting) })
				}
			}
		})
	}
}

func TestLeaderWhoseDiskFailsUnderLoadStopsWithTheCauseAndIsReplaced(t *testing.T) {
	seeded(t, 6, 200, func(t *testing.T, c cluster, random *rand.Rand) {
		c.Found("a", "b", "c")
		c.lead("a")
		load := c.write(ms / 2)
		time.Sleep(5*ms + time.Duration(random.IntN(1000))*time.Microsecond)
		c.FailDisk("a", func(string) error { return syscall.EIO })
		err := c.awaitStop("a")
		if wantError(t, err, syscall.EIO); !strings.HasSuffix(err.Error(), "then start the node again") {
			t.Fatalf("the node stopped with: %v", err)
		}
		c.put("b", "k", "v")
		c.Crash("a")
		c.Start("a")
		load.verify("a", "b")
	})
}

func TestNodeThatWaitsForASeatStopsWhenItsDiskFails(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.Start("b")
		time.Sleep(time.Second)
		c.FailDisk("b", func(string) error { return syscall.EIO })
		wantError(t, c.Node("b").PurgeSetAside(), syscall.EIO)
		wantError(t, c.awaitStop("b"), syscall.EIO)
	})
}

// filled returns the directory of a lone node that holds some values.
func filled(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	node, random := start(t, raftnode.Config{Dir: dir}), rand.NewChaCha8([32]byte{})
	for i := range 40 {
		value := make([]byte, 2<<10)
		_, _ = random.Read(value)
		check(t, errorOf(node.KV().Put(within(t, time.Minute), fmt.Sprint("k", i), value)))
	}
	check(t, node.Close())
	return dir
}

func TestDamageIsReportedWithTheFileAndTheRemedy(t *testing.T) {
	t.Parallel()
	sound := filled(t)
	alter := func(data []byte) []byte { data[len(bytes.TrimRight(data, "\x00"))/2] ^= 1; return data }
	for name, test := range map[string]struct {
		pattern string
		spoil   func([]byte) []byte
	}{
		"a value is altered":        {"current/state/*.sst", alter},
		"a table is cut short":      {"current/state/*.sst", func(data []byte) []byte { return data[:len(data)/2] }},
		"a log entry is altered":    {"current/log/*.log", alter},
		"the manifest is altered":   {"current/state/MANIFEST-*", func(data []byte) []byte { data[10] ^= 1; return data }},
		"the identity is altered":   {"IDENTITY", alter},
		"the identity is cut short": {"IDENTITY", func([]byte) []byte { return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.CopyFS(dir, os.DirFS(sound)))
			paths, err := filepath.Glob(filepath.Join(dir, test.pattern))
			check(t, err)
			var largest string
			var content []byte
			for _, path := range paths {
				data, err := os.ReadFile(path)
				if check(t, err); len(data) > len(content) {
					largest, content = path, data
				}
			}
			check(t, os.WriteFile(largest, test.spoil(content), 0o600))

			node, err := raftnode.Start(t.Context(), raftnode.Config{Dir: dir})
			if err == nil {
				defer node.Close()
				wantError(t, errorOf(node.KV().List(within(t, time.Minute), "")), raftnode.ErrDamaged)
				<-node.Done()
				err = node.Err()
			}
			wantError(t, err, raftnode.ErrDamaged)
			wantWords(t, err.Error(), dir, filepath.Base(largest), "move the directory away", "restore a backup")
		})
	}
}

// The times tried cover the founding and the first election, and then a restart while the peers do
// not answer.
func TestCloseAtAnyMomentOfAStartOrAnElectionTakesNoTime(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		hosts := []string{"a", "b", "c"}
		closeAfter := func(d time.Duration, hosts ...string) {
			for _, host := range hosts {
				c.Start(host, func(config *raftnode.Config) { config.Founders = []string{"a", "b", "c"} })
			}
			time.Sleep(d)
			began := time.Now()
			for _, host := range hosts {
				check(t, c.Node(host).Close())
			}
			if took := time.Since(began); took > 0 {
				t.Fatalf("closing %v after the start took %v", d, took)
			}
		}
		for d := time.Duration(0); d < 16*ms; d += time.Duration(bubble.Size(1, 2)) * ms {
			closeAfter(d, hosts...)
		}
		c.Start("b")
		c.Start("c")
		c.Isolate("a")
		for _, d := range []time.Duration{0, ms, 500 * ms, 2500 * ms} {
			closeAfter(d, "a")
		}
		c.Heal()
		c.Start("a")
		c.Ready(hosts...)
	})
}

func TestCloseStraightAfterStartLeavesNoFileOrPort(t *testing.T) {
	config := raftnode.Config{Dir: t.TempDir()}
	openFiles := func() []string {
		links, _ := filepath.Glob("/proc/self/fd/*")
		return slices.DeleteFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return !strings.HasPrefix(target, config.Dir)
		})
	}
	for range 5 {
		node := start(t, config)
		if runtime.GOOS == "linux" && len(openFiles()) == 0 {
			t.Fatal("a running node seems to have no file open")
		}
		check(t, node.Close())
		if left := openFiles(); len(left) > 0 {
			t.Fatalf("%v are still open", left)
		}
		config.Listen = node.Status().Address
	}
	check(t, start(t, config).Ready(within(t, time.Minute)))
}

// The node catches up a moment before it stops counting itself as stalled.
func TestReadyReturnsOnceAStalledDiskRecovers(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.SlowDisk("b", 3050*ms)
		c.put("a", "k", "v")
		c.awaitWaiting("b", "its disk")
		c.SlowDisk("b", 0)
		check(t, c.Node("b").Ready(within(t, 5*time.Second)))
	})
}
