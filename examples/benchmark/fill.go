package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// longTTL outlasts any run.
const longTTL = 24 * time.Hour

// inParallel splits the numbers below count into ranges of perCall, and passes each range to
// call, from the given number of goroutines.
func inParallel(ctx context.Context, callers, perCall, count int, call func(ctx context.Context, from, to int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range callers {
		group.Go(func() error {
			// A context for each caller keeps them from contending for its lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for ctx.Err() == nil {
				from := int(next.Add(int64(perCall))) - perCall
				if from >= count {
					return nil
				}
				if err := call(ctx, from, min(from+perCall, count)); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

// fill grants count leases as fast as the system can, and returns how long that
// took. It asks for the i'th TTL just before sending it.
func (t *leaseTrial) fill(ctx context.Context, count int, ttl func(i int, now time.Time) time.Duration) (time.Duration, error) {
	var granted atomic.Int64
	defer t.showing(func() string { return fmt.Sprintf("granted %s of %s", grouped(int(granted.Load())), grouped(count)) })()
	callers, perCall := t.cluster.bulk()
	if t.client != nil {
		callers, perCall = manyCallers, 1
	}
	began := time.Now()
	err := inParallel(ctx, callers, perCall, count, func(ctx context.Context, from, to int) error {
		ttls, now := make([]time.Duration, to-from), time.Now()
		for i := range ttls {
			ttls[i] = ttl(from+i, now)
		}
		var err error
		if t.client != nil {
			_, err = t.client.Grant(ctx, wholeSeconds(ttls[0]))
		} else {
			_, err = t.cluster.grantMany(ctx, t.leader, ttls)
		}
		granted.Add(int64(len(ttls)))
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("filling: %w", err)
	}
	return time.Since(began), nil
}

func lasting(int, time.Time) time.Duration { return longTTL }

// filled reports how long the trial's fill took, and records that as the estimate for later
// fills of the same size.
func (t *leaseTrial) filled(took time.Duration, remark string) {
	t.note(t.fillName(), took.Seconds())
	t.result("fill", showRate(float64(t.size)/took.Seconds()), "took "+showTime(took), remark)
}

func (t *leaseTrial) fillName() string {
	if t.client != nil {
		return "fill through clientv3"
	}
	return "fill"
}

// estimateFill returns how long the trial's fill should take. Unless an earlier
// trial has shown that, it fills a tenth as many leases into a cluster of its own.
func (t *leaseTrial) estimateFill(ctx context.Context) (estimate time.Duration, err error) {
	if took, ok := t.figures[leaseFigure{t.fillName(), t.system.name, t.size}]; ok {
		return time.Duration(took * float64(time.Second)), nil
	}
	rehearsal := *t
	rehearsal.part.measure = func(t *leaseTrial, ctx context.Context) error {
		took, err := t.fill(ctx, t.size/10, lasting)
		estimate = 12 * took // The first tenth has the least to compact.
		return err
	}
	if t.client != nil {
		rehearsal.part.measure = withClientv3(rehearsal.part.measure)
	}
	return estimate, rehearsal.run(ctx)
}

// One lease in survivorEvery outlives a drain.
const survivorEvery = 1000

// fillDueTogether grants the trial's leases with such TTLs that, survivors apart,
// they fall due at random within window of the moment that it returns. That is
// at least notice after the last grant: a fill that takes longer fails.
func (t *leaseTrial) fillDueTogether(ctx context.Context, window, notice time.Duration) (time.Time, error) {
	estimate, err := t.estimateFill(ctx)
	if err != nil {
		return time.Time{}, err
	}
	allowed := time.Duration(t.slack*float64(estimate)) + time.Second
	due := time.Now().Add(allowed + notice)
	overrun := fmt.Errorf("the fill was to take %v, and overran %v; raise -slack, or run nothing else meanwhile",
		estimate.Round(time.Millisecond), allowed.Round(time.Millisecond))
	filling, cancel := context.WithTimeoutCause(ctx, allowed, overrun)
	defer cancel()

	took, err := t.fill(filling, t.size, func(i int, now time.Time) time.Duration {
		if i%survivorEvery == 0 {
			return longTTL
		}
		return max(lease.MinTTL, due.Sub(now)+rand.N(window+1)) //nolint:gosec // Any spread will do.
	})
	if filling.Err() != nil {
		err = context.Cause(filling)
	}
	if err != nil {
		return time.Time{}, err
	}
	t.filled(took, fmt.Sprintf("all but one in %s fall due %s later", grouped(survivorEvery), showTime(time.Until(due))))
	return due, nil
}

func survivorsOf(size int) int { return (size + survivorEvery - 1) / survivorEvery }

// keysPerLease is how many keys are attached to each lease of the keys part.
const keysPerLease = 10

// fillWithKeys grants the trial's leases with one TTL, and attaches keys to them. It renews
// them all as often as that takes, and a last time at the end, so it needs no estimate. It
// returns when the first falls due.
func (t *leaseTrial) fillWithKeys(ctx context.Context, notice time.Duration) (due time.Time, err error) {
	// A step must take less than a third of the TTL, which is short for a small size.
	step := min(1000, t.size/20) // Leases.
	ttl := 2*notice + time.Duration(t.size)*30*time.Microsecond
	var attached atomic.Int64
	defer t.showing(func() string {
		return fmt.Sprintf("attached %s keys of %s", grouped(int(attached.Load())), grouped(t.size*keysPerLease))
	})()

	began := time.Now()
	due = began.Add(ttl)
	for ids := []lease.ID{}; len(ids) < t.size; {
		fresh, err := t.cluster.grantMany(ctx, t.leader, slices.Repeat([]time.Duration{ttl}, min(step, t.size-len(ids))))
		if err == nil {
			err = t.attachKeys(ctx, fresh)
		}
		ids = append(ids, fresh...)
		attached.Store(int64(len(ids) * keysPerLease))
		if err == nil && (len(ids) == t.size || time.Until(due) < ttl/3) {
			due = time.Now().Add(ttl)
			err = t.renewAll(ctx, ids)
		}
		if err != nil {
			return time.Time{}, fmt.Errorf("filling: %w", err)
		}
	}
	took := time.Since(began)
	t.result("fill, in keys", showRate(float64(attached.Load())/took.Seconds()), "took "+showTime(took),
		fmt.Sprintf("all leases fall due within %s", showTime(ttl-time.Until(due))))
	return due, nil
}

const leasedPrefix = "leased/"

// attachKeys puts each lease's keys in one transaction.
func (t *leaseTrial) attachKeys(ctx context.Context, ids []lease.ID) error {
	store, values := t.ours().nodes[t.leader].KV(), noise()
	return inParallel(ctx, manyCallers, 1, len(ids), func(ctx context.Context, i, _ int) error {
		puts := make([]kv.Op, keysPerLease)
		for k := range puts {
			start := rand.N(len(values) - valueSize) //nolint:gosec // Any value will do.
			puts[k] = kv.Put{Key: fmt.Sprintf("%s%09d/%d", leasedPrefix, ids[i], k), Value: values[start : start+valueSize], Lease: ids[i]}
		}
		_, err := store.Txn(ctx, kv.Txn{Then: puts})
		return err
	})
}

func (t *leaseTrial) renewAll(ctx context.Context, ids []lease.ID) error {
	leases := t.ours().nodes[t.leader].Leases()
	callers, perCall := t.cluster.bulk()
	return inParallel(ctx, callers, perCall, len(ids), func(ctx context.Context, from, to int) error {
		_, err := leases.RenewMany(ctx, ids[from:to])
		return err
	})
}
