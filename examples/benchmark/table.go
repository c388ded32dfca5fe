package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// A unit says how a figure is combined over the repeats, and shown.
type unit int

const (
	perSecond unit = iota
	seconds
	incidents // These are added up, since a median would hide a rare one.
)

func (u unit) combine(values []float64) float64 {
	if u == incidents {
		var sum float64
		for _, v := range values {
			sum += v
		}
		return sum
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (u unit) format(v float64) string {
	switch {
	case u == perSecond:
		return fmt.Sprintf("%.0f/s", v)
	case u == incidents:
		return fmt.Sprintf("%.0f", v)
	case v >= 1:
		return fmt.Sprintf("%.2f s", v)
	case v >= 0.1:
		return fmt.Sprintf("%.0f ms", v*1000)
	}
	return fmt.Sprintf("%.3g ms", v*1000)
}

func printTable(out io.Writer, opts options, all results) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s, %s/%s, %d cores. Median of %d; failed writes are the total. Rates over %v.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), opts.repeats, opts.duration)
	fmt.Fprintf(table, "In brackets, %s's figure divided by that peer's.\n\n", subject)
	fmt.Fprintf(table, "\t\t%s\ttarget\t\n", strings.ReplaceAll(nameList(opts.systems), ",", "\t"))

	for _, r := range opts.rows {
		title := r.title
		for _, f := range r.figures {
			figures := map[string]float64{}
			for _, s := range opts.systems {
				if values, ran := all[cell{r.name, f.name, s.name}]; ran {
					figures[s.name] = f.unit.combine(values)
				}
			}
			fmt.Fprintf(table, "%s\t%s\t", title, f.name)
			for _, s := range opts.systems {
				fmt.Fprintf(table, "%s\t", formatCell(f.unit, figures, s.name))
			}
			fmt.Fprintf(table, "%v\t%s\n", f.target, f.target.judge(figures))
			title = ""
		}
	}
	return table.Flush()
}

func formatCell(u unit, figures map[string]float64, system string) string {
	value, ran := figures[system]
	ours, compared := figures[subject]
	switch {
	case !ran:
		return "-"
	case !compared || system == subject || u == incidents || value == 0:
		return u.format(value)
	}
	return fmt.Sprintf("%s (%.2f×)", u.format(value), ours/value)
}
