package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart has no background, and only colours that show on both white and black.
const (
	inkColour     = "#747d88"
	subjectColour = "#2f7fe0"
	peerColour    = "#8b949e"
)

// The chart is a grid of panels. Lengths are in pixels.
const (
	chartColumns = 3
	panelWidth   = 296
	panelHead    = 34 // From a panel's top to its first bar.
	panelGap     = 14
	labelWidth   = 94
	longestBar   = 116
	barPitch     = 16
)

// A panel is one line's bars, on a scale of its own that starts at zero.
type panel struct {
	line
	systems []string
}

// drawChart returns an SVG with a panel for each row. It leaves out percentiles
// and counts of failures, and shows each peer by the best of its variants.
func drawChart(opts options, all results) string {
	found, ran := lines(opts, all)
	var panels []panel
	for _, l := range found {
		if l.unit != incidents && l.name != "p50" && l.name != "p99" {
			panels = append(panels, panel{l, bestVariants(l, ran)})
		}
	}

	var body strings.Builder
	top := 0
	for across := range slices.Chunk(panels, chartColumns) {
		bars := 0
		for i, p := range across {
			p.draw(&body, i*panelWidth, top)
			bars = max(bars, len(p.systems))
		}
		top += panelHead + bars*barPitch + panelGap
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="system-ui, sans-serif" font-size="11" fill="%s">`+"\n<title>%s</title>\n%s</svg>\n",
		min(len(panels), chartColumns)*panelWidth, top, inkColour, html.EscapeString(describeRun(opts)), &body)
}

func bestVariants(l line, ran []string) (best []string) {
	for _, name := range ran {
		if !l.has(name) {
			continue
		}
		i := slices.IndexFunc(best, func(other string) bool { return familyOf(other) == familyOf(name) })
		if i < 0 || familyOf(name) == subject {
			best = append(best, name)
		} else if l.unit.better(l.values[name], l.values[best[i]]) {
			best[i] = name
		}
	}
	return best
}

func (p panel) draw(out *strings.Builder, left, top int) {
	direction := "less"
	if p.unit.higherIsBetter() {
		direction = "more"
	}
	fmt.Fprintf(out, `<g transform="translate(%d %d)">`+"\n", left, top)
	fmt.Fprintf(out, `<text y="13" font-size="12" font-weight="bold">%s</text>`+"\n", html.EscapeString(p.row.title))
	fmt.Fprintf(out, `<text y="27" font-size="10">%s; %s is better</text>`+"\n", html.EscapeString(p.name), direction)

	var most float64
	for _, name := range p.systems {
		most = max(most, p.values[name])
	}
	for i, name := range p.systems {
		y, value, length, colour := panelHead+i*barPitch, p.values[name], 0.0, peerColour
		if value > 0 {
			length = max(1, longestBar*value/most)
		}
		if familyOf(name) == subject {
			colour = subjectColour
		}
		fmt.Fprintf(out, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="11" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s</text>`+"\n",
			y+10, html.EscapeString(name), labelWidth, y, length, colour, labelWidth+length+5, p.unit.format(value))
	}
	out.WriteString("</g>\n")
}
