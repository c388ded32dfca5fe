package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

// patience is how long a measurement may run past its duration before it counts as stuck.
const patience = 2 * time.Minute

// results holds a value for each repeat.
type results map[cell][]float64

type cell struct{ row, figure, system string }

// runRows measures the chosen rows, and presents whatever could be measured.
func runRows(ctx context.Context, opts options, out, progress io.Writer) error {
	all, failed := run(ctx, opts, progress)
	if len(all) == 0 {
		return failed
	}
	if failed != nil {
		fmt.Fprintf(out, "INCOMPLETE: figures and verdicts below lack these repeats.\n%v\n\n", failed)
	}
	show := printTable
	if opts.markdown {
		show = printMarkdown
	}
	if err := show(out, opts, all); err != nil || opts.chart == "" || failed != nil {
		return errors.Join(failed, err)
	}
	return os.WriteFile(opts.chart, []byte(drawChart(opts, all)), 0o644) //nolint:gosec // It is for publishing.
}

// run takes every chosen measurement. One that fails yields no figure, and does not
// keep the rest from being taken.
func run(ctx context.Context, opts options, progress io.Writer) (_ results, err error) {
	stopProfile, err := startCPUProfile(opts.cpuProfile)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stopProfile()) }()

	turns := schedule(opts)
	if len(turns) == 0 {
		return nil, errors.New("none of the chosen systems takes part in the chosen rows")
	}
	all := results{}
	var failures []error
	for i, t := range turns {
		if ctx.Err() != nil {
			return all, errors.Join(append(failures, context.Cause(ctx))...)
		}
		fmt.Fprintf(progress, "[%3d/%d] %-14s %-15s ", i+1, len(turns), t.row, t.system)
		values, err := t.take(ctx, opts)
		if err != nil {
			fmt.Fprintln(progress, "failed:", err)
			failures = append(failures, fmt.Errorf("%v on %v: %w", t.row, t.system, err))
			continue
		}
		var shown []string
		for j, f := range t.row.figures {
			at := cell{t.row.name, f.name, t.system.name}
			all[at] = append(all[at], values[j])
			shown = append(shown, f.name+" "+f.unit.format(values[j]))
		}
		fmt.Fprintln(progress, strings.Join(shown, ", "))
	}
	return all, errors.Join(failures...)
}

// A turn is one repeat of one row on one system.
type turn struct {
	row    row
	system system
}

// schedule interleaves the systems and rotates their order, so that neither a noisy minute
// nor a predecessor's unflushed writes affect only one system.
func schedule(opts options) []turn {
	var turns []turn
	for _, r := range opts.rows {
		entrants := slices.DeleteFunc(slices.Clone(opts.systems), func(s system) bool { return !s.takesPartIn(r) })
		repeats := opts.repeats
		if r.measurement.exact {
			repeats = 1
		}
		for repeat := range repeats {
			for i := range entrants {
				turns = append(turns, turn{r, entrants[(repeat+i)%len(entrants)]})
			}
		}
	}
	return turns
}

func (t turn) take(ctx context.Context, opts options) (values []float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*opts.duration+patience+t.row.measurement.extra)
	defer cancel()

	if apart := t.row.measurement.apart; apart != nil {
		err = inNewSite(opts.dir, func(place site) (err error) {
			values, err = apart(ctx, t.system, place, opts)
			return err
		})
		return values, err
	}
	err = t.system.use(ctx, opts.dir, t.row.name, func(ctx context.Context, c cluster) (err error) {
		values, err = t.row.measurement.take(ctx, c, opts)
		if err == nil && opts.memProfile != "" {
			err = writeHeapProfile(opts.memProfile)
		}
		return err
	})
	return values, err
}

// use gives measure a new cluster under dir, not yet started, and leaves nothing
// of it behind. Row tags the work in a CPU profile.
func (s system) use(ctx context.Context, dir, row string, measure func(context.Context, cluster) error) error {
	debug.FreeOSMemory() // No system inherits another's garbage, or its heap goal.
	return inNewSite(dir, func(place site) (err error) {
		c := s.open(place)
		defer func() { err = errors.Join(err, c.close()) }()
		pprof.Do(ctx, pprof.Labels("row", row, "system", s.name), func(ctx context.Context) { err = measure(ctx, c) })
		return err
	})
}

// startCPUProfile does nothing if path is empty.
func startCPUProfile(path string) (stop func() error, err error) {
	if path == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

func writeHeapProfile(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	runtime.GC() // The profile is as of the last collection.
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}
