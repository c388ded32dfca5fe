package lease_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
)

const sessionTTL = 3 * time.Second

// unsteadyConn can be made to lose answers, or to delay them.
type unsteadyConn struct {
	rsm.Conn
	deaf      atomic.Bool
	delay     atomic.Int64 // Of the next answer only.
	proposals atomic.Int64
}

func (c *unsteadyConn) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	c.proposals.Add(1)
	result, err := c.Conn.Propose(ctx, command)
	time.Sleep(time.Duration(c.delay.Swap(0)))
	if c.deaf.Load() {
		return nil, rsm.OutcomeUnknown(rsm.ErrInterrupted)
	}
	return result, err
}

func withSession(t *testing.T, test func(t *testing.T, s *lease.Session, conn *unsteadyConn)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) {
		conn := &unsteadyConn{Conn: newLog(t)}
		s, err := leasesvc.NewManager(conn).NewSession(t.Context(), sessionTTL)
		check(t, err)
		defer s.Abandon()
		test(t, s, conn)
	})
}

func wantSessionState(t *testing.T, s *lease.Session, want lease.SessionState) {
	t.Helper()
	if got := s.State(); got != want || (s.Context().Err() == nil) != (want == lease.Live) || (s.Err() != nil) != (want == lease.Lost) {
		t.Fatalf("the session is %s (context: %v; error: %v), want %s", got, s.Context().Err(), s.Err(), want)
	}
}

func TestSessionStaysLiveOnThreeRenewalsATTL(t *testing.T) {
	withSession(t, func(t *testing.T, s *lease.Session, conn *unsteadyConn) {
		first := s.Context()
		time.Sleep(10 * sessionTTL)
		wantSessionState(t, s, lease.Live)
		if n := conn.proposals.Load(); first.Err() != nil || n != 31 {
			t.Errorf("after %d proposals, the first context has %v", n, first.Err())
		}
	})
}

func TestSessionIsInJeopardyFromItsDeadlineAndCanRecover(t *testing.T) {
	withSession(t, func(t *testing.T, s *lease.Session, conn *unsteadyConn) {
		began, first := time.Now(), s.Context()
		derived, cancel := context.WithCancel(first)
		defer cancel()
		conn.deaf.Store(true)
		<-derived.Done()
		if took := time.Since(began); took != sessionTTL*99/100 || !errors.Is(context.Cause(derived), lease.ErrInJeopardy) {
			t.Fatalf("the context ended after %v, with %v", took, context.Cause(derived))
		}
		time.Sleep(5 * sessionTTL)
		wantSessionState(t, s, lease.InJeopardy)

		conn.deaf.Store(false)
		second, err := s.AwaitLive(t.Context())
		check(t, err)
		wantSessionState(t, s, lease.Live)
		if first.Err() == nil || second.Err() != nil {
			t.Errorf("the old context has %v, and the new one %v", first.Err(), second.Err())
		}
	})
}

// A process that wakes from a pause can run before its timers do.
func TestSessionReadsTheClockAndDoesNotWaitForItsTimer(t *testing.T) {
	for name, inDoubt := range map[string]func(*lease.Session, context.Context) bool{
		"State": func(s *lease.Session, _ context.Context) bool { return s.State() == lease.InJeopardy },
		"Err":   func(_ *lease.Session, ctx context.Context) bool { return ctx.Err() != nil },
		"Cause": func(_ *lease.Session, ctx context.Context) bool {
			return errors.Is(context.Cause(ctx), lease.ErrInJeopardy)
		},
		"Done": func(_ *lease.Session, ctx context.Context) bool {
			select {
			case <-ctx.Done():
				return true
			default:
				return false
			}
		},
	} {
		withSession(t, func(t *testing.T, s *lease.Session, conn *unsteadyConn) {
			ctx := s.Context()
			conn.deaf.Store(true)
			synctest.Wait() // The session's goroutine sets the timer as it starts.
			s.StopAlarm()
			time.Sleep(time.Until(s.Deadline()))
			if !inDoubt(s, ctx) {
				t.Errorf("%s does not know that the deadline has come", name)
			}
		})
	}
}

func TestSessionCountsFromTheSendingOfASlowRenewal(t *testing.T) {
	withSession(t, func(t *testing.T, s *lease.Session, conn *unsteadyConn) {
		first := s.Context()
		conn.delay.Store(int64(2 * sessionTTL))
		<-first.Done()
		if _, err := s.AwaitLive(t.Context()); !errors.Is(err, lease.ErrSessionLost) || !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("an answer that came after the lease had run out led to %v", err)
		}
	})
}

func TestSessionIsLostWhenItsLeaseIsRevoked(t *testing.T) {
	withSession(t, func(t *testing.T, s *lease.Session, _ *unsteadyConn) {
		check(t, s.Manager().Revoke(t.Context(), s.ID()))
		<-s.Context().Done()
		wantSessionState(t, s, lease.Lost)
		if cause := context.Cause(s.Context()); !errors.Is(cause, lease.ErrSessionLost) || !errors.Is(cause, lease.ErrNotFound) {
			t.Errorf("the cause is %v", cause)
		}
		check(t, s.Close(t.Context()))
	})
}

func TestSessionCloseStopsItsTasksAndThenRevokes(t *testing.T) {
	withSession(t, func(t *testing.T, s *lease.Session, _ *unsteadyConn) {
		whileStopping := errors.New("Close did not wait")
		check(t, s.Go(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			_, whileStopping = s.Manager().Lookup(t.Context(), s.ID())
		}))
		check(t, s.Close(t.Context()))
		check(t, whileStopping)
		wantSessionState(t, s, lease.Lost)
		if _, err := s.Manager().Lookup(t.Context(), s.ID()); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("after Close, Lookup gives %v", err)
		}
		check(t, s.Close(t.Context()))
		if err := s.Go(func(context.Context) { t.Error("a task ran") }); !errors.Is(err, rsm.ErrClosed) {
			t.Errorf("after Close, Go gives %v", err)
		}
	})
}

func TestAbandonedSessionCanBeResumedWithinItsTTL(t *testing.T) {
	withSession(t, func(t *testing.T, s *lease.Session, _ *unsteadyConn) {
		s.Abandon()
		time.Sleep(sessionTTL / 2)
		resumed, err := s.Manager().ResumeSession(t.Context(), s.ID())
		check(t, err)
		time.Sleep(2 * sessionTTL)
		wantSessionState(t, resumed, lease.Live)

		resumed.Abandon()
		time.Sleep(sessionTTL)
		if _, err := s.Manager().ResumeSession(t.Context(), s.ID()); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("resuming too late gives %v", err)
		}
	})
}

// supervisedConn is closed as a node or a client is.
type supervisedConn struct {
	rsm.Conn
	task func(func(context.Context)) error
}

func (c supervisedConn) Go(task func(context.Context)) error { return c.task(task) }

func TestSessionEndsAtOnceWithItsSupervisor(t *testing.T) {
	withSession(t, func(t *testing.T, host *lease.Session, conn *unsteadyConn) {
		m := leasesvc.NewManager(supervisedConn{conn, host.Go})
		s, err := m.NewSession(t.Context(), time.Hour)
		check(t, err)
		host.Abandon()
		wantSessionState(t, s, lease.Lost)
		if _, err := m.NewSession(t.Context(), time.Hour); !errors.Is(err, rsm.ErrClosed) || !errors.Is(s.Err(), rsm.ErrClosed) {
			t.Errorf("the session has %v, and a new one %v", s.Err(), err)
		}
	})
}
