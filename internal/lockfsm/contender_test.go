package lockfsm

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/sessionfsm"
)

// answers returns every event that can follow a call.
func answers(op Op) []Event {
	events := []Event{SessionLost{sessionfsm.ErrLost}}
	if op.Cancelable() {
		events = append(events, Withdrawn{})
	}
	own, ahead, behind := Entry{"own", 5}, Entry{"ahead", 3}, Entry{"behind", 7}
	successes := map[Op][]Event{
		AwaitLive: {Succeeded{}}, Wait: {Succeeded{}}, Delete: {Succeeded{}},
		Put:   {Enqueued{own.Revision}},
		Place: {Placed{Entries: []Entry{behind, own}}, Placed{Entries: []Entry{own, ahead}}, Placed{Entries: []Entry{behind}}},
		Watch: {Succeeded{}, WatchConfirmed{true}, WatchConfirmed{false}},
	}
	if op == Put || op == Place || op == Watch || op == Delete {
		for _, err := range []error{rsm.ErrLimit, rsm.ErrClosed, rsm.ErrOutcomeUnknown, kvproto.ErrHistoryGone} {
			events = append(events, Failed{Err: err, SessionDeadline: time.Unix(9, 0)})
		}
	}
	return append(slices.Repeat(successes[op], 8), events...)
}

func TestContenderKeepsItsPromisesWhateverItsCallsReturn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, effects := New("own", rapid.Bool().Draw(t, "patient"))
		var op Op
		var first, granted, mayRelease, keyMayExist bool
		ends := 0
		for effects.Op != Exit {
			op = cmp.Or(effects.Op, op)
			event := rapid.SampledFrom(answers(op)).Draw(t, "event")
			switch e := event.(type) {
			case Succeeded:
				first = first && op != AwaitLive // The queue must be read again.
				keyMayExist, mayRelease = keyMayExist && op != Delete, mayRelease || op == Wait
			case Enqueued:
				keyMayExist = true
			case Placed:
				first = len(e.Entries) == 2 && e.Entries[0].Key == "behind"
			case Failed:
				keyMayExist = keyMayExist || op == Put && errors.Is(e.Err, rsm.ErrOutcomeUnknown)
			case Withdrawn:
				mayRelease = true
			case SessionLost:
				keyMayExist = false // It ends with the lease.
			}
			effects = c.Step(time.Unix(1, 0), event)
			if effects.Grant && (granted || ends > 0 || !first || event != Event(WatchConfirmed{true})) {
				t.Fatalf("the lock is granted on %#v", event)
			}
			if granted = granted || effects.Grant; effects.End != nil {
				ends++
			}
			if effects.Op == Delete && (ends == 0 || granted && !mayRelease) {
				t.Fatal("the key is deleted while the holder may be acting")
			}
		}
		if ends != 1 || keyMayExist {
			t.Fatalf("the caller was told of the end %d times; the key may be left: %t", ends, keyMayExist)
		}
	})
}
