package lock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/lockfsm"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// contender drives the [lockfsm.Contender] of one call of Lock or Campaign.
//
// One goroutine, which the session owns, steps the state machine and makes its calls. The caller
// only waits for that goroutine, or withdraws. So the caller can give up at any moment, even
// while the cluster is unreachable, and the key is still deleted in the end.
type contender struct {
	queue
	session  *lease.Session
	value    []byte
	withdraw context.CancelFunc

	// These belong to the goroutine.
	machine *lockfsm.Contender
	id      string          // The last part of the key, and the put's idempotency key.
	live    context.Context //nolint:containedctx // The session's context as of the last AwaitLive.

	// These are set before decided is closed: either err, or the others.
	decided chan struct{}
	err     error
	fence   kv.Fence
	held    *heldContext

	// leaveErr is set before left is closed.
	left     chan struct{}
	leaveErr error
}

// heldContext is a child of a session's context. It lasts while a lock is held. Like its parent, it
// checks the session's deadline in Done and Err, so it ends on time even if a timer is late.
type heldContext struct {
	context.Context                 //nolint:containedctx // It is a context.
	live            context.Context //nolint:containedctx // Its parent.
	end             context.CancelCauseFunc
}

// checkDeadline ends the parent, and so h, if the session's deadline has passed. The parent's Done
// does that, and its result is not needed.
func (h *heldContext) checkDeadline() { h.live.Done() }

func (h *heldContext) Done() <-chan struct{} {
	h.checkDeadline()
	return h.Context.Done()
}

func (h *heldContext) Err() error {
	h.checkDeadline()
	return h.Context.Err()
}

// acquire joins the lock's queue, and returns a contender once that holds the lock. If another
// caller is ahead, it waits if patient is set, and otherwise fails with [ErrHeld].
func (q queue) acquire(ctx context.Context, session *lease.Session, value []byte, patient bool) (*contender, error) {
	if session == nil {
		return nil, q.failed(rsm.Errorf(rsm.ErrInvalid, "the session is nil: get one from Leases().NewSession"))
	}
	if err := cmp.Or(q.validate(), context.Cause(ctx)); err != nil {
		return nil, q.failed(err)
	}
	c := &contender{queue: q, session: session, value: value, id: rand.Text(), decided: make(chan struct{}), left: make(chan struct{})}
	var withdrawn context.Context
	withdrawn, c.withdraw = context.WithCancel(context.Background())
	if err := session.Go(func(life context.Context) { c.run(life, withdrawn, patient) }); err != nil {
		return nil, q.failed(err)
	}
	select {
	case <-c.decided:
	case <-ctx.Done():
		c.withdraw()
		return nil, q.failed(fmt.Errorf("gave up waiting: %w", rsm.Mark(context.Cause(ctx), ctx.Err())))
	}
	if c.err != nil {
		// This waits for the key's deletion, so that the caller's next attempt does not queue behind it.
		_ = c.release(ctx)
		return nil, q.failed(c.err)
	}
	return c, nil
}

// release ends the holder's context, and only then lets the goroutine delete the key.
func (c *contender) release(ctx context.Context) error {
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
		return c.failed(fmt.Errorf("the release is not yet confirmed, and continues: %w", context.Cause(ctx)))
	}
}

// run makes the state machine's calls until it exits. The context life ends when the session is
// lost, and withdrawn when the caller unlocks or gives up.
func (c *contender) run(life, withdrawn context.Context, patient bool) {
	defer close(c.left)
	wanted, stop := rsm.Within(life, withdrawn)
	defer stop()
	c.fence.Key = c.prefix() + c.id
	var next lockfsm.Effects
	for c.machine, next = lockfsm.New(c.fence.Key, patient); next.Op != lockfsm.Exit; {
		ctx := life
		if next.Op.Cancelable() {
			ctx = wanted
		}
		var err error
		switch next, err = c.call(ctx, next); {
		case err == nil:
		case c.session.Err() != nil:
			next = c.step(lockfsm.SessionLost{Err: c.session.Err()})
		case ctx.Err() != nil:
			next = c.step(lockfsm.Withdrawn{})
		default:
			next = c.step(lockfsm.Failed{Err: err, SessionDeadline: c.session.Deadline()})
		}
	}
	c.leaveErr = next.Err
}

// call performs the operation that e asks for, such as a put or a watch. If that succeeds, it steps
// the state machine with the result.
func (c *contender) call(ctx context.Context, e lockfsm.Effects) (next lockfsm.Effects, err error) {
	if ctx.Err() != nil || !e.At.IsZero() && !rsm.Sleep(ctx, time.Until(e.At)) {
		return next, ctx.Err()
	}
	var result lockfsm.Event = lockfsm.Succeeded{}
	switch e.Op {
	case lockfsm.AwaitLive:
		c.live, err = c.session.AwaitLive(ctx)
	case lockfsm.Put:
		c.fence.Token, err = c.keys.Put(ctx, c.fence.Key, c.value, kv.WithLease(c.session.ID()), kv.WithIdempotencyKey(c.id))
		result = lockfsm.Enqueued{Revision: c.fence.Token}
	case lockfsm.Place:
		result, err = lockfsm.PlacedFrom(c.client().Place(ctx, c.fence.Key))
	case lockfsm.Watch:
		for update, err := range c.watchKey(ctx, e.Key, e.After) {
			if err != nil {
				return next, err
			}
			if len(update.Events) > 0 {
				break
			}
			if next = c.step(lockfsm.WatchConfirmed{StillLive: c.live.Err() == nil}); next.Op != lockfsm.Continue {
				return next, nil
			}
		}
	case lockfsm.AwaitUnlock:
		<-ctx.Done()
		err = ctx.Err()
	case lockfsm.Delete:
		_, err = c.keys.Delete(ctx, c.fence.Key)
	}
	if err != nil {
		return next, err
	}
	return c.step(result), nil
}

// step steps the state machine, and carries out the effects that concern the caller.
func (c *contender) step(event lockfsm.Event) lockfsm.Effects {
	effects := c.machine.Step(time.Now(), event)
	switch {
	case effects.Grant:
		c.held = &heldContext{live: c.live}
		c.held.Context, c.held.end = context.WithCancelCause(c.live)
		close(c.decided)
	case effects.End != nil && c.held != nil:
		c.held.end(effects.End)
	case effects.End != nil:
		c.err = effects.End
		close(c.decided)
	}
	return effects
}
