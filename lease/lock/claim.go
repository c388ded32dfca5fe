package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// retryPause separates the attempts at a write. Each waits for a leader by itself,
// so this only paces failures that come at once.
const retryPause = 100 * time.Millisecond

// claim is one caller's place in a queue, from joining to leaving.
//
// One goroutine, which the session owns, makes all of its writes. The caller only
// waits for that goroutine, or withdraws. So the caller can give up at any moment,
// even while the cluster is out of reach, and the key is still removed in the end.
type claim struct {
	queue
	session *lease.Session
	value   []byte
	patient bool // Whether to wait for those ahead.

	withdraw context.CancelFunc

	// These are set before decided is closed: either err, or the others.
	decided chan struct{}
	err     error
	fence   kv.Fence
	held    *heldContext

	// leaveErr is set before left is closed.
	left     chan struct{}
	leaveErr error
}

// heldContext is a child of a session's context that reads the clock as that does.
type heldContext struct {
	context.Context                 //nolint:containedctx // It is a context.
	live            context.Context //nolint:containedctx // Its parent.
	end             context.CancelCauseFunc
}

func (h *heldContext) Done() <-chan struct{} {
	h.live.Done()
	return h.Context.Done()
}

func (h *heldContext) Err() error {
	h.live.Done()
	return h.Context.Err()
}

// acquire returns a claim that has reached the head of the queue.
func (q queue) acquire(ctx context.Context, session *lease.Session, value []byte, patient bool) (*claim, error) {
	c := &claim{queue: q, session: session, value: value, patient: patient, decided: make(chan struct{}), left: make(chan struct{})}
	if err := c.start(ctx); err != nil {
		return nil, q.failed(err)
	}
	select {
	case <-c.decided:
	case <-ctx.Done():
		c.withdraw()
		return nil, q.failed(fmt.Errorf("gave up waiting: %w", rsm.Mark(context.Cause(ctx), ctx.Err())))
	}
	if c.err != nil {
		// The caller's next attempt should not find this one ahead of it.
		_ = c.release(ctx)
		return nil, q.failed(c.err)
	}
	return c, nil
}

func (c *claim) start(ctx context.Context) error {
	if c.session == nil {
		return rsm.Errorf(rsm.ErrInvalid, "the session is nil: get one from Leases().NewSession")
	}
	if err := c.validate(); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	withdrawn, withdraw := context.WithCancel(context.Background())
	c.withdraw = withdraw
	return c.session.Go(func(life context.Context) {
		wanted, stop := context.WithCancel(life)
		defer stop()
		defer context.AfterFunc(withdrawn, stop)()
		c.run(life, wanted)
	})
}

// run takes the claim through its life. Life ends with the session, and wanted
// also ends when the caller withdraws.
func (c *claim) run(life, wanted context.Context) {
	defer close(c.left)
	// A session in jeopardy may have lost its lease to another process, which
	// would keep the key alive and know nothing of it.
	_, err := c.session.AwaitLive(wanted)
	if err == nil {
		err = c.join(life)
	}
	if err != nil {
		c.decide(err)
		return
	}
	asOf, err := c.awaitTurn(wanted)
	if c.decide(err); err == nil {
		c.held.end(c.explain(causeOfLoss(c.awaitLoss(wanted, c.fence, asOf))))
		// The holder may still be stopping, so the key stays until it says.
		<-wanted.Done()
	}
	c.leaveErr = c.leave(life)
}

func (c *claim) decide(err error) {
	c.err = c.explain(err)
	close(c.decided)
}

// explain blames a failure on the loss of the session, if it has been lost.
func (c *claim) explain(err error) error {
	if lost := c.session.Err(); err != nil && lost != nil {
		return lost
	}
	return err
}

// causeOfLoss makes the end of a holder's watch match a cause that is documented.
func causeOfLoss(err error) error {
	switch {
	case errors.Is(err, ErrLost):
		return err
	case errors.Is(err, rsm.ErrRemoved), errors.Is(err, rsm.ErrClosed):
		// The session's next renewal would meet the same.
		return fmt.Errorf("%w: %w", lease.ErrSessionLost, err)
	}
	return rsm.Mark(fmt.Errorf("the holder's key can no longer be watched: %w", err), ErrLost)
}

// join puts the key, and does not return until it knows whether it has. A put that
// was left in doubt could land after the delete that was meant to undo it. Under
// its idempotency key it lands once, however many attempts are on their way.
func (c *claim) join(ctx context.Context) (err error) {
	name := rand.Text()
	c.fence.Key = c.prefix() + name
	for inDoubt := false; ; {
		c.fence.Token, err = c.keys.Put(ctx, c.fence.Key, c.value, kv.WithLease(c.session.ID()), kv.WithIdempotencyKey(name))
		inDoubt = inDoubt || errors.Is(err, rsm.ErrOutcomeUnknown)
		if err == nil || !inDoubt || rsm.IsRejection(err) || !rsm.Sleep(ctx, retryPause) {
			return err
		}
	}
}

// awaitTurn waits until the claim is first and its session live, and sets held.
//
// That the key is first is not enough, since a key outlasts its lease's deadline
// for a moment. The session must be live from before the key is read until after.
func (c *claim) awaitTurn(ctx context.Context) (asOf uint64, err error) {
	for {
		live, err := c.session.AwaitLive(ctx)
		if err != nil {
			return 0, err
		}
		switch ahead, asOf, err := c.ahead(ctx, c.fence); {
		case err != nil:
			return 0, err
		case ahead != "" && !c.patient:
			return 0, ErrHeld
		case ahead != "":
			if err := c.awaitChange(ctx, ahead, asOf); err != nil {
				return 0, err
			}
		case live.Err() == nil:
			c.held = &heldContext{live: live}
			c.held.Context, c.held.end = context.WithCancelCause(live)
			return asOf, nil
		}
	}
}

// leave deletes the key, unless the session is lost first.
func (c *claim) leave(ctx context.Context) error {
	for ctx.Err() == nil {
		if _, err := c.keys.Delete(ctx, c.fence.Key); err == nil || errors.Is(err, kv.ErrNotFound) {
			return nil
		}
		rsm.Sleep(ctx, retryPause)
	}
	return context.Cause(ctx)
}

// release ends the holder's context, and only then lets the key go.
func (c *claim) release(ctx context.Context) error {
	if c.held != nil {
		c.held.end(ErrReleased)
	}
	c.withdraw()
	select {
	case <-c.left:
		if c.leaveErr != nil {
			return c.failed(fmt.Errorf("its key is left to end with its lease: %w", c.leaveErr))
		}
		return nil
	case <-ctx.Done():
		return c.failed(fmt.Errorf("the release is not yet confirmed, and goes on: %w", context.Cause(ctx)))
	}
}
