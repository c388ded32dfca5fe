package lease

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/sessionfsm"
)

// supervisor is an [rsm.Conn] that runs goroutines, and stops them when it is closed. A node's and
// a client's both do.
type supervisor interface {
	// Go runs task on a new goroutine. Closing the connection ends the task's context, and waits
	// for the task. If the connection is closed already, Go runs nothing and returns why.
	Go(task func(context.Context)) error
}

// start starts the session's goroutine. If the connection is not a [supervisor], the session learns
// that it is closed only when the next renewal fails.
func (s *Session) start() {
	if host, ok := s.manager.client().Conn().(supervisor); !ok {
		go s.run(context.Background())
	} else if err := host.Go(s.run); err != nil {
		s.step(sessionfsm.Closed{Reason: err})
		close(s.finished)
	}
}

// run sends the renewals that the state machine asks for. Host is the context of the node or client.
func (s *Session) run(host context.Context) {
	defer close(s.finished)
	defer context.AfterFunc(host, func() { s.step(sessionfsm.Closed{Reason: context.Cause(host)}) })()
	defer s.manager.client().Clock().OnResume(s.resetAlarm)()
	s.resetAlarm() // There may have been a suspension before the subscription.
	for {
		select {
		case timeout := <-s.renewals:
			ctx, cancel := context.WithTimeout(s.life, timeout)
			_, err := s.manager.Renew(ctx, s.id)
			cancel()
			s.step(sessionfsm.RenewalDone{Err: err})
		case <-s.life.Done():
			s.tasks.Wait()
			return
		}
	}
}

// resetAlarm steps the state machine and sets the alarm afresh. That is needed after
// a suspension too, since timers stop during one.
func (s *Session) resetAlarm() {
	s.mu.Lock()
	s.wakeAt = time.Time{}
	s.mu.Unlock()
	s.State()
}

// step gives the state machine an event and the present time, and carries out its effects. It never blocks.
func (s *Session) step(event sessionfsm.Event) SessionState {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.manager.client().Now()
	effects := s.machine.Step(now, event)
	if effects.Expired {
		s.live.end(ErrInJeopardy)
	}
	if effects.Recovered {
		s.live = s.newLiveContext()
		s.recovered.Notify()
	}
	if effects.Lost != nil {
		s.live.end(effects.Lost)
		s.end(effects.Lost)
	}
	if effects.RenewWithin != 0 {
		s.renewals <- effects.RenewWithin // Only one is in flight, so there is room.
	}
	if effects.WakeAt.IsZero() {
		s.alarm.Stop()
	} else if !effects.WakeAt.Equal(s.wakeAt) {
		s.alarm.Reset(effects.WakeAt.Sub(now))
	}
	s.wakeAt = effects.WakeAt
	return SessionState(s.machine.State())
}
