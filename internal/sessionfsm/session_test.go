package sessionfsm

import (
	"errors"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
)

func TestSessionRenewsRetriesExpiresRecoversAndIsLost(t *testing.T) {
	const ttl = 3 * time.Second
	at := func(millis int) time.Time { return time.Unix(1000, 0).Add(time.Duration(millis) * time.Millisecond) }
	s := New(ttl, Deadline(at(0), ttl))
	for _, step := range []struct {
		what  string
		now   int
		event Event
		want  Effects
		state State
	}{
		{"the start", 0, Tick{}, Effects{WakeAt: at(970)}, Live},
		{"a renewal is due", 970, Tick{}, Effects{RenewWithin: ttl, WakeAt: at(2970)}, Live},
		{"only one is in flight", 1000, Tick{}, Effects{WakeAt: at(2970)}, Live},
		{"it fails", 1100, RenewalDone{rsm.ErrInterrupted}, Effects{WakeAt: at(1250)}, Live},
		{"the retry", 1250, Tick{}, Effects{RenewWithin: ttl, WakeAt: at(2970)}, Live},
		{"its answer comes after the deadline, with no tick between", 2970, RenewalDone{},
			Effects{Expired: true, Recovered: true, RenewWithin: ttl, WakeAt: at(4220)}, Live},
		{"the next deadline", 4220, Tick{}, Effects{Expired: true}, InJeopardy},
		{"an answer that is a TTL old", 5970, RenewalDone{}, Effects{RenewWithin: ttl}, InJeopardy},
		{"a prompt answer", 5980, RenewalDone{}, Effects{Recovered: true, WakeAt: at(6940)}, Live},
		{"the last renewal", 6940, Tick{}, Effects{RenewWithin: ttl, WakeAt: at(8940)}, Live},
	} {
		if got := s.Step(at(step.now), step.event); got != step.want || s.State() != step.state {
			t.Fatalf("%s: %s with %+v, want %s with %+v", step.what, s.State(), got, step.state, step.want)
		}
	}
	if lost := s.Step(at(6950), RenewalDone{leaseproto.ErrNotFound}).Lost; !errors.Is(lost, ErrLost) || !errors.Is(lost, leaseproto.ErrNotFound) {
		t.Errorf("the session is lost with %v", lost)
	}
	if got := s.Step(at(6960), Closed{rsm.ErrClosed}); got != (Effects{}) || s.State() != Lost {
		t.Errorf("a lost session is %s with %+v", s.State(), got)
	}
}
