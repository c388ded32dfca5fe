package replica

import (
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

func TestADurationIsCountedInTheFirstBucketThatItDoesNotPass(t *testing.T) {
	durations := []time.Duration{0, 300, 200 * 365 * 24 * time.Hour}
	for i := range Buckets {
		bound := unit << i >> belowUnit
		durations = append(durations, bound-1, bound, bound+1)
	}
	for _, d := range durations {
		var h Histogram
		h.observe(d)
		c := h.Read()
		if c.Total() != 1 || (time.Duration(c.Seconds*1e9)-d).Abs() > d/1000+1 {
			t.Fatalf("%v: a count of %d, a sum of %v s", d, c.Total(), c.Seconds)
		}
		if i, s := slices.Index(c.In[:], 1), float64(d)/1e9; i > 0 && s <= Bound(i-1) || i < Buckets-1 && s > Bound(i) {
			t.Errorf("%v is counted in the bucket that ends at %v s", d, Bound(i))
		}
	}
}

func TestMetersForgetOldDurationsAndSeatsThatAreGone(t *testing.T) {
	var m Meters
	m.Peer(1).RoundTrip.observe(time.Second)
	m.Peer(2).RoundTrip.observe(time.Second)
	for _, want := range []uint64{1, 1, 0} {
		m.Remember(3, func(seat rsm.Seat) bool { return seat == 2 })
		if recent, all := m.Peer(1).RoundTrip.Recent(), m.Peer(1).RoundTrip.Read(); recent.Total() != want || all.Total() != 1 || len(m.peers) != 1 {
			t.Fatalf("%d recent durations of %d, and %d peers; want %d of 1, and 1", recent.Total(), all.Total(), len(m.peers), want)
		}
	}
}

func BenchmarkMeteringACommand(b *testing.B) {
	var m Meters
	began := time.Now()
	b.ReportAllocs()
	for b.Loop() {
		m.Began(rsm.KV, began.Add(time.Millisecond))
		m.Applied(rsm.KV, 3*time.Microsecond)
	}
}
