package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// witness sees every worker, and fails the test if two serve a shard at once.
type witness struct {
	t      *testing.T
	mu     sync.Mutex
	latest map[string]turn
}

type turn struct {
	worker string
	token  uint64
	err    func() error // That of its context.
}

func (w *witness) worker(name string) role {
	return worker{name, func(ctx context.Context, shard string, fence kv.Fence) {
		w.mu.Lock()
		if last, ok := w.latest[shard]; ok && (last.err() == nil || last.token >= fence.Token) {
			w.t.Errorf("%s serves %s with token %d, and %s did with %d until: %v", name, shard, fence.Token, last.worker, last.token, last.err())
		}
		w.latest[shard] = turn{name, fence.Token, ctx.Err}
		w.mu.Unlock()
		<-ctx.Done()
	}}.work
}

// loads returns how many shards each worker is serving.
func (w *witness) loads() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	loads := map[string]int{}
	for _, turn := range w.latest {
		if turn.err() == nil {
			loads[turn.worker]++
		}
	}
	return loads
}

func TestEveryShardHasOneWorkerThroughFaults(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		w := &witness{t: t, latest: map[string]turn{}}
		launch := func(host string, r role) { t.Cleanup(start(t.Context(), c.Client(host), r)) }
		settles := func(workers ...string) {
			t.Helper()
			want := map[string]int{}
			for _, name := range workers {
				want[name] = len(shards) / len(workers)
			}
			c.Eventually("the shards to be spread evenly", func() bool { return maps.Equal(w.loads(), want) })
		}
		c.Found("a", "b", "c")
		launch("first", control)
		launch("ann", w.worker("ann"))
		settles("ann")
		launch("second", control)

		c.Pause("ann") // It does not hear that it must give up half its shards.
		launch("bob", w.worker("bob"))
		settles("bob")
		c.Resume("ann")
		settles("ann", "bob")

		c.Pause("first")
		launch("cat", w.worker("cat"))
		settles("ann", "bob", "cat")
		c.Resume("first")

		leader := c.Leader()
		c.Crash(leader)
		c.Isolate("second", "bob")
		settles("ann", "cat")
		c.Start(leader)
		c.Heal()
		settles("ann", "bob", "cat")

		c.KillObserver("cat")
		leader = c.Leader()
		c.Pause(leader)
		settles("ann", "bob")
		c.Resume(leader)
	})
}

func TestAnAssignmentNeedsTheFenceAndACurrentLayout(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		ctx, keys := t.Context(), c.Node("a").KV()
		layout := func() kv.Page { return must(keys.Range(ctx, kv.Range{Keys: kv.Prefix(layoutPrefix)})) }
		wantWorkers := func(want ...string) {
			t.Helper()
			if _, assigned := readLayout(layout()); !slices.Equal(slices.Compact(slices.Sorted(maps.Values(assigned))), want) {
				t.Fatalf("the assignments are %v, want the workers %v", assigned, want)
			}
		}
		elect := func(on cluster) kv.Fence {
			return must(lock.NewElection(on.KV(), electionName).Campaign(ctx, must(on.Leases().NewSession(ctx, ttl)), nil)).Fence()
		}
		must(keys.Put(ctx, workersPrefix+"ann", nil))
		old, onlyAnn := c.Client("old"), layout()
		oldFence := elect(old)

		// The controller is paused as it sends a transaction whose conditions will still hold.
		c.Pause("old")
		late := make(chan error)
		go func() { late <- assign(ctx, old.KV(), onlyAnn, oldFence) }()
		fence := elect(c.Node("a"))
		time.Sleep(time.Second)
		c.Resume("old")
		if err := <-late; !errors.Is(err, kv.ErrFenced) {
			t.Errorf("the deposed controller got %v", err)
		}
		wantWorkers()

		must(keys.Delete(ctx, workersPrefix+"ann"))
		must(0, assign(ctx, keys, onlyAnn, fence))
		wantWorkers()
		must(keys.Put(ctx, workersPrefix+"bob", nil))
		must(0, assign(ctx, keys, layout(), fence))
		must(keys.Put(ctx, workersPrefix+"ann", nil))
		must(0, assign(ctx, keys, onlyAnn, fence))
		wantWorkers("bob")
	})
}
