package suspend

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

func TestGapCountsSuspensionsButNotDelaysOrStepsBack(t *testing.T) {
	now, ahead, delay := time.Hour, time.Minute, time.Duration(0)
	g := newGap(
		func() time.Duration { return now },
		func() time.Duration { now, delay = now+delay, 0; return now + ahead },
	)
	for _, step := range []struct {
		what               string
		ahead, delay, want time.Duration
	}{
		{"nothing", 0, 0, 0},
		{"a delay between the readings", 0, time.Second, 0},
		{"a suspension", time.Second, 0, time.Second},
		{"a suspension and a delay", time.Second, time.Minute, 2 * time.Second},
		{"a step back", -time.Hour, 0, 2 * time.Second},
		{"a suspension after a step back", time.Second, 0, 3 * time.Second},
	} {
		ahead, delay = ahead+step.ahead, step.delay
		if got := g.total(); got != step.want {
			t.Errorf("after %s the total is %v, want %v", step.what, got, step.want)
		}
	}
}

func TestSubscribersShareOneTimerThatStopsWithTheLast(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const subscribers, polls = 1000, 10
		var total, reads, calls atomic.Int64
		c := NewClock(func() time.Duration { reads.Add(1); return time.Duration(total.Load()) })
		for range 2 { // The timer starts again for a later subscriber.
			var stops []func()
			for range subscribers {
				stops = append(stops, c.OnResume(func() { calls.Add(1) }))
			}
			reads.Store(0)
			total.Add(int64(time.Hour))
			time.Sleep(polls * PollInterval)
			synctest.Wait()
			for _, stop := range stops {
				stop()
			}
			time.Sleep(time.Minute)
			if reads, calls := reads.Load(), calls.Swap(0); reads != polls || calls != subscribers {
				t.Fatalf("%d reads and %d calls, want %d and %d", reads, calls, polls, subscribers)
			}
		}
	})
}

func TestSystemClockIsUsedOnlyOnRealTime(t *testing.T) {
	if System() == nil {
		t.Fatal("there is no clock on real time")
	}
	first := System().Total()
	for range 10_000 {
		if total := System().Total(); total != first {
			t.Fatalf("the total went from %v to %v with no suspension", first, total)
		}
	}
	bubble.Run(t, func(t *testing.T) {
		if System() != nil {
			t.Error("a bubble got the real clock")
		}
	})
}
