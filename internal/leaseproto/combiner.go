package leaseproto

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

// maxCombinerSends is how many commands a combiner has in flight before further
// calls are batched into the next.
const maxCombinerSends = 2

// combiner lets concurrent calls of one kind share a command, which costs every
// replica far less than a command each. It has no timer: a call waits only while
// maxCombinerSends commands are in flight.
type combiner[T any] struct {
	// send commits a command about the given TTLs or IDs.
	send func(ctx context.Context, items []T) (Answer, error)

	mu      sync.Mutex // Guards what follows, and each batch until it is sent.
	sending int
	waiting []*batch[T] // Oldest first. Calls join the last.
}

// batch is the calls that share one command.
type batch[T any] struct {
	items []T
	// gone has the indexes of the items whose callers left before the batch was sent.
	gone    []int
	callers int
	// cancel cancels the batch's command, and is nil until the batch is sent. The last caller to
	// stop waiting calls it and waits for done, so the sending goroutine never outlives the batch's
	// callers.
	cancel context.CancelCauseFunc

	done   chan struct{} // Closed once result and err are set.
	result Answer
	err    error
}

// call commits item, and returns the command's result and item's index in it.
func (c *combiner[T]) call(ctx context.Context, item T) (Answer, int, error) {
	if ctx.Err() != nil {
		return Answer{}, 0, rsm.NotApplied(context.Cause(ctx))
	}
	p, at := c.join(item)
	if p == nil {
		defer c.sendNext()
		result, err := c.send(ctx, []T{item})
		return result, 0, err
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		if err := c.leave(p, at, context.Cause(ctx)); err != nil {
			return Answer{}, 0, err
		}
	}
	before, _ := slices.BinarySearch(p.gone, at)
	return p.result, at - before, p.err
}

// join adds item to a waiting batch, and returns the batch and item's index in it. If fewer than
// maxCombinerSends commands are in flight it returns nil instead, and the caller must send item
// itself.
func (c *combiner[T]) join(item T) (p *batch[T], at int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sending < maxCombinerSends {
		c.sending++
		return nil, 0
	}
	if n := len(c.waiting); n == 0 || len(c.waiting[n-1].items) == MaxPerRequest {
		c.waiting = append(c.waiting, &batch[T]{done: make(chan struct{})})
	}
	p = c.waiting[len(c.waiting)-1]
	p.items = append(p.items, item)
	p.callers++
	return p, len(p.items) - 1
}

// leave removes a caller whose context has ended from its batch, and returns the error to give it.
// If it is the last caller of a batch that was sent, leave cancels the send, waits for it and
// returns nil. The caller then uses the batch's own result.
func (c *combiner[T]) leave(p *batch[T], at int, cause error) error {
	c.mu.Lock()
	p.callers--
	last, cancel := p.callers == 0, p.cancel
	if cancel == nil {
		p.gone = append(p.gone, at)
		if last {
			c.waiting = slices.DeleteFunc(c.waiting, func(q *batch[T]) bool { return q == p })
		}
	}
	c.mu.Unlock()

	switch {
	case cancel == nil:
		return rsm.NotApplied(fmt.Errorf("the cluster has not answered the calls before this one: %w", cause))
	case !last:
		return rsm.OutcomeUnknown(cause)
	}
	cancel(cause)
	<-p.done
	return nil
}

// sendNext is called when a command has ended. It sends the oldest waiting batch, if any.
func (c *combiner[T]) sendNext() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) == 0 {
		c.sending--
		return
	}
	p := c.waiting[0]
	c.waiting = slices.Delete(c.waiting, 0, 1)
	slices.Sort(p.gone)
	for _, at := range slices.Backward(p.gone) {
		p.items = slices.Delete(p.items, at, at+1)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	p.cancel = cancel
	go func() {
		p.result, p.err = c.send(ctx, p.items)
		cancel(nil)
		c.sendNext()
		close(p.done)
	}()
}
