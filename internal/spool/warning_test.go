package spool

import (
	"io"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

func TestWarningOfALostLineEndsThoughNoLineFollows(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		q := NewQueue(func(uint64) error { return nil })
		q.Add(1, func() error { return io.ErrClosedPipe })
		q.Flush()
		if q.Warning() == "" {
			t.Error("a lost line gives no warning")
		}
		time.Sleep(warnAfterDrop)
		if q.Warning() != "" || q.Dropped() != 1 {
			t.Errorf("later, %d lines are counted, with the warning %q", q.Dropped(), q.Warning())
		}
	})
}
