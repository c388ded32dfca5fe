package raftnode

import (
	"context"
	"sync"
)

// tasks owns the goroutines that the managers start, such as those of sessions.
type tasks struct {
	life context.Context //nolint:containedctx // It is the node's lifetime, not a call's.
	end  context.CancelCauseFunc

	mu      sync.Mutex // Keeps a task from starting behind close's back.
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.life, t.end = context.WithCancelCause(context.Background())
	return t
}

// close ends the tasks' context. Nothing is added to running after it.
func (t *tasks) close(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end(cause)
}

// Go runs task until the node stops, which waits for it.
func (c local) Go(task func(context.Context)) error {
	t := c.n.tasks
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := context.Cause(t.life); err != nil {
		return err
	}
	t.running.Go(func() { task(t.life) })
	return nil
}
