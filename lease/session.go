package lease

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/sessionfsm"
)

// SessionState says whether the holder of a [Session] may act.
type SessionState string

// The states of a session.
const (
	// Live means that the lease cannot have expired.
	Live SessionState = "live"
	// InJeopardy means that the session's deadline has passed with no renewal acknowledged. The
	// lease may have ended, so its holder must stop acting. If a later renewal succeeds, the
	// session becomes live again.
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
	ErrSessionLost = sessionfsm.ErrLost
)

// ErrHasLocks means that [Manager.ResumeSession] refused a lease, because an earlier
// session holds or awaits a lock or an election on it.
var ErrHasLocks = errors.New("an earlier session holds or awaits a lock on the lease: start a new session, and let this lease run out")

var errSessionClosed = rsm.Errorf(rsm.ErrClosed, "it was closed")

// Session is a lease that renews itself, and knows when its holder may act. It is
// safe for concurrent use.
//
// A session uses this process's monotonic clock plus the time for which the
// host was suspended, and every method reads both afresh. So after a long pause
// or a suspension the first call reports jeopardy, whether or not a timer has fired
// yet. A context whose methods are not called ends within about 50 ms of the host resuming.
type Session struct {
	manager *Manager
	id      ID

	life      context.Context //nolint:containedctx // It is the session's lifetime, and its cause is Err.
	end       context.CancelCauseFunc
	tasks     sync.WaitGroup
	finished  chan struct{} // Closed once the renewals and the tasks have returned.
	recovered rsm.Signal
	renewals  chan time.Duration // Carries the timeout of each renewal that the state machine asks for.

	// mu guards what follows. Life and live are ended under it, so nobody sees one end before the other.
	mu      sync.Mutex
	machine *sessionfsm.Session
	live    *liveContext // The latest result of Context. It has ended unless the session is live.
	alarm   *time.Timer  // Steps the state machine at wakeAt.
	wakeAt  time.Time
}

// liveContext is a context that lasts for one unbroken period in which a session is live. Its Done
// and Err first check the session's deadline, so it ends on time even if a timer is late.
type liveContext struct {
	context.Context //nolint:containedctx // It is a context.
	end             context.CancelCauseFunc
	session         *Session
}

func (c *liveContext) Done() <-chan struct{} {
	c.session.State()
	return c.Context.Done()
}

func (c *liveContext) Err() error {
	c.session.State()
	return c.Context.Err()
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

// lockInheritor is the [rsm.Conn] of an observer. An observer itself releases the locks that an
// earlier session left on its lease, so ResumeSession need not refuse such a lease.
type lockInheritor interface{ FreesEarlierLocks() }

// ResumeSession is [Manager.NewSession] for a lease that exists already, such as
// one from before a restart. Whatever is attached to the lease stays. If it is too late
// to renew the lease, the error is [ErrNotFound].
//
// If the lease has an earlier session's key in the queue of a lock or an election, the error
// is [ErrHasLocks] and the lease is not renewed. Nobody would ever release that key,
// and it is not safe to delete it while the earlier process may still be running.
func (m *Manager) ResumeSession(ctx context.Context, id ID) (*Session, error) {
	if _, inherits := m.client().Conn().(lockInheritor); !inherits {
		result, err := m.lookup(ctx, id)
		if slices.Contains(result.GetIds(), uint64(id)) {
			err = ErrHasLocks
		}
		if err != nil {
			return nil, fmt.Errorf("resume lease %v: %w", id, rsm.NotApplied(err))
		}
	}
	l, err := m.Renew(ctx, id)
	if err != nil {
		return nil, err
	}
	return m.startSession(ctx, l)
}

func (m *Manager) startSession(ctx context.Context, l Lease) (*Session, error) {
	s := &Session{manager: m, id: l.ID, finished: make(chan struct{}), renewals: make(chan time.Duration, 1)}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.machine, s.live = sessionfsm.New(l.TTL, l.Deadline.Add(l.suspended)), s.newLiveContext()
	s.alarm = time.AfterFunc(math.MaxInt64, s.resetAlarm)
	s.start()
	// If the grant waited for a leader, its deadline may have passed already.
	if _, err := s.AwaitLive(ctx); err != nil {
		s.Abandon()
		return nil, fmt.Errorf("start a session: %w", err)
	}
	return s, nil
}

func (s *Session) newLiveContext() *liveContext {
	ctx, end := context.WithCancelCause(context.Background())
	return &liveContext{ctx, end, s}
}

// ID returns the session's lease, to which keys can be attached.
func (s *Session) ID() ID { return s.id }

// State says whether the holder may act at this moment.
func (s *Session) State() SessionState { return s.step(sessionfsm.Tick{}) }

// Deadline returns the [Lease.Deadline] of the last renewal that was
// acknowledged, moved earlier by the time for which the host has been suspended
// since. So call it each time, and do not keep the result.
func (s *Session) Deadline() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Deadline().Add(-s.manager.client().Clock().Total())
}

// Context returns a context that ends as soon as the session is not live, or has
// ended if it is not live now. Its cause is [ErrInJeopardy] or [ErrSessionLost].
// A session that becomes live again has a new one.
//
// The context's Err and Done methods check the session's deadline on every call. Those of a context
// derived from it do not, and may lag for a moment after a pause.
func (s *Session) Context() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live
}

// AwaitLive waits until the session is live, and returns its [Session.Context].
// It fails if the session is lost or ctx ends first.
func (s *Session) AwaitLive(ctx context.Context) (context.Context, error) {
	for {
		recovered := s.recovered.Changed()
		if live := s.Context(); live.Err() == nil {
			return live, nil
		}
		select {
		case <-recovered:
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

// Go runs task on a goroutine that the session owns, for work that continues during jeopardy. The
// task's context ends when the session is lost, and closing the session waits for the task, as does
// closing its node or client. A task that closes the session, the node or the client therefore
// deadlocks: it must leave that to another goroutine. If the session is lost already, Go runs
// nothing and returns [Session.Err].
func (s *Session) Go(task func(context.Context)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	s.tasks.Go(func() { task(s.life) })
	return nil
}

// Close ends the session and then revokes its lease, with all that is attached to it.
// If that fails, the lease is left to expire. Close may be repeated, and a lease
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

// Abandon ends the session and leaves its lease to expire, or to be resumed by
// [Manager.ResumeSession]. It does not wait for the cluster.
func (s *Session) Abandon() {
	s.step(sessionfsm.Closed{Reason: errSessionClosed})
	<-s.finished
}
