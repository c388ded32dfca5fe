package main

// The command "state" sends a large state machine to a new learner under constant writes, at
// each of some sizes, and says how memory grows with the size:
//
//	go -C examples/benchmark run . state
//
// At the default rate, the log grows by more than its normal retention within seconds. So
// one snapshot is enough only if the leader retains the entries that the learner still
// needs.
//
// Afterwards, under the same writes, the leader's files are copied over loopback for comparison.
//
// The learner is a process of its own, so its peak is its own. The three voters
// share this one, whose memory is sampled while the learner catches up.

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

const (
	// The state is made of records of this size, under one prefix. The writers
	// keep setting others, under the workload's keys.
	recordBytes  = 4 << 10
	recordPrefix = "record/"
	fillers      = 512
	writers      = 64

	// growthAllowed is how much more memory the largest state may take than the
	// smallest. Caches fill up to their budget, so the smallest must be above it, and
	// take so long to send that the writes made meanwhile are above it too.
	growthAllowed = 1.25
	// copiesAllowed is how many times as long as a plain copy of the files the learner may take.
	copiesAllowed = 3
)

type stateOptions struct {
	sizes []int // In MiB, ascending.
	rate  int
	dir   string
}

func parseStateFlags(args []string, usage io.Writer) (opts stateOptions, err error) {
	flags := flag.NewFlagSet("benchmark state", flag.ContinueOnError)
	sizes := flags.String("sizes", "2048,4096", "how large the machine's state is, in MiB")
	flags.IntVar(&opts.rate, "rate", 2500, "how many writes of 4 KiB are offered each second while the learner catches up")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data, which takes up to six times the largest size")
	if err := parseOnlyFlags(flags, args, usage, "state takes only flags"); err != nil {
		return opts, err
	}
	if opts.rate < 1 || opts.rate > 1e6 {
		return opts, errors.New("-rate must be from 1 to 1000000")
	}
	opts.sizes, err = parseSizes(*sizes, 1)
	return opts, err
}

// A transfer holds the measurements of one learner's catch-up.
type transfer struct {
	stateLearnerReport
	writes int64
	voters float64 // Their process's peak resident memory.
	plain  fileCopy
}

func runState(ctx context.Context, opts stateOptions, out, progress io.Writer) error {
	r := newReport(out, progress)
	r.line("%s. Each figure is taken once.", describeHost())
	var smallest transfer
	for _, size := range opts.sizes {
		r.line("\na machine of %s MiB reaches a new learner, under %s writes a second", grouped(size), grouped(opts.rate))
		var seen transfer
		err := system{name: subject, open: openQuorate}.use(ctx, opts.dir, "state", func(ctx context.Context, c cluster) (err error) {
			seen, err = transferState(ctx, c.(*quorateCluster), r, size, opts.rate) //nolint:errcheck // It was just opened.
			return err
		})
		if err != nil {
			return fmt.Errorf("%d MiB: %w", size, err)
		}
		growth := target{atMost, growthAllowed, fmt.Sprintf("that at %s MiB", grouped(opts.sizes[0]))}
		r.result("a plain copy of the files", showTime(seen.plain.took), showBytes(float64(seen.plain.bytes)), "over loopback, synced")
		r.result("the learner is ready", showTime(seen.Ready), fmt.Sprintf("snapshots: %d", seen.Snapshots), "every record checked",
			r.compare(seen.Ready.Seconds(), seen.plain.took.Seconds(), target{atMost, copiesAllowed, "the plain copy"}))
		r.result("of which, until installed", showTime(seen.InstalledAfter))
		r.result("commands meanwhile", grouped(int(seen.writes)), "of 4 KiB each, but for a few of the cluster's own", "none failed")
		r.result("its peak memory, until installed", showBytes(seen.Installed), r.compare(seen.Installed, smallest.Installed, growth))
		r.result("and until it has caught up", showBytes(seen.Resident), r.compare(seen.Resident, smallest.Resident, growth))
		r.result("the three voters' peak memory", showBytes(seen.voters), r.compare(seen.voters, smallest.voters, growth))
		if size == opts.sizes[0] {
			smallest = seen
		}
	}
	return nil
}

func transferState(ctx context.Context, c *quorateCluster, r *report, mebibytes, rate int) (seen transfer, err error) {
	machine := c.useMachine(true)
	leader, err := establish(ctx, c)
	if err != nil {
		return seen, err
	}
	want, err := fillState(ctx, machine, r, leader, mebibytes<<20/recordBytes)
	if err != nil {
		return seen, fmt.Errorf("filling: %w", err)
	}
	if _, err := c.nodes[leader].Members().Add(ctx, learner.String(), membership.AsLearner()); err != nil {
		return seen, err
	}

	var before uint64
	if err := c.nodes[leader].Read(ctx, func(v raftnode.View) error { before = v.Position(); return nil }); err != nil {
		return seen, err
	}

	defer r.saying("the learner is catching up")()
	debug.FreeOSMemory() // What the filling left is not the transfer's.
	var caughtUp, over atomic.Bool
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range writers {
		group.Go(func() error {
			// A thousand keys are written over and over, so the state keeps its size.
			due := time.Now()
			for w := newWorkload(i); !over.Load() && pause(groupCtx, time.Until(due)) == nil; due = due.Add(writers * time.Second / time.Duration(rate)) {
				start := w.random.IntN(len(w.noise) - recordBytes)
				if err := machine.put(groupCtx, leader, w.keys[start%1000], w.noise[start:start+recordBytes]); err != nil {
					return fmt.Errorf("a write failed: %w", err)
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		for !caughtUp.Load() && pause(groupCtx, 20*time.Millisecond) == nil {
			seen.voters = max(seen.voters, residentMemory("VmRSS"))
		}
		return nil
	})
	group.Go(func() (err error) {
		defer over.Store(true)
		seen.stateLearnerReport, err = runChild[stateLearnerReport](groupCtx, c.learnerOrder(asStateLearner, leader))
		if caughtUp.Store(true); err == nil {
			seen.plain, err = copyState(groupCtx, c.dir(leader), c.root)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return seen, err
	}
	seen.writes = int64(seen.Position - before)
	if seen.Digest != want {
		return seen, fmt.Errorf("the learner's records add up to %x, not %x", seen.Digest, want)
	}
	return seen, nil
}

// digest is summed over the records, in any order.
func digest(key string, value []byte) uint64 {
	return uint64(crc32.Update(crc32.ChecksumIEEE([]byte(key)), crc32.IEEETable, value))
}

// fillState proposes records of random bytes, and returns the sum of their digests.
func fillState(ctx context.Context, c cluster, r *report, leader node, records int) (uint64, error) {
	var filled, sum atomic.Uint64
	defer r.showing(func() string { return "filled " + showBytes(float64(filled.Load())) })()
	err := inParallel(ctx, fillers, 1, records, func(ctx context.Context, i, _ int) error {
		key, value := fmt.Sprintf("%s%09d", recordPrefix, i), make([]byte, recordBytes)
		_, _ = rand.Read(value) // It cannot fail.
		filled.Add(recordBytes)
		sum.Add(digest(key, value))
		return c.put(ctx, leader, key, value)
	})
	return sum.Load(), err
}

// stateLearnerReport is what the learner's process prints before it exits.
type stateLearnerReport struct {
	Ready, InstalledAfter time.Duration
	// Position is how far it had applied by then.
	Position  uint64
	Snapshots int
	// Installed is its peak resident memory until it had the snapshot, and Resident
	// until it had also applied the writes made meanwhile, which fill its caches. They
	// are zero where the system does not say.
	Installed, Resident float64
	Digest              uint64
}

// countingMachine counts the snapshots that it is sent.
type countingMachine struct {
	storedMachine
	snapshots, peakAtLoad atomic.Int64
	loadedAt              atomic.Pointer[time.Time]
}

var _ raftnode.MachineLoader = (*countingMachine)(nil)

func (m *countingMachine) Load(v raftnode.View) error {
	if v.Position() > 0 {
		m.snapshots.Add(1)
		m.loadedAt.Store(new(time.Now()))
		m.peakAtLoad.Store(int64(peakResident()))
	}
	return nil
}

// runStateLearner is the learner's process in the state command.
func runStateLearner(ctx context.Context, order childOrder) error {
	machine, began := &countingMachine{}, time.Now()
	return catchUp(ctx, order, machine, func(n *raftnode.Node) (stateLearnerReport, error) {
		r := stateLearnerReport{Ready: time.Since(began), Snapshots: int(machine.snapshots.Load()), Resident: peakResident()}
		r.Installed, r.InstalledAfter = float64(machine.peakAtLoad.Load()), machine.loadedAt.Load().Sub(began)
		err := n.Read(ctx, func(v raftnode.View) error {
			r.Position = v.Position()
			for key, value := range v.Scan(recordPrefix) {
				r.Digest += digest(key, value)
			}
			return nil
		})
		return r, err
	})
}
