package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// A line is one figure of one row, with its value for each system that ran.
type line struct {
	row row
	figure
	values map[string]float64
}

// lines combines the repeats. It also names the systems that have any value.
func lines(opts options, all results) (found []line, ran []string) {
	for _, r := range opts.rows {
		for _, f := range r.figures {
			l := line{r, f, map[string]float64{}}
			for _, s := range opts.systems {
				if values, ok := all[cell{r.name, f.name, s.name}]; ok {
					l.values[s.name] = f.unit.combine(values)
				}
			}
			if len(l.values) > 0 {
				found = append(found, l)
			}
		}
	}
	for _, s := range opts.systems {
		if slices.ContainsFunc(found, func(l line) bool { return l.has(s.name) }) {
			ran = append(ran, s.name)
		}
	}
	return found, ran
}

func (l line) has(system string) bool {
	_, ran := l.values[system]
	return ran
}

// verdict gives the ratio by which the target is judged, and how it fares.
func (l line) verdict() string {
	verdict := l.target.judge(l.values)
	peer, compared := l.target.referencePeer(l.values)
	if !compared || !l.has(subject) || l.values[peer] == 0 {
		return verdict
	}
	return fmt.Sprintf("%.3g× %s: %s", l.values[subject]/l.values[peer], peer, verdict)
}

func describeRun(opts options) string {
	return fmt.Sprintf("%s. Median of %d; failed writes are the total. Rates over %v.", describeHost(), opts.repeats, opts.duration)
}

func countVerdicts(found []line) string {
	counts := map[string]int{}
	for _, l := range found {
		counts[l.target.judge(l.values)]++
	}
	return fmt.Sprintf("%d targets met and %d missed.", counts[met], counts[missed])
}

func printTable(out io.Writer, opts options, all results) error {
	found, ran := lines(opts, all)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\nIn brackets, %s's figure divided by that peer's.\n\n", describeRun(opts), subject)
	fmt.Fprintf(table, "\t\t%s\ttarget\t\n", strings.Join(ran, "\t"))
	for i, l := range found {
		if i == 0 || found[i-1].row.name != l.row.name {
			fmt.Fprint(table, l.row.title)
		}
		fmt.Fprintf(table, "\t%s\t", l.name)
		for _, system := range ran {
			fmt.Fprintf(table, "%s\t", l.withRatio(system))
		}
		fmt.Fprintf(table, "%v\t%s\n", l.target, l.verdict())
	}
	fmt.Fprintf(table, "\n%s\n", countVerdicts(found))
	return table.Flush()
}

func (l line) withRatio(system string) string {
	value := l.values[system]
	switch {
	case !l.has(system):
		return "-"
	case !l.has(subject) || system == subject || l.unit == incidents || value == 0:
		return l.unit.format(value)
	}
	return fmt.Sprintf("%s (%.2f×)", l.unit.format(value), l.values[subject]/value)
}
