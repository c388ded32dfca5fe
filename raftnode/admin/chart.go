package admin

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// chart is a line chart of one metric over time, drawn in an SVG box that is 100 wide and 100 high.
type chart struct {
	Title, Unit string
	// Latest is the most recent value, and Top is the maximum of the vertical axis.
	Latest, Top string
	Span        time.Duration
	// Points holds the line's coordinates, in the form of an SVG points attribute. It is empty
	// until there are enough samples.
	Points string
}

// draw charts value for each sample in history but the first. The value function also gets the
// previous sample, so that it can compute a rate. It returns NaN where there is no value.
func draw(title, unit string, history []vitals.Sample, value func(before, s vitals.Sample) float64) chart {
	c := chart{Title: title, Unit: unit}
	if len(history) < 3 {
		return c
	}
	samples, values, peak := history[1:], []float64{}, 0.0
	for i, s := range samples {
		values = append(values, value(history[i], s))
		if c.Latest = "–"; math.IsNaN(values[i]) {
			values[i] = 0
		} else {
			c.Latest = figure(values[i])
		}
		peak = max(peak, values[i])
	}
	top, began := roundUp(peak), samples[0].At
	c.Top, c.Span = figure(top), samples[len(samples)-1].At.Sub(began)
	var points strings.Builder
	for i, s := range samples {
		fmt.Fprintf(&points, "%.1f,%.1f ", 100*s.At.Sub(began).Seconds()/c.Span.Seconds(), 100-100*values[i]/top)
	}
	c.Points = points.String()
	return c
}

// roundUp returns the least of 1, 2, 5, 10, 20 and so on that is not below v.
func roundUp(v float64) float64 {
	for scale := 1.0; ; scale *= 10 {
		for _, step := range []float64{1, 2, 5} {
			if step*scale >= v {
				return step * scale
			}
		}
	}
}

// figure formats v with three significant digits, and k or M for thousands or millions.
func figure(v float64) string {
	suffix := ""
	for _, next := range []string{"k", "M"} {
		if v >= 999.5 {
			v, suffix = v/1000, next
		}
	}
	if v < 1 {
		v = math.Round(v*100) / 100
	}
	return strconv.FormatFloat(v, 'g', 3, 64) + suffix
}
