// Package sessionfsm decides when a session renews its lease, and whether its holder may act.
//
// It is a state machine with no I/O and no clock: lease.Session drives it, and so can a
// simulator. Every time that it is given must come from a clock that keeps running while
// the host is suspended.
package sessionfsm

import (
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
)

const (
	// After a failed renewal, a session waits for its TTL divided by retriesPerTTL before it tries
	// again, but no longer than maxRetryPause.
	retriesPerTTL = 20
	maxRetryPause = time.Second
)

// ErrLost is public as lease.ErrSessionLost.
var ErrLost = errors.New("the session is lost")

// Deadline returns the time before which a lease cannot expire, given when its grant or renewal was
// first sent. The cluster starts counting the TTL after that send, so the result is safe. It is 1%
// of the TTL early, to allow for clock drift.
func Deadline(sent time.Time, ttl time.Duration) time.Time { return sent.Add(ttl - ttl/100) }

// State says whether a session's holder may act on its lease.
type State string

// Package lease documents the states, as constants of SessionState with the same values.
const (
	Live       State = "live"
	InJeopardy State = "in jeopardy"
	Lost       State = "lost"
)

// Event is an input to [Session.Step]: a [Tick], a [RenewalDone] or a [Closed].
type Event interface{ event() }

type (
	// Tick reports only that time has passed. The driver must send one at [Effects.WakeAt], and may
	// send one at any other time.
	Tick struct{}
	// RenewalDone reports the end of the renewal that [Effects.RenewWithin] asked for. Err is nil
	// if the lease was renewed.
	RenewalDone struct{ Err error }
	// Closed reports that the session, or its node or client, was closed.
	Closed struct{ Reason error }
)

func (Tick) event()        {}
func (RenewalDone) event() {}
func (Closed) event()      {}

// Effects is what the driver must do after a step, in the order of the fields.
type Effects struct {
	// Expired says that the deadline has passed: end the holder's context.
	Expired bool
	// Recovered says that the session is live again: give the holder a new context. It can
	// come in the same step as Expired.
	Recovered bool
	// Lost, if not nil, is why the session is over. It matches [ErrLost]. Only the step that ends
	// the session sets it.
	Lost error
	// RenewWithin, if not zero, asks for one renewal with this timeout.
	RenewWithin time.Duration
	// WakeAt replaces the time of the next [Tick]. Zero means that none is needed.
	WakeAt time.Time
}

// Session is the state machine of one session.
type Session struct {
	ttl      time.Duration
	state    State
	deadline time.Time
	// renewAt is when the next renewal is due, and sent is when the renewal in flight was
	// requested. Until the session is lost, exactly one of them is set.
	renewAt, sent time.Time
}

// New returns a live session on a lease that was just granted or renewed. The caller must call Step
// at once, to learn when the first [Tick] is due.
func New(ttl time.Duration, deadline time.Time) *Session {
	s := &Session{ttl: ttl, state: Live}
	s.extend(deadline)
	return s
}

// State returns the state as of the last step.
func (s *Session) State() State { return s.state }

// Deadline returns the [Deadline] of the last renewal that succeeded.
func (s *Session) Deadline() time.Time { return s.deadline }

// Step handles one event.
func (s *Session) Step(now time.Time, event Event) (effects Effects) {
	if s.state == Lost {
		return effects
	}
	if s.state == Live && !now.Before(s.deadline) {
		s.state, effects.Expired = InJeopardy, true
	}
	if reason := s.handle(now, event); reason != nil {
		s.state, effects.Lost = Lost, fmt.Errorf("%w: %w", ErrLost, reason)
		return effects
	}
	if s.state == InJeopardy && now.Before(s.deadline) {
		s.state, effects.Recovered = Live, true
	}
	if !s.renewAt.IsZero() && !now.Before(s.renewAt) {
		// The renewal's timeout is the TTL, since a later answer would give a deadline that has
		// already passed.
		s.renewAt, s.sent, effects.RenewWithin = time.Time{}, now, s.ttl
	}
	effects.WakeAt = s.renewAt
	if s.state == Live && (s.renewAt.IsZero() || s.deadline.Before(s.renewAt)) {
		effects.WakeAt = s.deadline
	}
	return effects
}

// handle returns the reason if the event ends the session.
func (s *Session) handle(now time.Time, event Event) (reason error) {
	switch e := event.(type) {
	case Closed:
		return e.Reason
	case RenewalDone:
		switch {
		case e.Err == nil:
			s.extend(Deadline(s.sent, s.ttl))
		case errors.Is(e.Err, leaseproto.ErrNotFound), errors.Is(e.Err, rsm.ErrClosed), errors.Is(e.Err, rsm.ErrRemoved):
			return e.Err
		default:
			// The session retries without limit. The cluster clock stops during an outage,
			// so the lease may still exist after one of any length.
			s.renewAt = now.Add(min(s.ttl/retriesPerTTL, maxRetryPause))
		}
		s.sent = time.Time{}
	}
	return nil
}

// extend sets the session's deadline, and schedules the next renewal for two thirds of a TTL before
// it. After a slow answer that time may have passed, and the renewal is then due at once.
func (s *Session) extend(deadline time.Time) {
	s.deadline, s.renewAt = deadline, deadline.Add(s.ttl/leaseproto.RenewalsPerTTL-s.ttl)
}
