package main

// The command "growth" takes jobs whose cost could grow faster than their size. Each runs at a
// size that a heavy user reaches, and at ten times that:
//
//	go -C examples/benchmark run . growth
//
// Only quorate takes part. The three voters share this process, and memory is a third of what it
// gains. Memory and CPU need Linux, and are zero elsewhere.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// growthRows returns the rows, with each size divided by shrink.
func growthRows(shrink int) (all []row) {
	add := func(name, title string, sizes []int, take func(context.Context, *quorateCluster, int) ([]float64, error), figures ...figure) {
		for _, size := range sizes {
			scaled := max(size/shrink, 2)
			m := on(func(ctx context.Context, c *quorateCluster, _ options) ([]float64, error) {
				return take(ctx, c, scaled)
			})
			m.extra = 15 * time.Minute
			all = append(all, row{fmt.Sprint(name, "-", size), fmt.Sprintf(title, scaled), m, figures})
		}
	}
	locking := func(ctx context.Context, c *quorateCluster, n int) ([]float64, error) {
		return contend(ctx, c, n, 5000/shrink)
	}
	add("lock", "%d contenders for one lock", []int{50, 5000, 50_000}, locking,
		figure{name: "CPU to join, each", unit: seconds}, figure{name: "memory, each", unit: fewBytes}, figure{name: "hand-over", unit: seconds})
	add("revoke", "revoking %d keys of 4 KiB", []int{10_000, 100_000}, revokeLongKeys,
		figure{name: "peak memory gained", unit: byteCount}, figure{name: "longest write", unit: seconds})
	add("results", "%d idempotent results of 1 MiB", []int{250, 2500}, storeResults,
		figure{name: "peak memory gained", unit: byteCount}, figure{name: "state", unit: byteCount})
	add("blank", "%d restarts on a blank disk", []int{100, 1000}, restartBlank,
		figure{name: "rejoining", unit: seconds}, figure{name: "state", unit: fewBytes})
	return all
}

func parseGrowthFlags(args []string, usage io.Writer) (opts options, err error) {
	flags := flag.NewFlagSet("benchmark growth", flag.ContinueOnError)
	rowList := flags.String("rows", nameList(growthRows(1)), "the rows to measure")
	shrink := flags.Int("shrink", 1, "divide every size by this")
	flags.IntVar(&opts.repeats, "repeats", 1, "how many times to take each figure")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data")
	flags.StringVar(&opts.cpuProfile, "cpuprofile", "", "write a CPU profile of the run, tagged by row, to `file`")
	flags.BoolVar(&opts.markdown, "markdown", false, "print the table as Markdown")
	if err := parseOnlyFlags(flags, args, usage, "growth takes only flags"); err != nil {
		return opts, err
	}
	if *shrink <= 0 || opts.repeats <= 0 {
		return opts, errors.New("-shrink and -repeats must be above zero")
	}
	opts.systems = slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return s.name != subject })
	opts.rows, err = choose("row", growthRows(*shrink), *rowList)
	return opts, err
}
