// Benchmark measures quorate beside etcd, hashicorp/raft and dragonboat, in one run
// on one machine, and says which of the project's targets are met:
//
//	go -C examples/benchmark run . all
//
// That is the rows of rows.go and then the leases, as all.go describes. The rows
// alone, here as a Markdown table and a chart, are:
//
//	go -C examples/benchmark run . -markdown -chart rows.svg
//
// Leases by the million take half an hour, and have a command of their own,
// which leases.go describes:
//
//	go -C examples/benchmark run . leases
//
// Another command sends a state machine of gigabytes to a new learner (state.go):
//
//	go -C examples/benchmark run . state
//
// Another runs thousands of observers (observers.go):
//
//	go -C examples/benchmark run . observers
//
// Another takes locks, revocations, stored results and blank disks at ten times their size (growth.go):
//
//	go -C examples/benchmark run . growth
//
// Another deletes many keys and trims their history (history.go):
//
//	go -C examples/benchmark run . history
//
// Another asks too much of a cluster, in several ways (overload.go):
//
//	go -C examples/benchmark run . overload
//
// To see that disk and memory level off under a steady load, as soak.go describes:
//
//	go -C examples/benchmark run . soak
//
// Every system talks in plaintext. To see what mutual TLS costs:
//
//	go -C examples/benchmark run . -tls -systems quorate
//
// It is a module of its own, so that the library does not depend on its peers.
//
// # Method
//
// Every measurement gets a new cluster of three voters in this process. They
// talk over loopback TCP, keep their data in real directories, and acknowledge
// a write only once a majority has synced it. All have an election timeout of one
// second. Callers use each system's Go API directly, with no client connection in
// between unless the row says so. Values are 128 random bytes, over 100,000 keys.
//
// quorate has its defaults, and each peer the best settings that it documents.
// Where that is a choice between two, both run, and a target is judged against
// whichever does better.
//
// The systems take turns, starting with a different one in each repeat, and
// the table shows the median of the repeats. A failed call voids its repeat, and
// the run then ends with an error and no chart. Only while a leader is being
// stopped is such a call counted and tried again.
//
// Figures differ between machines, and by half when anything else is running,
// so every target is a ratio to a peer in the same run. A missed target is
// reported and is not an error.
//
// A comment on each kind of measurement says what is timed. They are in throughput.go,
// machine.go, reads.go, indirect.go, clientv3.go, workers.go, membership.go, failover.go, distant.go,
// coldstart.go, idle.go and size.go. How each system is set up and driven is written in quorate.go, etcd.go,
// hashicorp.go and dragonboat.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// options is what the flags choose.
type options struct {
	rows       []row
	systems    []system
	duration   time.Duration
	repeats    int
	preload    int
	trials     int
	dir        string
	cpuProfile string
	memProfile string
	markdown   bool
	chart      string
}

func main() {
	work, err := parseCommand(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = work(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(1)
	}
}

// A command parses its arguments, and returns the work that they ask for.
type command func(args []string) (work func(context.Context) error, err error)

// commands holds the commands by name. Without a name, the program measures the rows.
var commands = map[string]command{
	"all":       newCommand(parseAllFlags, runAll),
	"growth":    newCommand(parseGrowthFlags, runRows),
	"history":   newCommand(parseHistoryFlags, runHistory),
	"leases":    newCommand(parseLeaseFlags, runLeases),
	"observers": newCommand(parseObserverFlags, runObservers),
	"overload":  newCommand(parseOverloadFlags, runOverload),
	"soak":      newCommand(parseSoakFlags, runSoak),
	"state":     newCommand(parseStateFlags, runState),
}

func newCommand[O any](parse func([]string, io.Writer) (O, error), run func(ctx context.Context, opts O, out, progress io.Writer) error) command {
	return func(args []string) (func(context.Context) error, error) {
		opts, err := parse(args, os.Stderr)
		return func(ctx context.Context) error { return run(ctx, opts, os.Stdout, os.Stderr) }, err
	}
}

func parseCommand(args []string) (func(context.Context) error, error) {
	switch {
	case isChild(args):
		return func(ctx context.Context) error { return runChildOrder(ctx, args[1]) }, nil
	case len(args) > 0 && commands[args[0]] != nil:
		return commands[args[0]](args[1:])
	}
	return newCommand(parseFlags, runRows)(args)
}

func parseFlags(args []string, usage io.Writer) (options, error) {
	var opts options
	flags := flag.NewFlagSet("benchmark", flag.ContinueOnError)
	rowList := flags.String("rows", nameList(rows), "the rows to measure")
	systemList := flags.String("systems", nameList(systems), "the systems to measure")
	withTLS := flags.Bool("tls", false, "also measure "+subject+" with mutual TLS, as "+secureSubject)
	flags.DurationVar(&opts.duration, "duration", 5*time.Second, "how long to measure a rate, after a fifth as long to warm up")
	flags.IntVar(&opts.repeats, "repeats", 3, "how many times to take each figure")
	flags.IntVar(&opts.preload, "preload", 1000, "how many keys a cluster holds before its members change or its leader stops")
	flags.IntVar(&opts.trials, "trials", 50, "how many leaders go silent")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data; on a RAM disk, syncing costs nothing")
	flags.StringVar(&opts.cpuProfile, "cpuprofile", "", "write a CPU profile of the run, tagged by row and system, to `file`")
	flags.StringVar(&opts.memProfile, "memprofile", "", "write a heap profile, taken before the last cluster stops, to `file`")
	flags.BoolVar(&opts.markdown, "markdown", false, "print the table as Markdown")
	flags.StringVar(&opts.chart, "chart", "", "also draw the rows as an SVG, in `file`")
	if err := parseOnlyFlags(flags, args, usage, "the commands are all, leases, state, observers, growth, history, overload and soak, and come before any flag"); err != nil {
		return opts, err
	}

	var badRow, badSystem error
	opts.rows, badRow = choose("row", rows, *rowList)
	opts.systems, badSystem = choose("system", systems, *systemList)
	faults := []error{badRow, badSystem}
	if *withTLS {
		secure, err := secureSystem()
		opts.systems, faults = append(opts.systems, secure), append(faults, err)
	}
	if opts.duration <= 0 || opts.repeats <= 0 {
		faults = append(faults, errors.New("-duration and -repeats must be above zero"))
	}
	if opts.trials <= 0 {
		faults = append(faults, errors.New("-trials must be above zero"))
	}
	if opts.preload < 0 || opts.preload > keyCount {
		faults = append(faults, fmt.Errorf("-preload must be from 0 to %d", keyCount))
	}
	if opts.chart != "" {
		if _, err := os.Stat(filepath.Dir(opts.chart)); err != nil {
			faults = append(faults, fmt.Errorf("-chart has nowhere to go: %w", err))
		}
	}
	return opts, errors.Join(faults...)
}
