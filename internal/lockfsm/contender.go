// Package lockfsm decides what one caller of a lock or an election does, from putting its key
// in the queue to deleting it.
//
// It is a state machine with no I/O and no clock: package lock drives it, and so can a
// simulator. It has one call in progress at a time.
package lockfsm

import (
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/sessionfsm"
)

const (
	// retryPause is the pause before a failed put or delete is tried again. Each attempt itself
	// waits for a leader, so the pause matters only when attempts fail immediately.
	retryPause = 100 * time.Millisecond
	// pollInterval is how often a lock's holder reads its key in the queue while it cannot watch
	// that key.
	pollInterval = time.Second
)

// Package lock publishes and documents these errors.
var (
	ErrHeld     = errors.New("the lock is held")
	ErrLost     = errors.New("the place in the queue is lost: its lease has ended, or its key was changed")
	ErrReleased = errors.New("the lock was released")
)

// phase is how far a contender has got. It only advances.
type phase uint8

const (
	enqueuing phase = iota // The key is not known to exist.
	waiting
	holding
	ended // The caller has been told that it has no lock, but the key may still exist.
)

// Contender is the state machine of one caller that waits for a lock or holds it.
type Contender struct {
	key     string
	patient bool

	phase   phase
	token   uint64  // The key's revision, which is the fencing token.
	inDoubt bool    // Whether some attempt at the put may yet be applied.
	current Effects // The effects that started the call in progress.
}

// New returns a contender for the given key, and its first effects. If another key is ahead of its
// own in the lock's queue, a patient contender waits, and any other fails with [ErrHeld].
func New(key string, patient bool) (*Contender, Effects) {
	// A session in jeopardy may have lost its lease to another process. That process
	// would keep the key alive without knowing of it, so the put waits for a live session.
	c := &Contender{key: key, patient: patient, current: Effects{Op: AwaitLive}}
	return c, c.current
}

// Step handles one event.
func (c *Contender) Step(now time.Time, event Event) (effects Effects) {
	switch e := event.(type) {
	case Succeeded:
		effects = c.succeeded()
	case Enqueued:
		c.phase, c.token, effects.Op = waiting, e.Revision, AwaitLive
	case Placed:
		effects = c.placed(e)
	case WatchConfirmed:
		// Being first in the queue is not enough to get the lock, since a key still exists for a
		// moment after its lease's deadline. The session must also have been live since before the
		// queue was read.
		if first := c.phase == waiting && c.current.Key == c.key; first && e.StillLive {
			c.phase, effects.Grant = holding, true
		} else if first {
			effects.Op = AwaitLive
		}
	case Failed:
		effects = c.failed(now, e)
	case Withdrawn:
		effects = c.leave(ErrReleased)
	case SessionLost:
		effects = c.end(e.Err, Effects{Op: Exit, Err: e.Err})
	}
	if effects.Op != Continue {
		c.current = effects
	}
	return effects
}

func (c *Contender) succeeded() Effects {
	switch op := c.current.Op; {
	case op == Delete:
		return Effects{Op: Exit}
	case op == Wait:
		return Effects{Op: Delete}
	case c.phase == enqueuing:
		return Effects{Op: Put}
	case op == Watch && c.phase == waiting:
		return Effects{Op: AwaitLive}
	}
	return Effects{Op: Place}
}

// placed handles a listing of the lock's queue. Normally the contender then watches the key just
// ahead of its own, or its own if that is first. A new key always joins the back of the queue, so
// even a listing in several pages misses no key that is ahead.
func (c *Contender) placed(e Placed) Effects {
	var ahead Entry
	present := false
	for _, entry := range e.Entries {
		present = present || entry.Revision == c.token
		if ahead.Revision < entry.Revision && entry.Revision < c.token {
			ahead = entry
		}
	}
	switch {
	case !present && c.phase == holding:
		return c.end(ErrLost, Effects{Op: AwaitUnlock})
	case !present:
		return c.leave(ErrLost)
	case ahead.Key == "" || c.phase == holding:
		return Effects{Op: Watch, Key: c.key, After: e.AsOf}
	case !c.patient:
		return c.leave(ErrHeld)
	}
	return Effects{Op: Watch, Key: ahead.Key, After: e.AsOf}
}

func (c *Contender) failed(now time.Time, e Failed) Effects {
	op, err := c.current.Op, e.Err
	c.inDoubt = c.inDoubt || errors.Is(err, rsm.ErrOutcomeUnknown)
	switch {
	case op == Watch && errors.Is(err, kvproto.ErrHistoryGone), op == Delete && errors.Is(err, kvproto.ErrNotFound):
		return c.succeeded()
	case op == Delete, op == Put && c.inDoubt && !rsm.IsRejection(err):
		// A put is repeated until its outcome is known. Otherwise it could be applied
		// after the delete that was meant to undo it.
		return Effects{Op: op, At: now.Add(retryPause)}
	case c.phase != holding && op == Watch:
		return c.leave(fmt.Errorf("each holder and each waiter must watch a key: %w", err))
	case c.phase != holding:
		return c.leave(err)

	// A holder's key is never deleted at once, since the holder may still be stopping.
	case errors.Is(err, rsm.ErrRemoved), errors.Is(err, rsm.ErrClosed):
		// The session's next renewal will fail in the same way.
		return c.end(fmt.Errorf("%w: %w", sessionfsm.ErrLost, err), Effects{Op: AwaitUnlock})
	case op == Watch:
		// A watch can be refused when it reconnects, if the connection has reached its
		// limit meanwhile. The holder then polls until it can watch again.
		return Effects{Op: Place, At: now.Add(pollInterval)}
	}
	// The holder is told that it has lost the lock, so its key must be deleted: otherwise the key
	// would stay for as long as the session is renewed. The delete waits for the session's
	// deadline, which gives the holder as long to stop as a lost connection would.
	err = fmt.Errorf("the lock is given up, because its key can be neither watched nor read: %w", err)
	return c.end(rsm.Mark(err, ErrLost), Effects{Op: Wait, At: e.SessionDeadline})
}

// leave ends the caller's request or hold, and deletes the key if it was put.
func (c *Contender) leave(cause error) Effects {
	if c.phase == enqueuing {
		return c.end(cause, Effects{Op: Exit})
	}
	return c.end(cause, Effects{Op: Delete})
}

// end moves the contender to the ended phase, and returns next with cause as its End. If the
// contender has ended already, it returns next unchanged, so the caller is given only one cause.
func (c *Contender) end(cause error, next Effects) Effects {
	if c.phase != ended {
		c.phase, next.End = ended, cause
	}
	return next
}
