package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// Write number n stores n under keyPrefix followed by n.
const keyPrefix = "writes/"

// writer is the application: it puts one numbered key after another, through
// each node in turn, whatever is happening to the cluster. Only run's goroutine
// touches the counts, and it hands them over between writes.
type writer struct {
	cluster *cluster
	laps    chan lap
	total   chan int
}

// lap holds the writer's counts over one interval.
type lap struct {
	writes, retries int
	slowest         time.Duration
}

func newWriter(c *cluster) *writer {
	return &writer{cluster: c, laps: make(chan lap), total: make(chan int)}
}

func (w *writer) run(ctx context.Context) error {
	var current lap
	for n := 1; ; n++ {
		start := time.Now()
		retries, err := w.write(ctx, n)
		if err != nil {
			return fmt.Errorf("write %d: %w", n, err)
		}
		current.writes++
		current.retries += retries
		current.slowest = max(current.slowest, time.Since(start))

		select {
		case w.laps <- current:
			current = lap{}
		case w.total <- n:
			return nil
		default:
		}
	}
}

// write tries another node if the one that it used is closed or removed. The failed attempt
// may have been applied, so the retry is safe only because it puts the same value. Any other
// error fails the example: a change of members or of leader must not fail a write.
func (w *writer) write(ctx context.Context, n int) (retries int, err error) {
	number := strconv.Itoa(n)
	for ctx.Err() == nil {
		nodes := w.cluster.serving()
		if len(nodes) == 0 { // The cluster is still being founded.
			time.Sleep(time.Millisecond)
			continue
		}
		_, err := nodes[(n+retries)%len(nodes)].KV().Put(ctx, keyPrefix+number, []byte(number))
		if !nodeIsGone(err) {
			return retries, err
		}
		retries++
	}
	return retries, context.Cause(ctx)
}

// lap waits for the write under way, and returns the counts since the last lap.
func (w *writer) lap(ctx context.Context) (lap, error) { return receive(ctx, w.laps) }

// finish stops the writer, and returns how many writes were acknowledged.
func (w *writer) finish(ctx context.Context) (int, error) { return receive(ctx, w.total) }

func receive[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, fmt.Errorf("waiting for the writer: %w", context.Cause(ctx))
	}
}

// checkWrites reads the acknowledged writes back from node's own copy.
func checkWrites(ctx context.Context, node *raftnode.Node, acknowledged int) error {
	entries, err := node.KV().List(ctx, keyPrefix)
	if err != nil {
		return err
	}
	stored := make(map[string]string, len(entries))
	for _, entry := range entries {
		stored[entry.Key] = string(entry.Value)
	}
	for n := 1; n <= acknowledged; n++ {
		if number := strconv.Itoa(n); stored[keyPrefix+number] != number {
			return fmt.Errorf("write %d was acknowledged, but its key holds %q", n, stored[keyPrefix+number])
		}
	}
	return nil
}
