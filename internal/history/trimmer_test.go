package history

import (
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// A mark takes a position, and so leaves a gap in the revisions.
func TestNewLeaderMarksAtOnceOnlyTheHistoryThatItInherited(t *testing.T) {
	// A cluster that serves etcd's API has the revision 1 before any key has changed.
	for inherited, want := range map[uint64]bool{1: false, 2: true} {
		head := &wire.KVHead{Revision: inherited, HasHistory: true, Etcd: true}
		r := NewTrimmer(func() (*wire.KVTrimming, *wire.KVHead) { return nil, head }, func(int64) []byte { return nil })
		head = &wire.KVHead{Revision: 3, HasHistory: true, Etcd: true}
		effects, err := r.Step(rsm.Moment{Time: time.Unix(1, 0)}, rsm.TimerFired{})
		if marked := effects.Request != nil; err != nil || marked != want {
			t.Errorf("having inherited revision %d, marked=%t: %v", inherited, marked, err)
		}
	}
}
