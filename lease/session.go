package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// SessionState says whether the holder of a [Session] may act.
type SessionState string

// The states of a session.
const (
	// Live means that the lease cannot have run out.
	Live SessionState = "live"
	// InJeopardy means that the session's deadline has passed with no renewal
	// acknowledged. The lease may have ended, so its holder must stop acting.
	// If it has not, the session becomes live again.
	InJeopardy SessionState = "in jeopardy"
	// Lost means that the session is over for good.
	Lost SessionState = "lost"
)

// The causes with which a session's contexts end.
var (
	// ErrInJeopardy means that a session's deadline passed. See [InJeopardy].
	ErrInJeopardy = errors.New("the session is in jeopardy: no renewal was acknowledged in time")
	// ErrSessionLost means that a session is over. The error also matches the
	// reason: [ErrNotFound] if the lease ended, or raftnode.ErrClosed if the
	// session, or its node or client, was closed.
	ErrSessionLost = errors.New("the session is lost")
)

var errSessionClosed = rsm.Errorf(rsm.ErrClosed, "it was closed")

// Session is a lease that renews itself, and knows when its holder may act. It is
// safe for concurrent use.
//
// A session goes by this process's monotonic clock plus the time for which the
// machine was suspended, and every method reads both afresh. So after a long pause
// or a suspension the first call reports jeopardy, whether or not a timer has fired
// yet. Contexts that nobody asks end within about 50 ms of the machine resuming.
type Session struct {
	manager *Manager
	id      ID
	ttl     time.Duration

	life     context.Context //nolint:containedctx // It is the session's lifetime, and its cause is Err.
	end      context.CancelCauseFunc
	tasks    sync.WaitGroup
	finished chan struct{} // Closed once the renewals and the tasks have returned.
	revived  rsm.Signal
	resumed  chan struct{} // Tells the renewal loop that the machine was suspended.

	// Life and the spell are ended under mu, so nobody sees one end before the other.
	mu    sync.Mutex
	lease Lease       // As of the last renewal that was acknowledged.
	spell *spell      // The latest. It is running if and only if the session is live.
	alarm *time.Timer // Ends the spell for those who wait and do not ask.
}

// spell is one unbroken stretch of being live.
type spell struct {
	context.Context //nolint:containedctx // A spell is a context.
	end             context.CancelCauseFunc
	session         *Session
}

func (p *spell) Done() <-chan struct{} {
	p.session.State()
	return p.Context.Done()
}

func (p *spell) Err() error {
	p.session.State()
	return p.Context.Err()
}

// NewSession grants a lease and keeps it renewed, three times in each TTL, until
// the session or its node or client is closed. The context bounds only this call.
//
// Choose a TTL of several election timeouts, so that the session stays live
// through a change of leader.
func (m *Manager) NewSession(ctx context.Context, ttl time.Duration) (*Session, error) {
	l, err := m.Grant(ctx, ttl)
	if err != nil {
		return nil, err
	}
	return m.startSession(ctx, l)
}

func (m *Manager) startSession(ctx context.Context, l Lease) (*Session, error) {
	s := &Session{manager: m, id: l.ID, ttl: l.TTL, finished: make(chan struct{}), resumed: make(chan struct{}, 1)}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.mu.Lock()
	s.lease, s.spell = l, s.newSpell()
	s.alarm = time.AfterFunc(l.TimeLeft(), func() { s.State() })
	s.mu.Unlock()
	s.start()

	// An answer that waited for a leader can come after its own deadline.
	if _, err := s.AwaitLive(ctx); err != nil {
		s.Abandon()
		return nil, fmt.Errorf("start a session: %w", err)
	}
	return s, nil
}

func (s *Session) newSpell() *spell {
	ctx, end := context.WithCancelCause(context.Background())
	return &spell{ctx, end, s}
}

// ID returns the session's lease, on which keys can be hung.
func (s *Session) ID() ID { return s.id }

// State says whether the holder may act at this moment.
func (s *Session) State() SessionState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.judge()
}

// judge returns the state by the clock, and ends a spell whose time is up. The
// caller holds mu.
func (s *Session) judge() SessionState {
	switch {
	case s.life.Err() != nil:
		return Lost
	case s.lease.TimeLeft() > 0:
		return Live
	}
	s.spell.end(ErrInJeopardy)
	return InJeopardy
}

// Deadline returns the [Lease.Deadline] of the last renewal that was
// acknowledged, brought forward by the time for which the machine has been suspended
// since. So call it each time, and do not keep the result.
func (s *Session) Deadline() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease.deadline()
}

// Context returns a context that ends as soon as the session is not live, or has
// ended if it is not live now. Its cause is [ErrInJeopardy] or [ErrSessionLost].
// A session that becomes live again has a new one.
//
// Its Err and Done methods read the clock. Those of a context derived from it do
// not, and may lag for a moment after a pause.
func (s *Session) Context() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spell
}

// AwaitLive waits until the session is live, and returns its [Session.Context].
// It fails if the session is lost or ctx ends first.
func (s *Session) AwaitLive(ctx context.Context) (context.Context, error) {
	for {
		revived := s.revived.Changed()
		if live := s.Context(); live.Err() == nil {
			return live, nil
		}
		select {
		case <-revived:
		case <-s.Done():
			return nil, s.Err()
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for lease %v to be renewed: %w", s.id, context.Cause(ctx))
		}
	}
}

// Done returns a channel that is closed once the session is lost. Jeopardy does
// not close it: to know when to stop acting, use [Session.Context].
func (s *Session) Done() <-chan struct{} { return s.life.Done() }

// Err returns nil until Done is closed, and then an error that matches
// [ErrSessionLost] and says why.
func (s *Session) Err() error { return context.Cause(s.life) }

// Go runs task on a goroutine that the session owns, for work that goes on through
// jeopardy. The task's context ends when the session is lost, and closing the
// session waits for the task, as does closing its node or client. A task that
// closes any of the three therefore deadlocks: it must leave that to another
// goroutine. If the session is lost already, Go runs nothing and returns
// [Session.Err].
func (s *Session) Go(task func(context.Context)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	s.tasks.Go(func() { task(s.life) })
	return nil
}

// Close ends the session and then revokes its lease, with all that hangs on it.
// If that fails, the lease is left to run out. Close may be repeated, and a lease
// that has ended already is no error.
func (s *Session) Close(ctx context.Context) error {
	s.Abandon()
	if errors.Is(s.Err(), ErrNotFound) {
		return nil
	}
	if err := s.manager.Revoke(ctx, s.id); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// Abandon ends the session and leaves its lease to run out, or to be taken up by
// [Manager.ResumeSession]. It does not wait for the cluster.
func (s *Session) Abandon() {
	s.lose(errSessionClosed)
	<-s.finished
}

// extend moves the deadline after a renewal.
func (s *Session) extend(renewed Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.judge()
	if before == Lost {
		return
	}
	s.lease = renewed
	s.alarm.Reset(renewed.TimeLeft())
	if before == InJeopardy && s.judge() == Live {
		s.spell = s.newSpell()
		s.revived.Notify()
	}
}

// resetTimers makes up for a suspension, during which the timers stood still.
func (s *Session) resetTimers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.judge() == Live {
		s.alarm.Reset(s.lease.TimeLeft())
	}
	rsm.Poke(s.resumed)
}

// lose ends the session. The first reason is the one that is kept.
func (s *Session) lose(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := fmt.Errorf("%w: %w", ErrSessionLost, reason)
	s.alarm.Stop()
	s.spell.end(err)
	s.end(err)
}
