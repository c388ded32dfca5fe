package core

import (
	"testing"
	"time"
)

func TestLargeEntriesInFlightAreBoundedByTheirBytes(t *testing.T) {
	for _, c := range []struct {
		roundTrip   time.Duration
		bytes, want int
	}{
		{0, 512 << 10, 2},
		{40 * time.Millisecond, 512 << 10, 16},
		{time.Hour, 512 << 10, 16},
		{time.Hour, 1, 64},
		{40 * time.Millisecond, 16 << 20, 2},
	} {
		l := &leader{node: &node{roundTrip: c.roundTrip}}
		for _, ok := l.nextEntryAt(); ok; _, ok = l.nextEntryAt() {
			l.uncommitted = append(l.uncommitted, stampedEntry{bytes: c.bytes})
		}
		if len(l.uncommitted) != c.want {
			t.Errorf("over %v, %d entries of %d bytes are in flight, want %d", c.roundTrip, len(l.uncommitted), c.bytes, c.want)
		}
	}
}
