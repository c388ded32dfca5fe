package history

import (
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// A mark takes a position, and so leaves a gap in the revisions.
func TestNewLeaderMarksAtOnceOnlyTheHistoryThatItInherited(t *testing.T) {
	for _, inherited := range []bool{false, true} {
		head := &wire.KVHead{Revision: 1, HasHistory: inherited}
		r := NewTrimmer(func() (*wire.KVTrimming, *wire.KVHead) { return nil, head }, func(int64) []byte { return nil })
		head = &wire.KVHead{Revision: 2, HasHistory: true}
		effects, err := r.Step(rsm.Moment{Time: time.Unix(1, 0)}, rsm.TimerFired{})
		if marked := effects.Request != nil; err != nil || marked != inherited {
			t.Errorf("with inherited=%t, marked=%t: %v", inherited, marked, err)
		}
	}
}
