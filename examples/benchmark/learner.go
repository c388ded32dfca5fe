package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// The learner runs in a process of its own, which is this program again. So its
// peak memory is its own and the whole of it, what is outside Go's heap included.
const (
	learnerCommand      = "learner"
	learner        node = 3
)

// isLearner says whether args are those with which this program is run as a learner.
func isLearner(args []string) bool {
	return len(args) == 4 && (args[0] == learnerCommand || args[0] == stateLearnerCommand)
}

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

// addLearner has a blank node catch up, which a newcomer always does by snapshot,
// and removes it again. Go's collector lets a heap double, so memory is bounded by
// the table if it stays within twice the table and the storage budget.
func (t *leaseTrial) addLearner(ctx context.Context) error {
	defer t.saying("a learner is catching up")()
	c := t.ours()
	members := c.nodes[t.leader].Members()
	if _, err := members.Add(ctx, learner.String(), membership.AsLearner()); err != nil {
		return err
	}
	var r learnerReport
	if err := runChild(ctx, &r, learnerCommand, c.dir(learner), c.address(learner), c.address(t.leader)); err != nil {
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

// runChild runs this program again, and decodes the report that it prints.
func runChild[R any](ctx context.Context, report *R, args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var complaints bytes.Buffer
	child := exec.CommandContext(ctx, self, args...) //nolint:gosec // It is this program.
	child.Stderr = &complaints
	printed, err := child.Output()
	if err == nil {
		err = json.Unmarshal(printed, report)
	}
	if err != nil {
		return fmt.Errorf("%w: %s", err, &complaints)
	}
	return nil
}

// runLearner is the learner's process.
func runLearner(ctx context.Context, dir, address, seed string) (err error) {
	base, resident, began := liveHeap(), peakResident(), time.Now()
	n, err := raftnode.Start(ctx, raftnode.Config{Name: learner.String(), Dir: dir, Listen: address, Seeds: []string{seed}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	if err := n.Ready(ctx); err != nil {
		return err
	}
	r := learnerReport{Leases: n.Status().Leases, Ready: time.Since(began)}
	if err := awaitLoaded(ctx, n); err != nil {
		return err
	}
	r.Loaded, r.Resident, r.Heap = time.Since(began), peakResident()-resident, liveHeap()-base
	return json.NewEncoder(os.Stdout).Encode(r)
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
