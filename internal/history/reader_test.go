package history

import (
	"context"
	"errors"
	"iter"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// failingWatches ends each stream with the next error. Only the first stream has a message.
type failingWatches struct {
	rsm.Conn
	errs   []error
	opened int
}

func (c *failingWatches) Watch(context.Context, rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if c.opened++; c.opened > 1 || yield(rsm.Encode(&wire.KVEvents{Through: 5}), nil) {
			yield(nil, c.errs[c.opened-1])
		}
	}
}

func TestOutageJustAfterAReaderFellBehindIsReportedOnce(t *testing.T) {
	interruptions := 0
	r := reader[struct{}]{
		request: &wire.KVWatch{},
		conn:    &failingWatches{errs: []error{rsm.ErrFellBehind, rsm.ErrInterrupted, rsm.ErrInterrupted, rsm.ErrClosed}},
		yield: func(u Update[struct{}]) bool {
			if u.Interrupted != nil {
				interruptions++
			}
			return true
		},
	}
	if err := r.follow(t.Context()); !errors.Is(err, rsm.ErrClosed) || interruptions != 1 {
		t.Errorf("%d interruptions were reported before %v", interruptions, err)
	}
}
