package main

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// A drain is the expiry of many leases whose deadlines are all at nearly the same time.
type drain struct {
	due, survivors int       // How many leases will end, and how many will not.
	first          time.Time // None is due before this.
	// judgeRate remarks on the leases reaped each second.
	judgeRate func(rate float64) string
	mostLate  time.Duration // The target for a fresh lease, if there is one besides etcd's figure.

	idle           time.Duration // One writer's p99 on the empty cluster.
	base, fullHeap float64       // The heap before the fill, and each node's gain by it.
}

// together measures the worst case of one TTL: every deadline at one moment.
func (t *leaseTrial) together(ctx context.Context) error { return t.drainDueWithin(ctx, 0, 200, 0) }

// scattered spreads the deadlines at random, so that their order has nothing to
// do with that of the IDs, over a window much shorter than the drain.
func (t *leaseTrial) scattered(ctx context.Context) error {
	window := max(time.Duration(t.size)*time.Microsecond/2, 100*time.Millisecond)
	if t.ours() == nil {
		window = 3 * time.Second // Its TTLs are whole seconds.
	}
	t.result("the deadlines span", showTime(window))
	return t.drainDueWithin(ctx, window, 50, 200*time.Millisecond)
}

func (t *leaseTrial) drainDueWithin(ctx context.Context, window time.Duration, ofEtcd float64, mostLate time.Duration) error {
	d := drain{due: t.size - survivorsOf(t.size), survivors: survivorsOf(t.size), mostLate: mostLate}
	d.judgeRate = func(rate float64) string { return t.besideEtcd(t.part.name+" rate", rate, atLeast, ofEtcd) }
	return t.drain(ctx, d, func() (time.Time, error) { return t.fillDueTogether(ctx, window, shortTTL) })
}

// keyed measures a drain in which ten keys end with each lease.
func (t *leaseTrial) keyed(ctx context.Context) error {
	const least = 15_000
	return t.drainWithKeys(ctx, func(rate float64) string {
		t.note("keyed rate", rate)
		return t.verdict("≥ "+showRate(least), rate >= least)
	})
}

// keyedOverLink is judged against keyed, if that is in the same run.
func (t *leaseTrial) keyedOverLink(ctx context.Context) error {
	return t.drainWithKeys(ctx, func(rate float64) string {
		return t.compare(rate, t.figures[leaseFigure{"keyed rate", subject, t.size}], target{atLeast, 0.5, "loopback"})
	})
}

func (t *leaseTrial) drainWithKeys(ctx context.Context, judgeRate func(float64) string) error {
	err := t.drain(ctx, drain{due: t.size, judgeRate: judgeRate}, func() (time.Time, error) { return t.fillWithKeys(ctx, shortTTL) })
	if err != nil {
		return err
	}
	left, err := t.ours().nodes[t.leader].KV().List(ctx, leasedPrefix)
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("%d keys have outlived their leases", len(left))
	}
	return err
}

// drain times the expiry from the first deadline. It watches etcd for the length of the
// sample. It watches quorate until two thirds of the leases have ended, then kills its
// leader, and waits for the rest to end.
func (t *leaseTrial) drain(ctx context.Context, d drain, fill func() (time.Time, error)) (err error) {
	stop := t.saying("measuring an idle writer")
	d.idle, err = writerP99(ctx, t.cluster, t.leader, func() error { return pause(ctx, t.duration) })
	stop()
	if err != nil {
		return err
	}
	t.result("one writer's p99, idle", showTime(d.idle))

	d.base = liveHeap()
	if d.first, err = fill(); err != nil {
		return err
	}
	if t.ours() == nil {
		return t.sampleDrain(ctx, d)
	}
	d.fullHeap = heapPerNode(d.base)
	return t.followDrain(ctx, d)
}

func (t *leaseTrial) sampleDrain(ctx context.Context, d drain) error {
	defer t.saying("sampling the drain")()
	seen, err := t.watch(ctx, d, func() error { return pause(ctx, t.sample) })
	if err != nil {
		return err
	}
	t.reportWatch(d, seen, "sampled: only the first "+showTime(seen.took))
	if seen.rate() > 0 {
		t.result("at that rate the drain takes", seconds.format(float64(d.due)/seen.rate()))
	}
	return nil
}

func (t *leaseTrial) followDrain(ctx context.Context, d drain) error {
	c := t.ours()
	// The bystander runs throughout, so the progress line can always ask it.
	leader, bystander := c.nodes[t.leader], c.nodes[t.leader.nextFounder()]
	defer t.showing(func() string { return showCounts(bystander.Status()) })()

	term, mostOverdue := leader.Status().Term, 0
	seen, err := t.watch(ctx, d, func() error {
		return until(ctx, "two thirds of the leases have ended", func() (bool, error) {
			s := leader.Status()
			mostOverdue = max(mostOverdue, s.OverdueLeases)
			return s.ReapedLeases >= uint64(d.due*2/3), leader.Err()
		})
	})
	if err != nil {
		return err
	}
	t.reportWatch(d, seen, "the first two thirds, in "+showTime(seen.took))
	elections := max(leader.Status().Term, bystander.Status().Term) - term
	t.result("elections meanwhile", fmt.Sprint(elections),
		fmt.Sprintf("from term %d, with up to %s found overdue %s", term, grouped(mostOverdue), t.verdict("none", elections == 0)))

	if err := t.killLeader(ctx); err != nil {
		return fmt.Errorf("killing the leader: %w", err)
	}
	err = until(ctx, "the drain is over", func() (bool, error) {
		return bystander.Status().Leases <= d.survivors+seen.short, bystander.Err()
	})
	if err != nil {
		return err
	}
	took := time.Since(d.first)
	t.result("the whole drain, with that", showRate(float64(d.due)/took.Seconds()), "took "+showTime(took))
	if err := t.checkEndedOnce(ctx, d.due+seen.short, d.survivors); err != nil {
		return err
	}

	heap := heapPerNode(d.base)
	t.result("heap gained per node, drained", showBytes(heap),
		fmt.Sprintf("%s leases are left; it was %s when full", grouped(d.survivors), showBytes(d.fullHeap)))
	return nil
}

// killLeader stops the leader with no leadership transfer. It starts the node again as soon
// as another leads, so that three replicas still share the machine.
func (t *leaseTrial) killLeader(ctx context.Context) (err error) {
	c, killed := t.ours(), t.leader
	left, began := c.nodes[killed].Status().Leases, time.Now()
	if err := c.halt(ctx, killed); err != nil {
		return err
	}
	if err := c.putDespite(ctx, killed, "survived", nil); err != nil {
		return err
	}
	t.result("leader killed, to next write", showTime(time.Since(began)), grouped(left)+" leases were left")
	if t.leader, err = findLeader(ctx, c); err != nil {
		return err
	}
	return c.start(ctx, []node{killed})
}

// checkEndedOnce waits until only the survivors are left, and requires every
// founder to have counted one end for each of the other leases.
func (t *leaseTrial) checkEndedOnce(ctx context.Context, ended, survivors int) error {
	nodes := t.ours().nodes
	err := until(ctx, "the last leases have ended", func() (bool, error) {
		return nodes[t.leader].Status().Leases <= survivors, nodes[t.leader].Err()
	})
	if err == nil {
		err = replicate(ctx, t.cluster, t.leader, "drained", founders)
	}
	if err != nil {
		return err
	}
	var slow uint64
	for _, n := range founders {
		if err := nodes[n].Ready(ctx); err != nil {
			return err
		}
		s := nodes[n].Status()
		if s.Leases != survivors || s.ReapedLeases != uint64(ended) {
			return fmt.Errorf("%v has %d leases and %d reaped, want %d and %d", n, s.Leases, s.ReapedLeases, survivors, ended)
		}
		slow += s.SlowApplies
	}
	t.result("reaped, on each of the three", grouped(ended),
		"as many as ran out "+t.verdict("each exactly once", true), fmt.Sprintf("%d slow applies", slow))
	return nil
}

func showCounts(s raftnode.Status) string {
	return fmt.Sprintf("%s live, %s overdue, %s reaped", grouped(s.LiveLeases), grouped(s.OverdueLeases), grouped(int(s.ReapedLeases)))
}
