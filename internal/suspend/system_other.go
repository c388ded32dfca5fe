//go:build !linux && !darwin && !windows

package suspend

import "time"

// systemTotal returns a function that reports how long the machine has been suspended. It compares
// the monotonic clock with the wall clock, the only one that runs during a suspension on all of
// these systems. Setting the wall clock forwards counts as a suspension, which only shortens a
// deadline. Setting it back is ignored.
func systemTotal() func() time.Duration {
	start := time.Now()
	return newGap(
		func() time.Duration { return time.Since(start) },
		func() time.Duration { return time.Since(start.Round(0)) },
	).total
}
