package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

// puts measures writes of random keys, starting from an empty store.
//
// The work is not alike. quorate and etcd apply a put to a store on disk, with
// its history, while hashicorp/raft and dragonboat apply it to a Go map.
func puts(callers int) measurement {
	return on(func(ctx context.Context, c cluster, opts options) ([]float64, error) {
		tuneFor(c, callers)
		return throughput(ctx, c, callers, opts.duration, func(ctx context.Context, leader node, w workload) error {
			return c.put(ctx, leader, w.key(), w.value())
		})
	})
}

// grants measures the granting of leases, none of which ends during the run.
func grants(callers int) measurement {
	return on(func(ctx context.Context, c granter, opts options) ([]float64, error) {
		return throughput(ctx, c, callers, opts.duration, func(ctx context.Context, leader node, _ workload) error {
			return c.grant(ctx, leader, time.Hour+2*opts.duration)
		})
	})
}

// throughput returns the rate of calls at the leader, and their p50 and p99.
//
// Each caller makes its next call as soon as the last has returned. Measuring starts after a
// warm-up of a fifth of the duration. The rate counts the calls that return within the
// duration. The latencies also include the calls still under way at its end, so that a stall
// at the end is not missed.
func throughput(ctx context.Context, c cluster, callers int, duration time.Duration, call func(context.Context, node, workload) error) ([]float64, error) {
	leader, err := establish(ctx, c)
	if err != nil {
		return nil, err
	}
	return throughputAt(ctx, c, leader, callers, duration, call)
}

// throughputAt is throughput on a cluster that is running already.
func throughputAt(ctx context.Context, c cluster, leader node, callers int, duration time.Duration, call func(context.Context, node, workload) error) ([]float64, error) {
	workloads := make([]workload, callers)
	for i := range workloads {
		workloads[i] = newWorkload(i)
	}

	start := time.Now().Add(duration / 5)
	tallies := make([]tally, callers)
	var wg sync.WaitGroup
	for i, w := range workloads {
		wg.Go(func() {
			// A context for each caller keeps them from contending for its lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			tallies[i] = closedLoop(start, start.Add(duration), func() error {
				if err := ctx.Err(); err != nil {
					return err // Not every system's calls take a context.
				}
				return call(ctx, leader, w)
			})
		})
	}
	wg.Wait()

	figures, err := summarize(tallies, duration)
	if err != nil {
		return nil, err
	}
	return figures, replicate(ctx, c, leader, "finished", founders)
}

// A tally is what one caller saw.
type tally struct {
	inTime    int
	latencies []time.Duration
	err       error
}

func closedLoop(start, end time.Time, call func() error) (t tally) {
	for began := time.Now(); began.Before(end); {
		if t.err = call(); t.err != nil {
			break
		}
		now := time.Now()
		if now.After(start) {
			t.latencies = append(t.latencies, now.Sub(began))
			if now.Before(end) {
				t.inTime++
			}
		}
		began = now
	}
	return t
}

func summarize(tallies []tally, duration time.Duration) ([]float64, error) {
	var all tally
	var failed int
	for _, t := range tallies {
		all.inTime += t.inTime
		all.latencies = append(all.latencies, t.latencies...)
		if t.err != nil {
			all.err = t.err
			failed++
		}
	}
	if failed > 0 {
		return nil, fmt.Errorf("%d of %d callers had a call fail, one with: %w", failed, len(tallies), all.err)
	}
	if len(all.latencies) == 0 {
		return nil, errors.New("no call was made in time; raise -duration")
	}
	slices.Sort(all.latencies)
	return []float64{
		float64(all.inTime) / duration.Seconds(),
		percentile(all.latencies, 50).Seconds(),
		percentile(all.latencies, 99).Seconds(),
	}, nil
}

// percentile goes by nearest rank.
func percentile(sorted []time.Duration, p float64) time.Duration {
	return sorted[int(math.Ceil(p*float64(len(sorted))/100))-1]
}
