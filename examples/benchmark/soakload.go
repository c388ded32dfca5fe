package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// The load is made so that a healthy node levels off in ten minutes, on little CPU.
//
// What a node keeps is bounded in bytes, and CPU goes by the number of log entries.
// So values are large, and operations come in bursts, which share entries. At the
// default rate a node takes 40 MiB a minute. Its log is then first cut, at 64 MiB,
// within two minutes, and its longest cycle, of 16 flushes of 8 MiB between two
// compactions of the log, takes a little over three.
//
// The keys are few and the leases short, so the live data is at its full size
// within a minute.
//
// One thing cannot level off in half an hour. Each write of a client leaves an
// idempotency key, which is kept for an hour or until a million newer ones have
// come. So the client makes one operation in twenty, which at the default rate
// adds 6,000 small records to a node in ten minutes, far less than [levelled]
// allows. To see that table level off too, soak for three hours.
const (
	soakKeys      = 2000
	soakValueSize = 4 << 10
	burstEvery    = 200 * time.Millisecond
	maxSoakRate   = soakKeys * int(time.Second/burstEvery) // A burst has each key once at most.
	longestTTL    = 10 * time.Second
)

// A soakLoad offers operations at a steady rate, and knows what they should leave.
type soakLoad struct {
	soakOptions
	cluster  *quorateCluster
	client   remote
	workload workload
	// want has each key's value, or nil. The operations of a burst are on
	// different keys, and bursts do not overlap.
	want [soakKeys][]byte

	done, written, granted atomic.Int64
}

// run has the nodes take turns at the bursts. It does not make up for a late one.
func (l *soakLoad) run(ctx context.Context) error {
	const perSecond = int(time.Second / burstEvery)
	ticker := time.NewTicker(burstEvery)
	defer ticker.Stop()
	for burst, end := 0, time.Now().Add(l.duration); time.Now().Before(end); burst++ {
		if err := l.burst(ctx, founders[burst%len(founders)], burst*l.rate/perSecond, (burst+1)*l.rate/perSecond); err != nil {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// burst makes the operations numbered from first up to end, all at once. Of every
// twenty, one is a client's put, three are leases with a key, three are deletes,
// and the rest are puts.
func (l *soakLoad) burst(ctx context.Context, n node, first, end int) error {
	w := l.workload
	offset := w.random.IntN(soakKeys)
	var group errgroup.Group
	for i := first; i < end; i++ {
		k, start := (offset+i)%soakKeys, w.random.IntN(len(w.noise)-soakValueSize)
		key, value := w.keys[k], w.noise[start:start+soakValueSize]
		ttl := lease.MinTTL + time.Duration(w.random.Int64N(int64(min(longestTTL, l.duration/2))))
		group.Go(func() (err error) {
			switch kind := i % 20; {
			case kind < 1:
				l.want[k], err = value, l.client.put(ctx, key, value)
			case kind < 4:
				err = l.putLeased(ctx, n, value, ttl)
			case kind < 7:
				l.want[k], value, err = nil, nil, l.remove(ctx, n, key)
			default:
				l.want[k], err = value, l.cluster.put(ctx, n, key, value)
			}
			if err != nil {
				return fmt.Errorf("operation %d: %w", i, err)
			}
			l.done.Add(1)
			l.written.Add(int64(len(value)))
			return nil
		})
	}
	return group.Wait()
}

func (l *soakLoad) remove(ctx context.Context, n node, key string) error {
	_, err := l.cluster.nodes[n].KV().Delete(ctx, key)
	return ignoring(kv.ErrNotFound, err)
}

// putLeased attaches a new key to a new lease, and lets the lease expire.
func (l *soakLoad) putLeased(ctx context.Context, n node, value []byte, ttl time.Duration) error {
	began := time.Now()
	granted, err := l.cluster.nodes[n].Leases().Grant(ctx, ttl)
	if err != nil {
		return err
	}
	l.granted.Add(1)
	_, err = l.cluster.nodes[n].KV().Put(ctx, fmt.Sprint(leasedPrefix, granted.ID), value, kv.WithLease(granted.ID))
	if errors.Is(err, lease.ErrNotFound) && time.Since(began) >= ttl {
		return nil // On a busy machine, a short lease can run out first.
	}
	return err
}

// check waits for the last leases to run out, and looks at every replica.
func (l *soakLoad) check(ctx context.Context) error {
	for _, n := range founders {
		replica := l.cluster.nodes[n]
		// A linearizable read brings the replica up to date.
		if _, err := l.cluster.read(ctx, n, "established"); err != nil {
			return err
		}
		err := until(ctx, fmt.Sprintf("%v has no lease left", n), func() (bool, error) { return replica.Status().Leases == 0, replica.Err() })
		if err != nil {
			return err
		}
		left, err := replica.KV().List(ctx, leasedPrefix)
		if err != nil {
			return err
		}
		if reaped := replica.Status().ReapedLeases; len(left) > 0 || reaped != uint64(l.granted.Load()) {
			return fmt.Errorf("%v has reaped %d of %d leases, and still has %d of their keys", n, reaped, l.granted.Load(), len(left))
		}
		for k, want := range l.want {
			entry, err := replica.KV().Get(ctx, l.workload.keys[k], kv.Stale())
			if err != nil && !errors.Is(err, kv.ErrNotFound) {
				return err
			}
			if !bytes.Equal(entry.Value, want) {
				return fmt.Errorf("%v does not have what was last written to %q", n, l.workload.keys[k])
			}
		}
	}
	return nil
}
