//go:build !linux && !darwin && !windows

package suspend

import "time"

// systemTotal uses the wall clock, since these systems have no other in common that
// runs during a suspension. A step forwards counts as one, which only shortens a
// deadline. A step backwards is ignored.
func systemTotal() func() time.Duration {
	start := time.Now()
	return newGap(
		func() time.Duration { return time.Since(start) },
		func() time.Duration { return time.Since(start.Round(0)) },
	).total
}
