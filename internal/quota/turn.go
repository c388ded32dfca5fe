package quota

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Turn is one call's use of an account. It is for one goroutine. A nil Turn never waits.
type Turn struct {
	Account *Account
	// Remote says that the caller is in another process. See [Remote].
	Remote bool
	held   int
}

// Await frees any bytes that t still holds, and then waits until the call may use the given number.
// It fails only if ctx ends while it waits.
func (t *Turn) Await(ctx context.Context, bytes int) error {
	if t.Try(bytes) {
		return nil
	}
	if t.Remote {
		var cancel context.CancelFunc
		ctx, cancel = Remote(ctx)
		defer cancel()
	}
	p, w := t.Account.pool, &waiter{bytes, make(chan struct{})}
	p.mu.Lock()
	place := t.Account.enqueue(w)
	p.serve()
	p.mu.Unlock()

	select {
	case <-w.granted:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-w.granted:
		t.held = w.bytes
		return nil
	default:
		t.Account.dequeue(place)
		p.serve()
		return fmt.Errorf("the node is overloaded, with too many %s under way: %w", p.what, context.Cause(ctx))
	}
}

// Try is like Await, but reports false instead of waiting.
func (t *Turn) Try(bytes int) (ok bool) {
	if t == nil {
		return true
	}
	t.End()
	a := t.Account
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	if a.place == nil {
		t.held, ok = a.take(bytes)
	}
	return ok
}

// End frees the turn's bytes. It may be repeated.
func (t *Turn) End() {
	if t != nil && t.held > 0 {
		t.Account.Charge(-t.held)
		t.held = 0
	}
}

// Shrink frees what the turn holds beyond the real size of its answer.
func (t *Turn) Shrink(bytes int) {
	if t != nil && t.held > bytes {
		t.Account.Charge(bytes - t.held)
		t.held = bytes
	}
}

// Observe tells the pool the real size of an answer. Its estimate rises to a larger size at once,
// and falls gradually.
func (t *Turn) Observe(bytes int) {
	if t == nil {
		return
	}
	p := t.Account.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.estimate = max(bytes, p.estimate-p.estimate/8)
}

var errDeadlineNear = errors.New("the call's deadline is near")

// Remote returns the context with which a remote caller waits in a queue. It ends when a quarter of
// ctx's time is left, so that the caller is told of the overload while it still listens.
func Remote(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, time.Until(deadline)/4*3, errDeadlineNear)
}
