package lease

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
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

func withSession(t *testing.T, test func(t *testing.T, s *Session, conn *unsteadyConn)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) {
		conn := &unsteadyConn{Conn: newReplica(t).log}
		s, err := NewManager(conn).NewSession(t.Context(), sessionTTL)
		must(t, err)
		defer s.Abandon()
		test(t, s, conn)
	})
}

func wantSessionState(t *testing.T, s *Session, want SessionState) {
	t.Helper()
	if got := s.State(); got != want || (s.Context().Err() == nil) != (want == Live) || (s.Err() != nil) != (want == Lost) {
		t.Fatalf("the session is %s (context: %v; error: %v), want %s", got, s.Context().Err(), s.Err(), want)
	}
}

func TestSessionStaysLiveOnThreeRenewalsATTL(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, conn *unsteadyConn) {
		first := s.Context()
		time.Sleep(10 * sessionTTL)
		wantSessionState(t, s, Live)
		if n := conn.proposals.Load(); first.Err() != nil || n != 31 {
			t.Errorf("after %d proposals, the first context has %v", n, first.Err())
		}
	})
}

func TestSessionIsInJeopardyFromItsDeadlineAndCanRecover(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, conn *unsteadyConn) {
		began, first := time.Now(), s.Context()
		derived, cancel := context.WithCancel(first)
		defer cancel()
		conn.deaf.Store(true)
		<-derived.Done()
		if took := time.Since(began); took != sessionTTL*99/100 || !errors.Is(context.Cause(derived), ErrInJeopardy) {
			t.Fatalf("the context ended after %v, with %v", took, context.Cause(derived))
		}
		time.Sleep(5 * sessionTTL)
		wantSessionState(t, s, InJeopardy)

		conn.deaf.Store(false)
		second, err := s.AwaitLive(t.Context())
		must(t, err)
		wantSessionState(t, s, Live)
		if first.Err() == nil || second.Err() != nil {
			t.Errorf("the old context has %v, and the new one %v", first.Err(), second.Err())
		}
	})
}

// A process that wakes from a pause can run before its timers do.
func TestSessionReadsTheClockAndDoesNotWaitForItsTimer(t *testing.T) {
	for name, inDoubt := range map[string]func(*Session, context.Context) bool{
		"State": func(s *Session, _ context.Context) bool { return s.State() == InJeopardy },
		"Err":   func(_ *Session, ctx context.Context) bool { return ctx.Err() != nil },
		"Cause": func(_ *Session, ctx context.Context) bool { return errors.Is(context.Cause(ctx), ErrInJeopardy) },
		"Done": func(_ *Session, ctx context.Context) bool {
			select {
			case <-ctx.Done():
				return true
			default:
				return false
			}
		},
	} {
		withSession(t, func(t *testing.T, s *Session, conn *unsteadyConn) {
			ctx := s.Context()
			conn.deaf.Store(true)
			synctest.Wait() // The session's goroutine sets the timer as it starts.
			s.alarm.Stop()
			time.Sleep(time.Until(s.Deadline()))
			if !inDoubt(s, ctx) {
				t.Errorf("%s does not know that the deadline has come", name)
			}
		})
	}
}

func TestSessionCountsFromTheSendingOfASlowRenewal(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, conn *unsteadyConn) {
		first := s.Context()
		conn.delay.Store(int64(2 * sessionTTL))
		<-first.Done()
		if _, err := s.AwaitLive(t.Context()); !errors.Is(err, ErrSessionLost) || !errors.Is(err, ErrNotFound) {
			t.Errorf("an answer that came after the lease had run out led to %v", err)
		}
	})
}

func TestSessionIsLostWhenItsLeaseIsRevoked(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, _ *unsteadyConn) {
		must(t, s.manager.Revoke(t.Context(), s.ID()))
		<-s.Context().Done()
		wantSessionState(t, s, Lost)
		if cause := context.Cause(s.Context()); !errors.Is(cause, ErrSessionLost) || !errors.Is(cause, ErrNotFound) {
			t.Errorf("the cause is %v", cause)
		}
		must(t, s.Close(t.Context()))
	})
}

func TestSessionCloseStopsItsTasksAndThenRevokes(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, _ *unsteadyConn) {
		whileStopping := errors.New("Close did not wait")
		must(t, s.Go(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			_, whileStopping = s.manager.Lookup(t.Context(), s.ID())
		}))
		must(t, s.Close(t.Context()))
		must(t, whileStopping)
		wantSessionState(t, s, Lost)
		if _, err := s.manager.Lookup(t.Context(), s.ID()); !errors.Is(err, ErrNotFound) {
			t.Errorf("after Close, Lookup gives %v", err)
		}
		must(t, s.Close(t.Context()))
		if err := s.Go(func(context.Context) { t.Error("a task ran") }); !errors.Is(err, rsm.ErrClosed) {
			t.Errorf("after Close, Go gives %v", err)
		}
	})
}

func TestAbandonedSessionCanBeResumedWithinItsTTL(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, _ *unsteadyConn) {
		s.Abandon()
		time.Sleep(sessionTTL / 2)
		resumed, err := s.manager.ResumeSession(t.Context(), s.ID())
		must(t, err)
		time.Sleep(2 * sessionTTL)
		wantSessionState(t, resumed, Live)

		resumed.Abandon()
		time.Sleep(sessionTTL)
		if _, err := s.manager.ResumeSession(t.Context(), s.ID()); !errors.Is(err, ErrNotFound) {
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
	withSession(t, func(t *testing.T, host *Session, conn *unsteadyConn) {
		m := NewManager(supervisedConn{conn, host.Go})
		s, err := m.NewSession(t.Context(), time.Hour)
		must(t, err)
		host.Abandon()
		wantSessionState(t, s, Lost)
		if _, err := m.NewSession(t.Context(), time.Hour); !errors.Is(err, rsm.ErrClosed) || !errors.Is(s.Err(), rsm.ErrClosed) {
			t.Errorf("the session has %v, and a new one %v", s.Err(), err)
		}
	})
}
