package rsm

import (
	"context"
	"sync"
	"time"
)

// Signal wakes everyone who waits for a change. The zero value is ready.
//
// A waiter calls Changed first and reads the shared value second, so that it cannot miss a
// change between the two.
type Signal struct {
	mu      sync.Mutex
	changed chan struct{} // Nil while nobody waits.
}

// Changed returns a channel that the next Notify closes.
func (s *Signal) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// Notify wakes the waiters.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// Poke wakes a single waiter without blocking, by a send on a channel of capacity one.
func Poke(token chan<- struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}

// Within returns a context that ends when either ctx or bound does, with the same cause.
func Within(ctx, bound context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(bound, func() { cancel(context.Cause(bound)) })
	return ctx, func() { stop(); cancel(nil) }
}

// Sleep waits for d, and reports whether it did so before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
