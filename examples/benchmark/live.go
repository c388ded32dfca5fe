package main

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/lease"
)

const manyCallers = 512

// live measures what leases cost while none of them is due.
func (t *leaseTrial) live(ctx context.Context) error {
	w := newWorkload(0) // This makes the keys and values, which must not count as heap gained.
	base := liveHeap()
	took, err := t.fill(ctx, t.size, lasting)
	if err != nil {
		return err
	}
	t.filled(took, "")
	if err := replicate(ctx, t.cluster, t.leader, "filled", founders); err != nil {
		return err
	}
	t.reportHeap(heapPerNode(base))

	if err := t.restart(ctx, w); err != nil {
		return fmt.Errorf("restarting: %w", err)
	}
	if t.ours() != nil {
		if err := t.addLearner(ctx); err != nil {
			return fmt.Errorf("adding a learner: %w", err)
		}
	}
	return t.rates(ctx)
}

// reportHeap judges the slope between two sizes, since a node's buffers and caches
// fill up to a bound however many leases there are.
func (t *leaseTrial) reportHeap(heap float64) {
	const name, mostPerLease = "heap", 26
	t.note(name, heap)
	t.result("heap gained per node", showBytes(heap), fmt.Sprintf("%.1f B a lease, buffers included", heap/float64(t.size)))
	if small, ok := t.atSmallest(name); ok {
		slope := (heap - small) / float64(t.size-t.sizes[0])
		etcd := t.figures[leaseFigure{name, "etcd", t.etcdSize}] / float64(t.etcdSize)
		t.result("heap per lease per node", fmt.Sprintf("%.1f B", slope),
			fmt.Sprintf("the slope from %s %s", grouped(t.sizes[0]), t.verdict(fmt.Sprintf("≤ %d B", mostPerLease), slope <= mostPerLease)),
			t.compare(slope, etcd, target{peer: "etcd"}))
	}
}

// restart stops every node with no leadership transfer. The time includes starting them
// together, the election, and a put at whichever wins it.
func (t *leaseTrial) restart(ctx context.Context, w workload) (err error) {
	defer t.saying("restarting")()
	if err := t.cluster.close(); err != nil {
		return err
	}
	began := time.Now()
	if err := t.cluster.reopen(ctx); err != nil {
		return err
	}
	if t.leader, err = findLeader(ctx, t.cluster); err != nil {
		return err
	}
	if err := t.cluster.put(ctx, t.leader, w.key(), w.value()); err != nil {
		return err
	}
	took := time.Since(began)
	t.result("full restart to first write", showTime(took), t.besideEtcd("restart", took.Seconds(), atMost, 1))

	if count, err := t.cluster.leaseCount(ctx, t.leader); err != nil {
		return err
	} else if count != t.size {
		return fmt.Errorf("%d of %d leases are left", count, t.size)
	}
	if err := replicate(ctx, t.cluster, t.leader, "restarted", founders); err != nil || t.ours() == nil {
		return err
	}
	for _, n := range founders {
		if err := awaitLoaded(ctx, t.ours().nodes[n]); err != nil {
			return err
		}
	}
	t.result("and to every lease in memory", showTime(time.Since(began)))
	return nil
}

// rates measures single calls as the main command does. Renewals are of leases
// picked at random from all. Grants go last, since they add to the size.
func (t *leaseTrial) rates(ctx context.Context) error {
	for _, kind := range []struct {
		name   string
		ofEtcd float64
		call   func(context.Context, node, workload) error
	}{
		{"puts", 4, func(ctx context.Context, n node, w workload) error { return t.cluster.put(ctx, n, w.key(), w.value()) }},
		{"renewals", 1, func(ctx context.Context, n node, w workload) error {
			return t.cluster.renew(ctx, n, lease.ID(1+w.random.IntN(t.size)))
		}},
		{"grants", 8, func(ctx context.Context, n node, _ workload) error { return t.cluster.grant(ctx, n, longTTL) }},
	} {
		stop := t.saying("measuring " + kind.name)
		figures, err := throughputAt(ctx, t.cluster, t.leader, manyCallers, t.duration, kind.call)
		stop()
		if err != nil {
			return fmt.Errorf("%s: %w", kind.name, err)
		}
		rate := figures[0]
		remarks := []string{t.besideEtcd(kind.name, rate, atLeast, kind.ofEtcd)}
		if small, ok := t.atSmallest(kind.name); ok {
			remarks = append(remarks, t.compare(rate, small, target{atLeast, 0.7, "the rate at " + grouped(t.sizes[0])}))
		}
		t.result(fmt.Sprintf("%s, %d callers", kind.name, manyCallers), showRate(rate), remarks...)
	}
	return nil
}
