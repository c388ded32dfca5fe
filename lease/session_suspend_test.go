package lease_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/suspend"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/lease/lock"
)

const (
	laptopTTL = 100 * time.Second
	// promised is how long after a renewal was sent its holder may act.
	promised = laptopTTL * 99 / 100
)

// laptop is a holder's machine, and its connection to the log. Fake time is its
// monotonic clock, so a suspension moves neither time.Now nor any timer.
type laptop struct {
	rsm.Conn
	leases    *lease.Manager
	suspended atomic.Int64
	offline   atomic.Bool
	// inFlight is the length of a suspension before the next answer arrives.
	inFlight atomic.Int64
}

func (l *laptop) suspendFor(d time.Duration) { l.suspended.Add(int64(d)) }

func (l *laptop) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if l.offline.Load() {
		return nil, rsm.NotApplied(rsm.ErrInterrupted)
	}
	defer l.suspended.Add(l.inFlight.Swap(0))
	return l.Conn.Propose(ctx, command)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T) *rsmtest.Log {
	leases := leasesvc.New()
	log, err := rsmtest.New(map[rsm.ServiceID]rsm.Service{rsm.Leases: leases, rsm.KV: kvsvc.New(leases)})
	check(t, err)
	return log
}

func onLaptop(t *testing.T, test func(*testing.T, *laptop, *lease.Session, *lock.Hold)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) {
		l := &laptop{Conn: newLog(t)}
		l.suspendFor(time.Hour) // A suspension before the grant must not count.
		clock := suspend.NewClock(func() time.Duration { return time.Duration(l.suspended.Load()) })
		l.leases = (*lease.Manager)(leaseproto.NewClient(l, time.Now, clock))
		s, err := l.leases.NewSession(t.Context(), laptopTTL)
		check(t, err)
		defer s.Abandon()
		hold, err := lock.NewMutex(kvsvc.NewManager(l), "m").Lock(t.Context(), s)
		check(t, err)
		synctest.Wait()
		test(t, l, s, hold)
	})
}

func TestFirstQuestionAfterASuspensionIsAnsweredRightly(t *testing.T) {
	for name, inDoubt := range map[string]func(*lease.Session, *lock.Hold) bool{
		"State":    func(s *lease.Session, _ *lock.Hold) bool { return s.State() == lease.InJeopardy },
		"Deadline": func(s *lease.Session, _ *lock.Hold) bool { return time.Until(s.Deadline()) <= 0 },
		"Context":  func(s *lease.Session, _ *lock.Hold) bool { return s.Context().Err() != nil },
		"the hold's cause": func(_ *lease.Session, h *lock.Hold) bool {
			return errors.Is(context.Cause(h.Context()), lease.ErrInJeopardy)
		},
		"the hold's Done": func(_ *lease.Session, h *lock.Hold) bool {
			select {
			case <-h.Context().Done():
				return true
			default:
				return false
			}
		},
	} {
		onLaptop(t, func(t *testing.T, l *laptop, s *lease.Session, hold *lock.Hold) {
			if l.suspendFor(promised - 1); inDoubt(s, hold) {
				t.Errorf("%s is in doubt before the deadline", name)
			}
			if l.suspendFor(1); !inDoubt(s, hold) {
				t.Errorf("%s does not know that the deadline has come", name)
			}
		})
	}
}

func TestWaitingContextEndsOnTimeAfterASuspension(t *testing.T) {
	for suspension, want := range map[time.Duration]time.Duration{
		time.Hour:              suspend.PollInterval,
		promised - time.Second: time.Second,
	} {
		onLaptop(t, func(t *testing.T, l *laptop, _ *lease.Session, hold *lock.Hold) {
			work, cancel := context.WithCancel(hold.Context())
			defer cancel()
			l.offline.Store(true)
			l.suspendFor(suspension)
			resumed := time.Now()
			if <-work.Done(); time.Since(resumed) != want {
				t.Errorf("after %v suspended, work went on for %v, want %v", suspension, time.Since(resumed), want)
			}
		})
	}
}

func TestSessionRenewsOnResumingIfARenewalIsDue(t *testing.T) {
	onLaptop(t, func(t *testing.T, l *laptop, s *lease.Session, hold *lock.Hold) {
		l.suspendFor(promised - time.Second)
		time.Sleep(2 * time.Second)
		check(t, hold.Context().Err())

		l.suspendFor(time.Hour)
		resumed := time.Now()
		_, err := s.AwaitLive(t.Context())
		check(t, err)
		if took := time.Since(resumed); took > suspend.PollInterval || hold.Context().Err() == nil {
			t.Errorf("the session was live after %v, and its hold has %v", took, hold.Context().Err())
		}
	})
}

func TestLeaseCountsASuspensionFromTheSendingOfItsCall(t *testing.T) {
	onLaptop(t, func(t *testing.T, l *laptop, s *lease.Session, _ *lock.Hold) {
		ctx, m := t.Context(), l.leases
		only := func(outcomes []lease.Outcome, err error) (lease.Lease, error) { return outcomes[0].Lease, err }
		for name, call := range map[string]func() (lease.Lease, error){
			"Grant":     func() (lease.Lease, error) { return m.Grant(ctx, laptopTTL) },
			"Renew":     func() (lease.Lease, error) { return m.Renew(ctx, s.ID()) },
			"GrantMany": func() (lease.Lease, error) { return only(m.GrantMany(ctx, []time.Duration{laptopTTL})) },
			"RenewMany": func() (lease.Lease, error) { return only(m.RenewMany(ctx, []lease.ID{s.ID()})) },
		} {
			l.inFlight.Store(int64(time.Second))
			held, err := call()
			check(t, err)
			if left := time.Until(held.Deadline); left != promised-time.Second {
				t.Errorf("%s: the deadline is %v away after a suspension during the call", name, left)
			}
			if l.suspendFor(time.Minute); held.TimeLeft() != promised-time.Second-time.Minute {
				t.Errorf("%s: %v is left after a suspension since the call", name, held.TimeLeft())
			}
			if l.suspendFor(time.Minute); held.TimeLeft() != 0 {
				t.Errorf("%s: %v is left after the deadline", name, held.TimeLeft())
			}
		}
		found, err := m.Lookup(ctx, s.ID())
		if check(t, err); found.TimeLeft() != 0 {
			t.Errorf("Lookup promises %v", found.TimeLeft())
		}
	})
}
