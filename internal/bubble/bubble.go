// Package bubble runs a test on fake time. Every test in the module, and the test
// kit, enters a [testing/synctest] bubble through it.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// Run is [synctest.Test], made safe for the race detector.
//
// Go's runtime fires all of a bubble's timers under one race-detector context, and
// a goroutine that reads a timer that is already due fires it on its own thread.
// Two threads doing so at once corrupt the detector, and the process crashes
// (https://go.dev/issue/78156). So under the detector, the process runs one
// goroutine at a time while it has a bubble. Races are found all the same: the
// detector looks for missing synchronization, not for accesses that overlap.
func Run(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	if raceDetector {
		enter()
		defer leave()
	}
	synctest.Test(t, test) //nolint:forbidigo // This is the one call.
}

// Size picks the size of a test: raced under the race detector, and otherwise full. The detector
// makes a test cost about ten times as much. Use Size for counts of seeds and of items, where a
// larger count would only repeat the same code paths. Every test also runs at its full size without
// the detector.
func Size[N ~int | ~uint64](full, raced N) N {
	if raceDetector {
		return raced
	}
	return full
}

var (
	mu    sync.Mutex // Guards what follows.
	open  int        // How many bubbles there are.
	procs int        // GOMAXPROCS before the first open bubble set it to 1.
)

func enter() {
	mu.Lock()
	defer mu.Unlock()
	if open++; open == 1 {
		procs = runtime.GOMAXPROCS(1)
	}
}

func leave() {
	mu.Lock()
	defer mu.Unlock()
	if open--; open == 0 {
		runtime.GOMAXPROCS(procs)
	}
}
