package raftnode

import (
	"context"
	"sync"
)

// tasks owns the goroutines that the managers start, such as those of sessions.
type tasks struct {
	life context.Context //nolint:containedctx // It is the node's lifetime, not a call's.
	end  context.CancelCauseFunc

	mu      sync.Mutex // It guards the rest, so that no task starts after close.
	running sync.WaitGroup
	// inEpoch is the context that each task is given. It ends when the node stops, or leaves the
	// epoch with this number.
	epoch      uint64
	inEpoch    context.Context //nolint:containedctx // It lasts for an epoch, not for one call.
	leaveEpoch context.CancelCauseFunc
}

func newTasks() *tasks {
	t := &tasks{}
	t.life, t.end = context.WithCancelCause(context.Background())
	t.inEpoch, t.leaveEpoch = context.WithCancelCause(t.life)
	return t
}

// enter records the node's epoch, and cancels the tasks of any earlier one. A session must
// end then even if its lease exists in the new epoch, because the new epoch may lack what
// was written under that lease.
func (t *tasks) enter(epoch uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.epoch != 0 && t.epoch != epoch {
		t.leaveEpoch(ErrNewEpoch)
		t.inEpoch, t.leaveEpoch = context.WithCancelCause(t.life)
	}
	t.epoch = epoch
}

// stopped returns the error for a call on a node that has stopped or is stopping, or nil.
func (t *tasks) stopped() error { return context.Cause(t.life) }

// close ends the tasks' context. Nothing is added to running after it.
func (t *tasks) close(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end(cause)
}

// Go runs task on a new goroutine. Its context ends when the node changes epoch or stops,
// and a stopping node waits for it.
func (t *tasks) Go(task func(context.Context)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := context.Cause(t.life); err != nil {
		return err
	}
	ctx := t.inEpoch
	t.running.Go(func() { task(ctx) })
	return nil
}
