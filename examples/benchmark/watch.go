package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// While a drain is watched, a lease of shortTTL falls due every shortEvery.
const (
	shortTTL   = 2 * time.Second
	shortEvery = 500 * time.Millisecond
)

// A drainFigures holds what a cluster's users observed during a drain.
type drainFigures struct {
	took   time.Duration
	reaped int
	p99    time.Duration

	short  int           // How many short leases were granted.
	latest time.Duration // The most that one outlived its TTL, from the start of its grant.
	cutOff bool          // That one had still not ended when the watch did.
}

func (s drainFigures) rate() float64 { return float64(s.reaped) / s.took.Seconds() }

// watch has one writer write, and short leases fall due, from the drain's first
// deadline until wait returns.
func (t *leaseTrial) watch(ctx context.Context, d drain, wait func() error) (drainFigures, error) {
	watching, stop := context.WithCancel(ctx)
	short := shortLeases{cluster: t.cluster, leader: t.leader, over: watching.Done()}
	short.group.Go(func() error {
		for at := d.first.Add(shortEvery/5 - shortTTL); pause(watching, time.Until(at)) == nil; at = time.Now().Add(shortEvery) {
			short.group.Go(func() error { return short.follow(ctx) })
		}
		return nil
	})

	var p99 time.Duration
	err := pause(ctx, time.Until(d.first))
	if err == nil {
		p99, err = writerP99(ctx, t.cluster, t.leader, wait)
	}
	stop()
	if err := errors.Join(err, short.group.Wait()); err != nil {
		return drainFigures{}, err
	}
	seen := short.seen
	left, err := t.cluster.leaseCount(ctx, t.leader)
	seen.took, seen.reaped, seen.p99 = time.Since(d.first), d.due+d.survivors+seen.short-left, p99
	return seen, err
}

// reportWatch prints seen, and compares how late the short leases ended with etcd's
// figure. Etcd is only sampled, which understates its lateness and so makes the target
// harder.
func (t *leaseTrial) reportWatch(d drain, seen drainFigures, span string) {
	ofIdle := target{peer: "idle"}
	if t.ours() != nil {
		ofIdle.bound, ofIdle.ratio = atMost, 3
	}
	t.result("leases reaped", showRate(seen.rate()), span, d.judgeRate(seen.rate()))
	t.result("one writer's p99 meanwhile", showTime(seen.p99), t.compare(seen.p99.Seconds(), d.idle.Seconds(), ofIdle))

	if seen.latest == 0 {
		t.result("a fresh 2 s lease ends late by", "-", "the watch was over before one fell due")
		return
	}
	late, remark := showTime(seen.latest), "the worst of one every "+showTime(shortEvery)
	if seen.cutOff {
		late, remark = "> "+late, "it had not ended when the watch did"
	}
	if t.ours() != nil && d.mostLate > 0 {
		remark += " " + t.verdict("≤ "+showTime(d.mostLate), seen.latest <= d.mostLate)
	}
	t.result("a fresh 2 s lease ends late by", late, remark, t.besideEtcd(t.part.name+" late", seen.latest.Seconds(), atMost, 1.0/200))
}

// writerP99 has one writer put at the leader, in a closed loop, until wait returns.
func writerP99(ctx context.Context, c cluster, leader node, wait func() error) (time.Duration, error) {
	var latencies []time.Duration
	var over atomic.Bool
	var writer errgroup.Group
	writer.Go(func() error {
		for w := newWorkload(0); len(latencies) == 0 || !over.Load(); {
			began := time.Now()
			if err := c.put(ctx, leader, w.key(), w.value()); err != nil {
				return fmt.Errorf("the writer: %w", err)
			}
			latencies = append(latencies, time.Since(began))
		}
		return nil
	})
	err := wait()
	over.Store(true)
	if err := errors.Join(err, writer.Wait()); err != nil {
		return 0, err
	}
	slices.Sort(latencies)
	return percentile(latencies, 99), nil
}

// shortLeases follows leases that someone is waiting to see end.
type shortLeases struct {
	cluster lessor
	leader  node
	over    <-chan struct{}
	group   errgroup.Group

	mu   sync.Mutex // Guards seen.
	seen drainFigures
}

// follow grants one lease, and notes how late it ends. Asking adds at most a
// millisecond and a twentieth to that.
func (s *shortLeases) follow(ctx context.Context) error {
	due := time.Now().Add(shortTTL)
	ids, err := s.cluster.grantMany(ctx, s.leader, []time.Duration{shortTTL})
	if err != nil {
		return fmt.Errorf("granting a short lease: %w", err)
	}
	for wait := time.Until(due); ; wait = pollInterval + time.Since(due)/20 {
		select {
		case <-s.over:
			s.note(time.Since(due), true)
			return nil
		case <-time.After(wait):
		}
		if ended, err := s.cluster.ended(ctx, s.leader, ids[0]); err != nil || ended {
			s.note(time.Since(due), false)
			return err
		}
	}
}

func (s *shortLeases) note(late time.Duration, cutOff bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen.short++; late > s.seen.latest {
		s.seen.latest, s.seen.cutOff = late, cutOff
	}
}
