package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// gauge counts things that are under way, and remembers the most.
type gauge struct {
	mu        sync.Mutex
	now, most int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.most = max(g.most, g.now)
}

func (g *gauge) peak() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.most
}

// costly is a machine whose queries take 100 ms, and whose result for any command but the empty one
// has 1 MiB.
type costly struct{ queries, results, uncommitted gauge }

var oneMiB = make([]byte, 1<<20)

func (m *costly) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	if len(command) == 0 {
		return nil, nil
	}
	m.results.add(1)
	m.uncommitted.add(1)
	tx.AfterCommit(func() { m.uncommitted.add(-1) })
	return oneMiB, nil
}

func (m *costly) Query(raftnode.View, []byte) ([]byte, error) {
	m.queries.add(1)
	defer m.queries.add(-1)
	time.Sleep(100 * ms)
	return nil, nil
}

// machineCaller is a node or a client.
type machineCaller interface {
	process
	Propose(context.Context, []byte, ...raftnode.ProposeOption) ([]byte, error)
	Query(context.Context, []byte, ...raftnode.ReadOption) ([]byte, error)
}

func withCostlyMachine(t *testing.T, test func(*testing.T, cluster, *costly, machineCaller)) {
	for _, kind := range []string{"node", "client"} {
		t.Run(kind, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				m := &costly{}
				c.Start("a", largeMemory, func(config *raftnode.Config) { config.Machine, config.Seeds, config.Founders = m, nil, nil })
				c.Ready("a")
				if kind == "node" {
					test(t, c, m, c.Node("a"))
				} else {
					test(t, c, m, c.clientOn("a"))
				}
			})
		})
	}
}

func TestReadsWaitTheirTurnAndDelayNobodyElse(t *testing.T) {
	withCostlyMachine(t, func(t *testing.T, c cluster, m *costly, heavy machineCaller) {
		other, held := c.Client("other"), c.grant("a", time.Minute)
		check(t, other.Ready(c.ctx))
		var callers sync.WaitGroup
		var served, overloaded atomic.Int64
		ctx := within(t, 2050*ms)
		for range 400 {
			callers.Go(func() {
				switch _, err := heavy.Query(ctx, nil); {
				case err == nil:
					served.Add(1)
				case !errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "stopped answering"):
					t.Error(err)
				case errors.Is(err, raftnode.ErrOverloaded) && strings.Contains(err.Error(), "is overloaded"):
					overloaded.Add(1)
				}
			})
		}
		time.Sleep(time.Second)
		if n := m.queries.peak(); n != 4 {
			t.Errorf("%d queries of one caller ran at once", n)
		}
		check(t, errorOf(other.Query(within(t, 150*ms), nil)))
		check(t, errorOf(other.KV().List(within(t, 20*ms), "")))
		check(t, errorOf(heavy.Leases().Renew(within(t, 20*ms), held.ID)))
		callers.Wait()
		time.Sleep(200 * ms) // Fake time would stand still if Close waited for a query.
		// Only the queries that were running at the deadline are told nothing but that.
		if served.Load() < 70 || served.Load()+overloaded.Load() < 400-4 {
			t.Errorf("%d queries were served, and %d were told of the overload", served.Load(), overloaded.Load())
		}
	})
}

func TestFewLargeResultsAreUnderWayAtOnce(t *testing.T) {
	withCostlyMachine(t, func(t *testing.T, c cluster, m *costly, caller machineCaller) {
		c.SlowDisk("a", 10*ms)
		var callers sync.WaitGroup
		for range 48 {
			callers.Go(func() {
				if result, err := caller.Propose(c.ctx, []byte("large")); len(result) != len(oneMiB) {
					t.Errorf("a result has %d bytes: %v", len(result), err)
				}
				m.results.add(-1)
			})
		}
		callers.Wait()
		// A caller's results may still be on their way to it when the next are made.
		if n := m.results.peak(); n > 2*16 {
			t.Errorf("%d results of 1 MiB were under way at once", n)
		}
	})
}

func TestUnexpectedlyLargeResultsAreHandedOverInParts(t *testing.T) {
	withCostlyMachine(t, func(t *testing.T, c cluster, m *costly, caller machineCaller) {
		for range 64 {
			check(t, errorOf(caller.Propose(c.ctx, nil)))
		}
		c.SlowDisk("a", 10*ms)
		var callers sync.WaitGroup
		for range 40 {
			callers.Go(func() {
				if err := errorOf(caller.Propose(c.ctx, []byte("large"))); err != nil {
					t.Error(err)
				}
			})
		}
		if callers.Wait(); m.uncommitted.peak() > 16 {
			t.Errorf("%d results of 1 MiB waited for one transaction", m.uncommitted.peak())
		}
	})
}

func TestRenewalDoesNotQueueBehindWritesThatWaitForRoom(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundLarge("a")
		held := c.grant("a", time.Minute)
		c.SlowDisk("a", 100*ms)
		ctx, stop := context.WithCancel(c.ctx)
		var writers sync.WaitGroup
		var written atomic.Int64
		for range 100 {
			writers.Go(func() {
				if _, err := c.Node("a").KV().Put(ctx, "k", oneMiB); err == nil {
					written.Add(1)
				}
			})
		}
		time.Sleep(50 * ms)
		check(t, errorOf(c.Node("a").Leases().Renew(c.ctx, held.ID)))
		if n := written.Load(); n > 64 {
			t.Errorf("the renewal waited for %d writes", n)
		}
		stop()
		writers.Wait()
		c.SlowDisk("a", 0)
	})
}

func liveHeapMiB() int {
	runtime.GC()
	runtime.GC() // This empties the pools of buffers.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc >> 20)
}

// The test measures the heap, so it does not run in parallel with others.
func TestStalledWatchesTakeBoundedMemoryStarveNobodyAndLeaveNoGap(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, kit *raftnodetest.Cluster) {
		c := cluster{kit, t, within(t, time.Minute)}
		c.Found("a")
		cl := c.clientOn("a")
		var watchers sync.WaitGroup
		resume, leave := make(chan struct{}), make(chan struct{})
		for i := range 150 {
			keys, until := cl.KV(), leave
			if i%3 == 0 {
				keys = c.Node("a").KV()
			}
			if i < 6 {
				until = resume
			}
			watchers.Go(func() {
				next := 0
				for update, err := range keys.Watch(c.ctx, "k") {
					if err != nil || update.Interrupted != nil || len(update.Events) > 0 && update.Events[0].Key != fmt.Sprint("k", next) {
						t.Errorf("at key %d, a watch got %d events, %v and %v", next, len(update.Events), update.Interrupted, err)
						return
					}
					if next += len(update.Events); next > 0 {
						if <-until; next == 4 || until == leave {
							return
						}
					}
				}
			})
		}
		live := c.watchKeys(cl, "k")
		time.Sleep(100 * ms)
		before := liveHeapMiB()
		for i := range 4 {
			began := time.Now()
			c.put("a", fmt.Sprint("k", i), string(oneMiB))
			if live.want(kv.EventPut, fmt.Sprint("k", i)); time.Since(began) > 500*ms {
				t.Errorf("a write took %v to reach the live watch", time.Since(began))
			}
		}
		time.Sleep(time.Second)
		if grown := liveHeapMiB() - before; grown > 64 {
			t.Errorf("the stalled watches took %d MiB", grown)
		}
		close(resume)
		close(leave)
		watchers.Wait()
	})
}
