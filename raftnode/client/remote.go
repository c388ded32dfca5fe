package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// remote carries the managers' calls to whichever server the tracker has, and
// again to the next if that one fails them.
type remote struct {
	tracker *tracker
	caller  string
	// prompt says that no command of this caller's should take long.
	prompt bool
	// watches counts those under way. Only an observer's are limited here.
	watches atomic.Int64
}

// maxObserverWatches is the servers' limit, less the observer's own stream, which
// must find room whenever it reconnects.
const maxObserverWatches = 999

var errUnresponsive = errors.New("it sends beacons, but does not answer")

var _ rsm.Conn = (*remote)(nil)

// call runs attempt until it has the cluster's answer, or ctx or the client ends.
func (c *remote) call(ctx context.Context, stale bool, attempt func(context.Context, route) error) error {
	var (
		pace     backoff
		overload error // The last that held the call up.
		stayed   = c.tracker.stayed()
	)
	for first := true; ; first = false {
		r, err := c.tracker.route(ctx, stale)
		if err = cmp.Or(err, stayed()); err != nil && overload != nil {
			// Quoted, since what it says of the outcome holds for that attempt alone.
			return rsm.Errorf(ErrOverloaded, "%w; an attempt failed with %q", err, overload.Error())
		} else if err != nil {
			return err
		}
		bounded, release := rsm.Within(ctx, r.usable)
		err = attempt(bounded, r)
		cutShort := bounded.Err() != nil
		release()

		switch {
		case err == nil || rsm.IsRejection(err):
			return err
		case errors.Is(err, rsm.ErrOverloaded):
			overload = err
		case cutShort:
		case serverFailed(err):
			c.tracker.abandon(r, err)
		case errors.Is(err, context.DeadlineExceeded):
			// The server's copy of the deadline fired just before ours.
		default:
			return err
		}
		// A first retry on another server has no reason to wait.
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

// serverFailed reports whether err is about the server that was asked, so that
// another may do better. An unknown outcome that gives none of these reasons is
// the cluster's last word: it has forgotten the command's key.
func serverFailed(err error) bool {
	return slices.ContainsFunc(
		[]error{rsm.ErrInterrupted, rsm.ErrClosed, rsm.ErrNotMember, rsm.ErrRemoved, rsm.ErrDeposed, rsm.ErrDiverged, context.Canceled},
		func(kind error) bool { return errors.Is(err, kind) })
}

// Propose implements [rsm.Conn].
func (c *remote) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if len(command.Body) > rsm.MaxCommandBytes {
		return nil, rsm.NotApplied(rsm.Errorf(rsm.ErrLimit,
			"the command is %d bytes; the limit is %d (4 MiB)", len(command.Body), rsm.MaxCommandBytes))
	}
	command.Client = c.caller
	var result []byte
	inDoubt, doublings := false, 0
	err := c.call(ctx, false, func(ctx context.Context, r route) (err error) {
		// A lease must not run out because one server holds its renewal. The
		// patience grows, in case it is the cluster that is slow.
		if command.Urgent || c.prompt {
			stop := c.tracker.watchOver(r, r.patience<<doublings)
			defer func() {
				if ranOut := stop(err == nil); ranOut {
					doublings++
				}
			}()
		}
		if command.Key == "" && !command.Repeatable {
			command.Key = rand.Text()
		}
		// Every attempt has the time of the first, or of a newer epoch whose clock is behind it.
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
		// Under a key, a rejection is the stored result of every attempt.
		return nil, rsm.NotApplied(err)
	}
	return nil, rsm.OutcomeUnknown(err)
}

// watchOver leaves a server that sits on a command for longer than patience, unless
// stop is called first. Stop reports whether the patience ran out.
//
// A crowded server that has just taken the client on, or has answered others meanwhile,
// is only busy, and is given longer. To leave it would cost more than it has to spare,
// and make the next one slower still, until the whole crowd did nothing but move.
func (t *tracker) watchOver(r route, patience time.Duration) (stop func(answered bool) (ranOut bool)) {
	var (
		watchdog      *time.Timer // The tracker's mutex guards these.
		now           = time.Now()
		w             = wait{sent: now, checked: now, due: now.Add(patience)}
		stopped, left bool
	)
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(r.link.unanswered.due) < patience {
		w = r.link.unanswered
	}
	watchdog = time.AfterFunc(time.Until(w.due), func() {
		t.mu.Lock()
		// The margin is for a beacon that was on its way as the server hung.
		margin, more := patience/50, patience
		if !r.link.answered.After(w.checked.Add(margin)) {
			more = min(more, t.creditLeft(r.link, w.sent.Add(margin)))
		}
		if w.checked, w.due = time.Now(), time.Now().Add(more); more > 0 && !stopped {
			watchdog.Reset(more)
		}
		leave := more <= 0 && !stopped
		left = leave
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
		return left
	}
}

// wait is when a command was sent, when its server was last judged, and when it next is.
type wait struct{ sent, checked, due time.Time }

// creditLeft returns how much longer l's server may be slow, counted from the start of
// its tenure, or from an answer that it gave after sent. The caller holds the mutex.
func (t *tracker) creditLeft(l *link, sent time.Time) time.Duration {
	if t.tenure == nil || t.tenure.link != l {
		return 0
	}
	worked := t.tenure.began
	if l.answered.After(sent) {
		worked = l.answered
	}
	return t.config.manners().credit(max(t.crowd, l.crowd)) - time.Since(worked)
}

// Query implements [rsm.Conn].
func (c *remote) Query(ctx context.Context, query rsm.Query) (result []byte, err error) {
	err = c.call(ctx, query.Stale, func(ctx context.Context, r route) (err error) {
		result, err = r.conn.Query(ctx, query)
		return err
	})
	return result, err
}

// Go runs task until the client leaves its epoch or is closed, which waits for it.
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
		stayed := c.tracker.stayed()
		r, err := c.tracker.route(ctx, false)
		if err = cmp.Or(err, stayed()); err != nil {
			yield(nil, err)
			return
		}
		// A watch never drains, so it leaves a server that is shutting down.
		bounded, release := rsm.Within(ctx, r.open)
		defer release()
		delivered := false
		for event, err := range r.conn.Watch(bounded, watch) {
			if err != nil {
				err = c.watchEnded(ctx, r, err, delivered)
				yield(nil, cmp.Or(stayed(), err))
				return
			}
			if delivered = true; !yield(event, nil) {
				return
			}
		}
	}
}

// watchEnded returns what to tell the reader of a stream that failed with err.
func (c *remote) watchEnded(ctx context.Context, r route, err error, delivered bool) error {
	switch {
	case ctx.Err() != nil || r.open.Err() != nil || errors.Is(err, context.DeadlineExceeded):
	case delivered && errors.Is(err, rsm.ErrInterrupted):
		// A healthy server may interrupt a stream, as after a snapshot.
	case serverFailed(err):
		c.tracker.abandon(r, err)
	default:
		return err
	}
	// The reader will watch again at once, so the pacing is done here.
	c.pause(ctx, &backoff{last: firstPause})
	if err := c.tracker.over(ctx); err != nil {
		return err
	}
	return rsm.Errorf(rsm.ErrInterrupted, "the watch at %s was interrupted: %s", r.link.address, err.Error())
}
