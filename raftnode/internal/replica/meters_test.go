package replica

import (
	"testing"
	"time"
)

func TestADurationIsCountedWithinEveryBoundThatItDoesNotPass(t *testing.T) {
	durations := []time.Duration{0, time.Hour}
	for i := range buckets {
		durations = append(durations, firstBound<<i-1, firstBound<<i, firstBound<<i+1)
	}
	for _, d := range durations {
		var h Histogram
		h.observe(d)
		count, sum, within := h.Read()
		if count != 1 || len(within) != buckets || (time.Duration(sum*1e9)-d).Abs() > time.Microsecond {
			t.Fatalf("%v: a count of %d, a sum of %v s, %d bounds", d, count, sum, len(within))
		}
		for bound, n := range within {
			if (n == 1) != (float64(d)/1e9 <= bound) {
				t.Errorf("%v is counted %d times within %v s", d, n, bound)
			}
		}
	}
}

func BenchmarkTimingAProposal(b *testing.B) {
	var h Histogram
	b.ReportAllocs()
	for b.Loop() {
		h.observeSince(time.Now())
	}
}
