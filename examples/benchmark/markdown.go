package main

import (
	"fmt"
	"io"
	"strings"
)

// printMarkdown is printTable for a document.
func printMarkdown(out io.Writer, opts options, all results) error {
	found, ran := lines(opts, all)
	var text strings.Builder
	fmt.Fprintf(&text, "%s The best of each line is bold.\n\n", describeRun(opts))
	fmt.Fprintf(&text, "| | | %s | target | |\n|%s\n", strings.Join(ran, " | "), strings.Repeat("---|", len(ran)+4))
	for i, l := range found {
		cells := []string{l.row.title, l.name}
		if i > 0 && found[i-1].row.name == l.row.name {
			cells[0] = ""
		}
		for _, system := range ran {
			cells = append(cells, l.boldIfBest(system))
		}
		fmt.Fprintf(&text, "| %s | %v | %s |\n", strings.Join(cells, " | "), l.target, l.verdict())
	}
	fmt.Fprintf(&text, "\n%s\n", countVerdicts(found))
	_, err := io.WriteString(out, text.String())
	return err
}

func (l line) boldIfBest(system string) string {
	if !l.has(system) {
		return ""
	}
	value := l.values[system]
	best := len(l.values) > 1
	for _, other := range l.values {
		best = best && !l.unit.better(other, value)
	}
	if best {
		return "**" + l.unit.format(value) + "**"
	}
	return l.unit.format(value)
}
