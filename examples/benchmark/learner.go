package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// learner is the node that catches up. It runs in a child process, so that the peak
// memory of that process is the learner's alone, including what is outside Go's heap.
const learner node = 3

// learnerReport is what the learner's process prints before it exits.
type learnerReport struct {
	Leases        int
	Ready, Loaded time.Duration
	// Heap is what its live heap gained. Resident is how far its resident memory
	// rose at the peak, or zero where the system does not say.
	Heap, Resident float64
}

// storageBudget is the default of [raftnode.Config.Memory].
const storageBudget = 128 << 20

// addLearner has a blank node catch up, which a newcomer always does by snapshot, and
// removes it again. Go's collector lets a heap double, so the target for peak memory is
// twice the sum of the lease table and the storage budget.
func (t *leaseTrial) addLearner(ctx context.Context) error {
	defer t.saying("a learner is catching up")()
	c := t.ours()
	members := c.nodes[t.leader].Members()
	if _, err := members.Add(ctx, learner.String(), membership.AsLearner()); err != nil {
		return err
	}
	r, err := runChild[learnerReport](ctx, c.learnerOrder(asLeaseLearner, t.leader))
	if err != nil {
		return err
	}
	if r.Leases != t.size {
		return fmt.Errorf("it has %d of %d leases", r.Leases, t.size)
	}

	t.result("a learner is ready, by snapshot", showTime(r.Ready), "every lease in memory after "+showTime(r.Loaded))
	t.result("its table, with the wheel", showBytes(r.Heap), fmt.Sprintf("%.1f B a lease", r.Heap/float64(t.size)))
	if r.Resident > 0 {
		t.result("its peak resident memory", showBytes(r.Resident),
			t.compare(r.Resident, r.Heap+storageBudget, target{atMost, 2, "that plus the storage budget of " + showBytes(storageBudget)}))
	}

	op, err := members.Remove(ctx, learner.String())
	if err != nil {
		return err
	}
	return op.Wait(ctx)
}

// learnerOrder returns the order for a child that joins c as the learner.
func (c *quorateCluster) learnerOrder(role childRole, leader node) childOrder {
	return childOrder{Role: role, Name: learner.String(), Dir: c.dir(learner), Listen: c.address(learner), Seeds: []string{c.address(leader)}}
}

// catchUp starts the learner, waits until it is ready, and prints what measure returns.
func catchUp[R any](ctx context.Context, order childOrder, machine raftnode.Machine, measure func(*raftnode.Node) (R, error)) (err error) {
	n, err := raftnode.Start(ctx, raftnode.Config{Name: order.Name, Dir: order.Dir, Listen: order.Listen, Seeds: order.Seeds, Machine: machine})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	if err := n.Ready(ctx); err != nil {
		return err
	}
	report, err := measure(n)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}

// runLearner is the learner's process in the leases command.
func runLearner(ctx context.Context, order childOrder) error {
	base, resident, began := liveHeap(), peakResident(), time.Now()
	return catchUp(ctx, order, nil, func(n *raftnode.Node) (learnerReport, error) {
		r := learnerReport{Leases: n.Status().Leases, Ready: time.Since(began)}
		err := awaitLoaded(ctx, n)
		r.Loaded, r.Resident, r.Heap = time.Since(began), peakResident()-resident, liveHeap()-base
		return r, err
	})
}

func awaitLoaded(ctx context.Context, n *raftnode.Node) error {
	return until(ctx, "every lease is in memory", func() (bool, error) { return n.Status().UnloadedLeases == 0, n.Err() })
}

// peakResident returns the most memory that this process has had resident, or
// zero on a system that has no /proc.
func peakResident() float64 { return residentMemory("VmHWM") }

// residentMemory returns a figure of this process's status, in bytes, or zero.
func residentMemory(field string) float64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0
	}
	return kib * 1024
}
