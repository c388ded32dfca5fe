package main

// This file measures clusters whose nodes are far apart. Figures are in round trips.

import (
	"context"
	"slices"
	"time"
)

// roundTrip is the time from any node to another and back, in the rows that use [overLink].
const roundTrip = 40 * time.Millisecond

// overLink is m with every connection to a node, including a client's, on a slow [link].
func overLink(m measurement) measurement {
	take := m.take
	m.take = func(ctx context.Context, c cluster, opts options) ([]float64, error) {
		c.network().use(roundTrip)
		return take(ctx, c, opts)
	}
	return m
}

// inRoundTrips is m over a slow link. It keeps the figures from the given index on, which must be times.
func inRoundTrips(m measurement, from int) measurement {
	m = overLink(m)
	take := m.take
	m.take = func(ctx context.Context, c cluster, opts options) ([]float64, error) {
		values, err := take(ctx, c, opts)
		if err != nil {
			return nil, err
		}
		values = slices.Delete(values, 0, from)
		for i := range values {
			values[i] /= roundTrip.Seconds()
		}
		return values, nil
	}
	return m
}

// latencyOverLink is the p50 and p99 of a measurement by [throughput].
func latencyOverLink(m measurement) measurement { return inRoundTrips(m, 1) }

func latencyFigures(p50, p99 target) []figure {
	return []figure{{"p50", roundTrips, p50}, {"p99", roundTrips, p99}}
}

const largeCallers, largeValueSize = 64, 256 << 10

// largePuts measures how many bytes of values are written in a round trip. They go to a few keys,
// so that the systems whose state is a map do not run out of memory.
func largePuts(ctx context.Context, c cluster, opts options) ([]float64, error) {
	tuneFor(c, largeCallers)
	figures, err := throughput(ctx, c, largeCallers, opts.duration, func(ctx context.Context, leader node, w workload) error {
		return c.put(ctx, leader, w.keys[w.random.IntN(largeCallers)], w.valueOf(largeValueSize))
	})
	if err != nil {
		return nil, err
	}
	return []float64{figures[0] * largeValueSize / (1 << 20) * roundTrip.Seconds()}, nil
}
