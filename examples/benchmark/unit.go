package main

import (
	"fmt"
	"slices"
)

// A unit says how a figure is combined over the repeats, and shown.
type unit int

const (
	perSecond unit = iota
	seconds
	incidents // These are added up, since a median would hide a rare one.
	byteCount
	fewBytes // A byteCount that is shown in KiB.
	coreShare
	roundTrips
	mibPerRoundTrip
	timeouts // Election timeouts.
)

func (u unit) higherIsBetter() bool { return u == perSecond || u == mibPerRoundTrip }

func (u unit) better(a, b float64) bool { return a != b && (a > b) == u.higherIsBetter() }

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
		return showRate(v)
	case u == incidents:
		return fmt.Sprintf("%.0f", v)
	case u == byteCount:
		return showBytes(v)
	case u == fewBytes:
		return fmt.Sprintf("%.1f KiB", v/1024)
	case u == coreShare:
		return fmt.Sprintf("%.2f%%", 100*v)
	case u == roundTrips:
		return fmt.Sprintf("%.2f round trips", v)
	case u == mibPerRoundTrip:
		return fmt.Sprintf("%.2f MiB a round trip", v)
	case u == timeouts:
		return fmt.Sprintf("%.2f timeouts", v)
	case v >= 1:
		return fmt.Sprintf("%.2f s", v)
	case v >= 0.1:
		return fmt.Sprintf("%.0f ms", v*1000)
	}
	return fmt.Sprintf("%.3g ms", v*1000)
}
