package bubble

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// With synctest.Test in place of Run, this crashes the race detector about every
// other time.
func TestManyGoroutinesReadTickersThatAreAlreadyDue(t *testing.T) {
	const bubbles, readers, reads = 50, 8, 500
	before := runtime.GOMAXPROCS(0)
	var ticks atomic.Int64
	for range bubbles {
		Run(t, func(t *testing.T) {
			if got := runtime.GOMAXPROCS(0); raceDetector && got != 1 {
				t.Errorf("GOMAXPROCS is %d under the race detector, want 1", got)
			}
			var group sync.WaitGroup
			for range readers {
				group.Go(func() {
					ticker := time.NewTicker(time.Millisecond)
					defer ticker.Stop()
					for range reads {
						time.Sleep(2 * time.Millisecond)
						<-ticker.C
					}
					ticks.Add(reads)
				})
			}
			group.Wait()
		})
	}
	if got := ticks.Load(); got != bubbles*readers*reads {
		t.Errorf("%d ticks were read, want %d", got, bubbles*readers*reads)
	}
	if after := runtime.GOMAXPROCS(0); after != before {
		t.Errorf("GOMAXPROCS was left at %d, want %d", after, before)
	}
}
