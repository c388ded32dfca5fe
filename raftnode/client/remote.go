package client

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// remote is the client's [rsm.Conn]. It sends each call to the tracker's current server, and
// retries on the next server if that one fails.
type remote struct {
	tracker *tracker
	// urgent makes the client move to another server whenever the current one is slow to answer a
	// command, as if every command had Urgent set.
	urgent bool
	// watches counts the open watches. The client limits them only for an observer.
	watches atomic.Int64
	backlog backlog
}

// maxObserverWatches limits the watches that a program may open through an observer. It is one less
// than a server's limit for a connection. That leaves room, whenever the observer reconnects, for
// the watch on which it receives the cluster's liveness probes.
const maxObserverWatches = 999

var errUnresponsive = errors.New("it sends beacons, but does not answer")

var _ rsm.Conn = (*remote)(nil)

// call repeats attempt until it gets the cluster's answer, ctx ends or the client stops.
func (c *remote) call(ctx context.Context, stale bool, attempt func(context.Context, route) error) error {
	var (
		pace     backoff
		overload error // The latest ErrOverloaded that an attempt returned.
		changes  = c.tracker.clusterChanges.Load()
	)
	for first := true; ; first = false {
		r, done, err := c.tracker.use(ctx, stale, changes)
		if err != nil && overload != nil {
			// The ErrOverloaded error is included as text and not wrapped. It also matches
			// ErrNotApplied, which is true of that one attempt and may not be of the whole call.
			return rsm.Errorf(ErrOverloaded, "%w; an attempt failed with %q", err, overload.Error())
		} else if err != nil {
			return err
		}
		bounded, release := rsm.Within(ctx, r.usable)
		err = attempt(bounded, r)
		cutShort := bounded.Err() != nil
		release()
		done()

		switch {
		case err == nil || rsm.IsRejection(err):
			return err
		case errors.Is(err, rsm.ErrOverloaded):
			overload = err
		case cutShort:
		case serverFailed(err):
			c.tracker.abandon(r, err)
		case errors.Is(err, context.DeadlineExceeded):
			// The server noticed the call's deadline just before ctx did.
		default:
			return err
		}
		// The first retry does not wait if it goes to another server.
		if !first || r.open.Err() == nil {
			c.pause(ctx, &pace)
		}
	}
}

func (c *remote) pause(ctx context.Context, pace *backoff) {
	ctx, release := rsm.Within(ctx, c.tracker.life)
	defer release()
	pace.pause(ctx)
}

// serverFailed reports whether err is specific to the server that was asked, so that another
// server may succeed. An unknown outcome with none of these causes is final: it means that the
// cluster has forgotten the command's idempotency key.
func serverFailed(err error) bool {
	return slices.ContainsFunc(
		[]error{rsm.ErrInterrupted, rsm.ErrClosed, rsm.ErrNotMember, rsm.ErrRemoved, rsm.ErrDeposed, rsm.ErrDiverged, context.Canceled},
		func(kind error) bool { return errors.Is(err, kind) })
}

// Propose implements [rsm.Conn].
func (c *remote) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if err := (rsm.Command{Body: command.Body}).CheckSize(); err != nil {
		return nil, rsm.NotApplied(err)
	}
	command.Client = c.tracker.config.Caller
	var result []byte
	inDoubt, doublings := false, 0
	err := c.call(ctx, false, func(ctx context.Context, r route) (err error) {
		// A lease must not expire because one server is slow with its renewal. The timeout doubles
		// after each server that exceeds it, in case the whole cluster is slow.
		if command.Urgent || c.urgent {
			stop := c.tracker.superviseCommand(r, r.commandTimeout<<doublings)
			defer func() {
				if ranOut := stop(err == nil); ranOut {
					doublings++
				}
			}()
		}
		if command.Key == "" && !command.Repeatable {
			command.Key = r.link.keys.next()
		}
		// KeyTime is the cluster time of the first attempt, which lets the cluster detect a retry
		// whose idempotency key it may have forgotten. It is lowered only if the client has moved
		// to a restored epoch, whose clock may be behind that time.
		if now := max(r.now, 1); command.Key != "" {
			command.KeyTime = min(cmp.Or(command.KeyTime, now), now)
		}
		result, err = r.conn.Propose(ctx, command)
		inDoubt = inDoubt || err != nil && (errors.Is(err, rsm.ErrOutcomeUnknown) || !errors.Is(err, rsm.ErrNotApplied))
		return err
	})
	switch {
	case err == nil:
		return result, nil
	case !inDoubt, command.Key != "" && rsm.IsRejection(err):
		// Either no attempt can have been applied, or a command with an idempotency key was
		// rejected. Such a rejection is the result stored under the key, so no earlier attempt was
		// applied either.
		return nil, rsm.NotApplied(err)
	}
	return nil, rsm.OutcomeUnknown(err)
}

// superviseCommand starts a timeout for one command. Unless stop is called in time, the client
// leaves r's server for another. The stop function reports whether that happened.
//
// The timeout is extended for a server that has answered other clients meanwhile, or that has many
// clients and has only just accepted this one. Such a server is busy and not hung. Moving costs far
// more than a renewal, so if its clients left they would overload the next server too, and could
// end up doing nothing but reconnect.
func (t *tracker) superviseCommand(r route, timeout time.Duration) (stop func(answered bool) (ranOut bool)) {
	var (
		watchdog           *time.Timer // The tracker's mutex protects these variables.
		now                = time.Now()
		w                  = wait{sent: now, checked: now, due: now.Add(timeout)}
		stopped, abandoned bool
	)
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(r.link.unanswered.due) < timeout {
		w = r.link.unanswered
	}
	watchdog = time.AfterFunc(time.Until(w.due), func() {
		t.mu.Lock()
		more := t.extension(r.link, w, timeout)
		if w.checked, w.due = time.Now(), time.Now().Add(more); more > 0 && !stopped {
			watchdog.Reset(more)
		}
		leave := more <= 0 && !stopped
		abandoned = leave
		t.mu.Unlock()
		if leave {
			t.abandon(r, errUnresponsive)
		}
	})
	return func(answered bool) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		stopped = true
		watchdog.Stop()
		if r.link.unanswered = (wait{}); !answered && w.checked.After(w.sent) {
			r.link.unanswered = w
		}
		return abandoned
	}
}

// wait records when an urgent command was sent, when its server was last checked, and when the
// next check is due.
type wait struct{ sent, checked, due time.Time }

// extension returns how much longer to wait for an overdue command. A server that has answered
// anyone since the last check gets another whole timeout. Otherwise it gets what is left of its
// grace period. That period starts at its last answer, if that came after the command was sent, and
// else when the client connected. The caller holds the mutex.
func (t *tracker) extension(l *link, w wait, timeout time.Duration) time.Duration {
	margin := timeout / 50 // Discounts a beacon that was in flight when the server hung.
	switch {
	case l.answered.After(w.checked.Add(margin)):
		return timeout
	case t.active == nil || t.active.link != l:
		return 0
	}
	worked := t.active.began
	if l.answered.After(w.sent.Add(margin)) {
		worked = l.answered
	}
	return min(timeout, t.policy.grace(max(t.prevClients, l.clients))-time.Since(worked))
}

// Query implements [rsm.Conn].
func (c *remote) Query(ctx context.Context, query rsm.Query) (result []byte, err error) {
	err = c.call(ctx, query.Stale, func(ctx context.Context, r route) (err error) {
		result, err = r.conn.Query(ctx, query)
		return err
	})
	return result, err
}

// Go runs task on a new goroutine. Its context ends when the client moves to another epoch or is
// closed. Close waits for it.
func (c *remote) Go(task func(context.Context)) error {
	t := c.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return context.Cause(t.life)
	}
	epoch := t.epoch
	t.work.Go(func() { task(epoch) })
	return nil
}

// Transfer implements [rsm.Conn].
func (c *remote) Transfer(ctx context.Context, to rsm.Seat) error {
	return c.call(ctx, false, func(ctx context.Context, r route) error { return r.conn.Transfer(ctx, to) })
}

// Watch implements [rsm.Conn].
func (c *remote) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		defer c.watches.Add(-1)
		if c.watches.Add(1) > maxObserverWatches && c.tracker.config.Name != "" {
			yield(nil, rsm.Errorf(rsm.ErrLimit,
				"an observer is limited to %d watches besides its own; end some, or watch a common prefix", maxObserverWatches))
			return
		}
		changes := c.tracker.clusterChanges.Load()
		r, done, err := c.tracker.use(ctx, false, changes)
		if err != nil {
			yield(nil, err)
			return
		}
		if c.urgent {
			// An observer's own watch loses nothing by starting again, so it moves with the observer.
			done()
			r.open, done = rsm.Within(r.open, r.link.current)
		}
		defer done()
		// A watch does not finish by itself, so it leaves a server as soon as that starts to shut
		// down.
		bounded, release := rsm.Within(ctx, r.open)
		defer release()
		delivered := false
		open := func(ctx context.Context) iter.Seq2[[]byte, error] { return r.conn.Watch(ctx, watch) }
		for event, err := range c.backlog.receive(bounded, open) {
			if err = cmp.Or(err, context.Cause(ctx)); err != nil {
				err = c.watchEnded(ctx, r, err, delivered)
				yield(nil, cmp.Or(c.tracker.clusterChangedSince(changes), err))
				return
			}
			if delivered = true; !yield(event, nil) {
				return
			}
		}
	}
}

// watchEnded returns the error to give a watch's caller, after the watch's stream failed with err.
func (c *remote) watchEnded(ctx context.Context, r route, err error, delivered bool) error {
	switch {
	case errors.Is(err, rsm.ErrFellBehind) && ctx.Err() == nil && r.open.Err() == nil:
		return err
	case ctx.Err() != nil || r.open.Err() != nil || errors.Is(err, context.DeadlineExceeded):
	case delivered && errors.Is(err, rsm.ErrInterrupted):
		// A healthy server may interrupt a stream, as after a snapshot.
	case serverFailed(err):
		c.tracker.abandon(r, err)
	default:
		return err
	}
	// The watch's caller will start a new watch at once, so the pause between attempts is made
	// here.
	c.pause(ctx, &backoff{last: firstPause})
	if err := c.tracker.callErr(ctx); err != nil {
		return err
	}
	return rsm.Errorf(rsm.ErrInterrupted, "the watch at %s was interrupted: %s", r.link.address, err.Error())
}
