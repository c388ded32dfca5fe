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

// pollInterval is how often a holder reads its key while it cannot watch it.
const pollInterval = time.Second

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
	if err := c.serve(wanted); c.held == nil {
		c.decide(err)
	} else {
		c.endHold(wanted, c.awaitLoss(wanted, err))
	}
	c.leaveErr = c.leave(life)
}

// serve waits for the claim's turn, and gives the caller the lock once a watch on
// its key is in place. It returns why it could not, or else how that watch ended.
//
// That the key is first is not enough, since a key outlasts its lease's deadline
// for a moment. The session must be live from before the key is read until the
// caller is served.
func (c *claim) serve(ctx context.Context) error {
	for {
		live, asOf, err := c.awaitTurn(ctx)
		if err != nil {
			return err
		}
		err = c.awaitChange(ctx, c.fence.Key, asOf, func() bool {
			if c.held == nil && live.Err() == nil {
				c.held = &heldContext{live: live}
				c.held.Context, c.held.end = context.WithCancelCause(live)
				c.decide(nil)
			}
			return c.held != nil
		})
		if err != nil {
			return fmt.Errorf("each holder must watch its key: %w", err)
		}
		if c.held != nil {
			return nil
		}
	}
}

// awaitLoss takes over from a holder's watch that ended with err. It returns
// [ErrLost] once the key no longer stands, or why it cannot tell.
//
// A watch that was in place can be refused when it reconnects, if another has taken
// the connection's last place meanwhile. The holder then polls until there is room.
func (c *claim) awaitLoss(ctx context.Context, err error) error {
	for {
		if err != nil && (disconnected(err) || !rsm.Sleep(ctx, pollInterval)) {
			return err
		}
		var asOf uint64
		if _, asOf, err = c.ahead(ctx, c.fence); err != nil {
			return err
		}
		err = c.awaitChange(ctx, c.fence.Key, asOf, nil)
	}
}

// disconnected reports whether err means that the node or client is gone for good.
func disconnected(err error) bool {
	return errors.Is(err, rsm.ErrRemoved) || errors.Is(err, rsm.ErrClosed)
}

// endHold ends the holder's context because of err, with a cause that is documented.
// It returns when the key may be deleted, which is not at once, since the holder may
// still be stopping.
func (c *claim) endHold(wanted context.Context, err error) {
	var overdue <-chan time.Time
	switch {
	case errors.Is(err, ErrLost):
	case disconnected(err):
		// The session's next renewal would meet the same.
		err = fmt.Errorf("%w: %w", lease.ErrSessionLost, err)
	default:
		// The holder is told that its key is gone, so the key must not stay for as long
		// as the session is renewed. It gets as long to stop as if it had been cut off.
		err = rsm.Mark(fmt.Errorf("the lock is given up, because its key can be neither watched nor read: %w", err), ErrLost)
		overdue = time.After(time.Until(c.session.Deadline()))
	}
	c.held.end(c.explain(err))
	select {
	case <-wanted.Done():
	case <-overdue:
	}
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

// awaitTurn waits until the claim is first. It returns the session's context from
// before the queue was read, and the revision of that read.
func (c *claim) awaitTurn(ctx context.Context) (live context.Context, asOf uint64, err error) {
	for {
		live, err := c.session.AwaitLive(ctx)
		if err != nil {
			return nil, 0, err
		}
		ahead, asOf, err := c.ahead(ctx, c.fence)
		switch {
		case err != nil:
			return nil, 0, err
		case ahead == "":
			return live, asOf, nil
		case !c.patient:
			return nil, 0, ErrHeld
		}
		if err := c.awaitChange(ctx, ahead, asOf, nil); err != nil {
			return nil, 0, fmt.Errorf("each waiter must watch the key ahead of its own: %w", err)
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
