package lease

import (
	"context"
	"errors"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
)

const (
	// After a failure a session waits for this share of its TTL, up to the limit.
	retriesPerTTL = 20
	maxRetryPause = time.Second
)

// supervisor is an [rsm.Conn] that can be closed, as a node's or a client's can.
type supervisor interface {
	// Go runs task on a goroutine that closing waits for, with a context that
	// closing ends. If it is too late for that, Go runs nothing and says why.
	Go(task func(context.Context)) error
}

// start starts the session's goroutine. Without a supervisor, the session learns
// that its connection is closed from its next renewal.
func (s *Session) start() {
	host, ok := s.manager.client().Conn().(supervisor)
	if !ok {
		go s.run(context.Background())
	} else if err := host.Go(s.run); err != nil {
		s.lose(err)
		close(s.finished)
	}
}

// run is the session's goroutine. Its context is that of the node or client.
func (s *Session) run(host context.Context) {
	defer close(s.finished)
	stop := context.AfterFunc(host, func() { s.lose(context.Cause(host)) })
	defer stop()
	defer s.manager.client().Clock().OnResume(s.resetTimers)()
	s.resetTimers() // A suspension may have come before the subscription.
	s.lose(s.keepRenewed())
	s.tasks.Wait()
}

// keepRenewed renews the lease, and returns why it no longer can.
func (s *Session) keepRenewed() error {
	timer := time.NewTimer(s.untilRenewal())
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-s.resumed:
			timer.Reset(s.untilRenewal())
			continue
		case <-s.life.Done():
			return s.Err()
		}
		switch err := s.renew(); {
		case err == nil:
			timer.Reset(s.untilRenewal())
		case errors.Is(err, ErrNotFound), errors.Is(err, rsm.ErrClosed), errors.Is(err, rsm.ErrRemoved):
			return err
		default:
			// However long this goes on, the lease may be there at the end of
			// it, since the cluster clock stands still in an outage.
			timer.Reset(min(s.ttl/retriesPerTTL, maxRetryPause))
		}
	}
}

// untilRenewal counts from the deadline, so a slow answer is followed up at once.
func (s *Session) untilRenewal() time.Duration {
	return time.Until(s.Deadline()) - (s.ttl - s.ttl/leaseproto.RenewalsPerTTL)
}

func (s *Session) renew() error {
	// An answer that took longer would bring a deadline that has passed.
	ctx, cancel := context.WithTimeout(s.life, s.ttl)
	defer cancel()
	l, err := s.manager.Renew(ctx, s.id)
	if err == nil {
		s.extend(l)
	}
	return err
}
