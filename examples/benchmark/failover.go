package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// writesBeforeStop is how many writes warm the writer up before the leader stops.
const writesBeforeStop = 100

// writeGap returns the longest that one writer goes without an acknowledgement
// while the leader is stopped, and how many of its tries fail.
//
// The time is measured from the last acknowledgement before the stop until a write that
// began after the stop had finished is acknowledged. A failed write is tried again a
// millisecond later. Afterwards a survivor must hold every write.
//
// A hard stop is that of a process that dies: its connections close and its
// port refuses new ones. The peers then wait out their election timeout,
// while quorate takes the refused connection as a reason to campaign.
func writeGap(stop func(stopper, context.Context, node) error) measurement {
	return on(func(ctx context.Context, c stopper, opts options) ([]float64, error) {
		doomed, err := establishWithKeys(ctx, c, opts.preload)
		if err != nil {
			return nil, err
		}
		w := gapWriter{cluster: c, doomed: doomed, workload: newWorkload(1)}
		for range writesBeforeStop {
			if err := w.write(ctx); err != nil {
				return nil, err
			}
		}
		if w.failed > 0 {
			return nil, fmt.Errorf("%d writes failed before the leader stopped, one with: %w", w.failed, w.lastErr)
		}

		var stopped atomic.Bool
		var gap time.Duration
		group, groupCtx := errgroup.WithContext(ctx)
		group.Go(func() error {
			for last := false; !last; {
				last = stopped.Load()
				start := time.Now()
				if err := w.write(groupCtx); err != nil {
					return err
				}
				gap = max(gap, time.Since(start))
			}
			return nil
		})
		group.Go(func() error {
			defer stopped.Store(true)
			return stop(c, groupCtx, doomed)
		})
		if err := group.Wait(); err != nil {
			return nil, err
		}
		return []float64{gap.Seconds(), float64(w.failed)}, w.check(ctx)
	})
}

// silentLeader is the p50 and p99 of the write gap, in election timeouts, when the leader's machine
// loses power: no connection closes, and none is refused. Each trial has a new cluster. A few run
// at once, since they mostly wait.
var silentLeader = measurement{
	suits: goSilent.suits, exact: true, extra: 10 * time.Minute,
	apart: func(ctx context.Context, s system, place site, opts options) ([]float64, error) {
		opts.preload = 0
		gaps := make([]time.Duration, opts.trials)
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(3)
		for i := range gaps {
			group.Go(func() error {
				return s.use(ctx, place.root, "silent-leader", func(ctx context.Context, c cluster) error {
					c.network().use(0)
					values, err := goSilent.take(ctx, c, opts)
					if err == nil {
						gaps[i] = time.Duration(values[0] * float64(time.Second))
					}
					return err
				})
			})
		}
		err := group.Wait()
		slices.Sort(gaps)
		return []float64{float64(percentile(gaps, 50)) / float64(electionTimeout), float64(percentile(gaps, 99)) / float64(electionTimeout)}, err
	},
}

var goSilent = writeGap(func(c stopper, ctx context.Context, n node) error {
	c.network().silence(c.address(n))
	return c.halt(ctx, n)
})

// A gapWriter writes one new key after another, each until it is acknowledged.
type gapWriter struct {
	cluster  stopper
	doomed   node
	workload workload

	acknowledged []string
	failed       int
	lastErr      error
}

func (w *gapWriter) write(ctx context.Context) error {
	key, value := fmt.Sprintf("gap/%d", len(w.acknowledged)), w.workload.value()
	err := until(ctx, "a write succeeds", func() (bool, error) {
		if err := w.cluster.putDespite(ctx, w.doomed, key, value); err != nil {
			w.failed++
			w.lastErr = err
			return false, nil
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("%w; the last try failed with: %w", err, w.lastErr)
	}
	w.acknowledged = append(w.acknowledged, key)
	return nil
}

func (w *gapWriter) check(ctx context.Context) error {
	leader, err := findLeader(ctx, w.cluster)
	if err != nil {
		return err
	}
	if leader == w.doomed {
		return fmt.Errorf("%v still leads after it was stopped", leader)
	}
	if err := replicate(ctx, w.cluster, leader, "survived", []node{leader}); err != nil {
		return err
	}
	for _, key := range w.acknowledged {
		held, err := w.cluster.holds(ctx, leader, key)
		if err != nil {
			return err
		}
		if !held {
			return fmt.Errorf("the acknowledged write of %q is lost", key)
		}
	}
	return nil
}
