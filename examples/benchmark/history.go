package main

// The command "history" measures what deleted keys and their history cost:
//
//	go -C examples/benchmark run . history
//
// It first times reads where keys have come and gone, against the same reads where none has. It then
// fills a prefix, deletes it in batches and trims the history, with another writer going meanwhile.
// Last it leaves the cluster idle, and waits for the disk space to come back. Only quorate takes part.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
)

const (
	// liveKeys is how many keys there are under each prefix that is listed.
	liveKeys = 10
	// churners is how many callers rewrite keys. With many more, most writes of a hot key would be
	// overwritten within one commit, and never be stored.
	churners = 8
	// putWeight is more than a put of the workload adds to the history.
	putWeight = 2 * valueSize
)

type historyOptions struct {
	keys, cycles, rewrites int
	duration, wait         time.Duration
	dir                    string
}

func parseHistoryFlags(args []string, usage io.Writer) (opts historyOptions, err error) {
	flags := flag.NewFlagSet("benchmark history", flag.ContinueOnError)
	flags.IntVar(&opts.keys, "keys", 500_000, "how many keys are deleted in batches")
	flags.IntVar(&opts.cycles, "cycles", 8000, "how many keys pass through a queue, and how often a lock is taken")
	flags.IntVar(&opts.rewrites, "rewrites", 100_000, "how often one key is rewritten")
	flags.DurationVar(&opts.duration, "duration", 5*time.Second, "how long to measure the idle writer; each read gets a fifth of it")
	flags.DurationVar(&opts.wait, "wait", 2*time.Minute, "the longest to wait for a read to be fast, and for the disk space")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data")
	if err := parseOnlyFlags(flags, args, usage, "history takes only flags"); err != nil {
		return opts, err
	}
	if min(opts.keys, opts.cycles, opts.rewrites) <= 0 || min(opts.duration, opts.wait) <= 0 {
		return opts, errors.New("-keys, -cycles, -rewrites, -duration and -wait must be above zero")
	}
	return opts, nil
}

// A historyTrial is one part of the command, on a cluster of its own.
type historyTrial struct {
	historyOptions
	*report
	cluster *quorateCluster
	leader  node
	store   *kv.Manager // The leader's.
}

func runHistory(ctx context.Context, opts historyOptions, out, progress io.Writer) error {
	r := newReport(out, progress)
	r.line("%s. Each figure is taken once.", describeHost())
	for _, part := range []func(*historyTrial, context.Context) error{(*historyTrial).readChurned, (*historyTrial).deleteAndTrim} {
		err := system{name: subject, open: openQuorate}.use(ctx, opts.dir, "history", func(ctx context.Context, c cluster) (err error) {
			t := &historyTrial{historyOptions: opts, report: r, cluster: c.(*quorateCluster)} //nolint:errcheck // It was just opened.
			if t.leader, err = establish(ctx, c); err != nil {
				return err
			}
			t.store = t.cluster.nodes[t.leader].KV()
			return part(t, ctx)
		})
		if err != nil {
			return err
		}
	}
	r.conclude()
	return nil
}

func (t *historyTrial) readChurned(ctx context.Context) error {
	t.line("\nreads where keys have come and gone")
	defer t.saying("putting and deleting keys")()
	err := inParallel(ctx, churners, 1, t.cycles, func(ctx context.Context, i, _ int) error {
		key := fmt.Sprintf("queue/%09d", i)
		_, err := t.store.Put(ctx, key, nil)
		if err == nil {
			_, err = t.store.Delete(ctx, key)
		}
		return err
	})
	if err == nil {
		err = t.compareLists(ctx, "queue/", "List, "+grouped(t.cycles)+" keys dequeued")
	}
	if err == nil {
		err = inParallel(ctx, churners, 1, t.rewrites, func(ctx context.Context, _, _ int) error {
			return t.cluster.put(ctx, t.leader, "hot/live/0", nil)
		})
	}
	if err == nil {
		err = t.compareLists(ctx, "hot/", "List, "+grouped(t.rewrites)+" rewrites")
	}
	if err != nil {
		return err
	}
	return t.compareLocks(ctx)
}

// compareLists times a List of a few keys under prefix, and under a fresh one. The reads are stale,
// so that no round trip hides the difference.
func (t *historyTrial) compareLists(ctx context.Context, prefix, what string) error {
	var lists [2]func() error
	for i, prefix := range []string{"fresh/", prefix} {
		for n := range liveKeys {
			if err := t.cluster.put(ctx, t.leader, fmt.Sprint(prefix, "live/", n), nil); err != nil {
				return err
			}
		}
		lists[i] = func() error {
			entries, err := t.store.List(ctx, prefix, kv.Stale())
			if err == nil && len(entries) != liveKeys {
				err = fmt.Errorf("%s has %d keys, not %d", prefix, len(entries), liveKeys)
			}
			return err
		}
	}
	return t.compareCalls(what, lists[0], lists[1])
}

func (t *historyTrial) compareLocks(ctx context.Context) error {
	session, err := t.cluster.nodes[t.leader].Leases().NewSession(ctx, time.Hour)
	if err != nil {
		return err
	}
	defer session.Abandon()
	take := func(name string) error {
		hold, err := lock.NewMutex(t.store, name).Lock(ctx, session)
		if err != nil {
			return err
		}
		return hold.Unlock(ctx)
	}
	for range t.cycles {
		if err := take("used"); err != nil {
			return err
		}
	}
	fresh := 0
	return t.compareCalls("a lock taken "+grouped(t.cycles)+" times",
		func() error { fresh++; return take(fmt.Sprint("fresh-", fresh)) }, func() error { return take("used") })
}

// compareCalls reports the median times of two calls, which it makes in turn. A node compacts
// tombstones once reads have met them. So this first repeats the calls until the churned one is fast
// once, and reports how long that took.
func (t *historyTrial) compareCalls(what string, fresh, churned func() error) error {
	const allowed = 1.5
	var took [2][]time.Duration
	both := func() (fast bool, _ error) {
		for i, call := range []func() error{fresh, churned} {
			began := time.Now()
			if err := call(); err != nil {
				return false, fmt.Errorf("%s: %w", what, err)
			}
			took[i] = append(took[i], time.Since(began))
		}
		last := len(took[0]) - 1
		return took[1][last].Seconds() <= allowed*took[0][last].Seconds(), nil
	}
	began := time.Now()
	fast, err := both()
	for err == nil && !fast && time.Since(began) < t.wait {
		fast, err = both()
	}
	if err != nil {
		return err
	}
	start := fmt.Sprintf("after %s, and a first call of %s", showTime(time.Since(began)), showTime(took[1][0]))
	took = [2][]time.Duration{}
	for began = time.Now(); len(took[0]) == 0 || time.Since(began) < t.duration/5; {
		if _, err := both(); err != nil {
			return err
		}
	}
	usual, median := percentile(slices.Sorted(slices.Values(took[0])), 50), percentile(slices.Sorted(slices.Values(took[1])), 50)
	t.result(what, showTime(median), t.compare(median.Seconds(), usual.Seconds(), target{atMost, allowed, "a fresh one"}), start)
	return nil
}

func (t *historyTrial) deleteAndTrim(ctx context.Context) error {
	const prefix = "doomed/"
	t.line("\n%s keys are deleted in batches, and their history is trimmed", grouped(t.keys))
	defer t.saying("filling, deleting and trimming")()
	idle, err := writerP99(ctx, t.cluster, t.leader, func() error { return pause(ctx, t.duration) })
	if err != nil {
		return err
	}
	t.result("one writer's p99, idle", showTime(idle))
	during := func(what string, work func() error) error {
		began := time.Now()
		p99, err := writerP99(ctx, t.cluster, t.leader, work)
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		t.result("its p99 while "+what, showTime(p99), t.compare(p99.Seconds(), idle.Seconds(), target{atMost, 5, "idle"}), "that took "+showTime(time.Since(began)))
		return nil
	}

	if err := t.fill(ctx, prefix); err != nil {
		return fmt.Errorf("filling: %w", err)
	}
	full, err := t.measureDisk("full")
	if err != nil {
		return err
	}
	err = during("deleting", func() error {
		deleted, err := t.store.DeleteInBatches(ctx, kv.Prefix(prefix))
		if err == nil && deleted != t.keys {
			err = fmt.Errorf("%d keys were deleted, not %d", deleted, t.keys)
		}
		return err
	})
	if err == nil {
		_, err = t.measureDisk("deleted")
	}
	if err == nil {
		err = t.compareLists(ctx, prefix, "List, "+grouped(t.keys)+" keys deleted")
	}
	if err == nil {
		err = during("trimming", func() error { return t.trim(ctx) })
	}
	if err != nil {
		return err
	}
	return t.awaitSpace(ctx, full)
}

func (t *historyTrial) fill(ctx context.Context, prefix string) error {
	const perTxn = 100
	return inParallel(ctx, churners, perTxn, t.keys, func(ctx context.Context, from, to int) error {
		var txn kv.Txn
		for w := newWorkload(from); from < to; from++ {
			txn.Then = append(txn.Then, kv.Put{Key: fmt.Sprintf("%s%09d", prefix, from), Value: w.value()})
		}
		_, err := t.store.Txn(ctx, txn)
		return err
	})
}

// trim drops the whole history, and waits until only what has been written since is left.
func (t *historyTrial) trim(ctx context.Context) error {
	before, err := t.store.History(ctx)
	if err == nil {
		err = t.store.TrimHistory(ctx, before.Latest)
	}
	if err != nil {
		return err
	}
	return until(ctx, "the history is trimmed", func() (bool, error) {
		now, err := t.store.History(ctx, kv.Stale())
		return now.Bytes <= int64(now.Latest-before.Latest)*putWeight, errors.Join(err, pause(ctx, 20*time.Millisecond))
	})
}

// stateSize returns the size of the leader's state, which is its directory without the Raft log.
func (t *historyTrial) stateSize() (float64, error) {
	return diskUse(filepath.Join(t.cluster.dir(t.leader), "current", "state"))
}

func (t *historyTrial) measureDisk(when string) (state float64, _ error) {
	state, err := t.stateSize()
	if err != nil {
		return 0, err
	}
	whole, err := diskUse(t.cluster.dir(t.leader))
	t.result("the leader's directory, "+when, showBytes(whole), "the state has "+showBytes(state), "the rest is the Raft log")
	return state, err
}

// awaitSpace waits, with no writes, until the state has a quarter of its full size.
func (t *historyTrial) awaitSpace(ctx context.Context, full float64) error {
	began := time.Now()
	err := until(ctx, "the state has shrunk", func() (bool, error) {
		size, err := t.stateSize()
		return size <= full/4 || time.Since(began) >= t.wait, errors.Join(err, pause(ctx, 100*time.Millisecond))
	})
	if err != nil {
		return err
	}
	size, err := t.measureDisk("trimmed")
	t.result("the state, idle for "+showTime(time.Since(began)), showBytes(size), t.compare(size, full, target{atMost, 0.25, "its full size"}))
	return err
}
