package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// churnSteps is how many lines a churn prints. It is even.
const churnSteps = 10

// A peak holds the highest count of overdue leases, and the largest heap, over some time.
type peak struct{ overdue, heap float64 }

// churn grants as fast as a fill does, with TTLs from one to two seconds, and renews
// nothing. A backlog that grew steadily would peak twice as high in the second half as in
// the first. So the backlog counts as bounded if that ratio is at most 1.5.
func (t *leaseTrial) churn(ctx context.Context) error {
	leader := t.ours().nodes[t.leader]
	defer t.showing(func() string { return showCounts(leader.Status()) })()
	base, term := liveHeap(), leader.Status().Term

	var granted atomic.Int64
	var over atomic.Bool
	var granters errgroup.Group
	callers, perCall := t.cluster.bulk()
	for range callers {
		granters.Go(func() error {
			for ttls := make([]time.Duration, perCall); !over.Load(); granted.Add(int64(perCall)) {
				for i := range ttls {
					ttls[i] = time.Second + rand.N(time.Second) //nolint:gosec // Any spread will do.
				}
				if _, err := t.cluster.grantMany(ctx, t.leader, ttls); err != nil {
					return err
				}
			}
			return nil
		})
	}
	halves, err := t.followChurn(ctx, base, &granted)
	over.Store(true)
	if err := errors.Join(err, granters.Wait()); err != nil {
		return err
	}

	bounded := target{atMost, 1.5, "the first half's"}
	t.result("most overdue, second half", grouped(int(halves[1].overdue)), t.compare(halves[1].overdue, halves[0].overdue, bounded))
	t.result("most heap, second half", showBytes(halves[1].heap), t.compare(halves[1].heap, halves[0].heap, bounded))
	elections := leader.Status().Term - term
	t.result("elections meanwhile", fmt.Sprint(elections), t.verdict("none", elections == 0))
	return t.checkEndedOnce(ctx, int(granted.Load()), 0)
}

// followChurn prints how things stand after each step, and returns the peaks of
// the two halves.
func (t *leaseTrial) followChurn(ctx context.Context, base float64, granted *atomic.Int64) (halves [2]peak, err error) {
	leader, began := t.ours().nodes[t.leader], time.Now()
	for step := range churnSteps {
		from, before, overdue := time.Now(), granted.Load(), 0
		for end := began.Add(t.leaseOptions.churn * time.Duration(step+1) / churnSteps); ; {
			if err := pause(ctx, 10*time.Millisecond); err != nil {
				return halves, err
			}
			if overdue = max(overdue, leader.Status().OverdueLeases); time.Now().After(end) {
				break
			}
		}
		rate, heap := float64(granted.Load()-before)/time.Since(from).Seconds(), heapPerNode(base)
		t.result("grants, up to "+showTime(time.Since(began)), showRate(rate),
			grouped(leader.Status().LiveLeases)+" live", "up to "+grouped(overdue)+" overdue", showBytes(heap)+" of heap gained per node")
		half := &halves[2*step/churnSteps]
		half.overdue, half.heap = max(half.overdue, float64(overdue)), max(half.heap, heap)
	}
	return halves, nil
}
