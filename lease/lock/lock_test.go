package lock_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/lease/lock"
)

const ttl = 3 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// world is keys and leases on a log of their own. It has no reaper, so the keys of an
// overdue lease stay.
type world struct {
	*rsmtest.Log
	t       *testing.T
	keys    *kv.Manager
	mutex   *lock.Mutex
	queries atomic.Int64
}

func (w *world) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	w.queries.Add(1)
	return w.Log.Query(ctx, query)
}

func run(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) {
		leases := leasesvc.New()
		log, err := rsmtest.New(map[rsm.ServiceID]rsm.Service{rsm.Leases: leases, rsm.KV: kvsvc.New(leases)})
		must(t, err)
		w := &world{Log: log, t: t}
		w.keys = kvsvc.NewManager(w)
		w.mutex = lock.NewMutex(w.keys, "m")
		test(t, w)
	})
}

// line is one session's connection to the log, which can be cut.
type line struct {
	rsm.Conn
	cut atomic.Bool
}

func (l *line) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if l.cut.Load() {
		return nil, rsm.NotApplied(rsm.ErrInterrupted)
	}
	return l.Conn.Propose(ctx, command)
}

func (w *world) sessionOn(conn rsm.Conn) *lease.Session {
	s, err := leasesvc.NewManager(conn).NewSession(w.t.Context(), ttl)
	must(w.t, err)
	w.t.Cleanup(s.Abandon)
	return s
}

func (w *world) session() *lease.Session { return w.sessionOn(w) }

func (w *world) lock(s *lease.Session) *lock.Hold {
	w.t.Helper()
	hold, err := w.mutex.Lock(w.t.Context(), s)
	must(w.t, err)
	return hold
}

type outcome struct {
	hold *lock.Hold
	err  error
}

// enqueue returns once a call of Lock has got as far as it can.
func (w *world) enqueue(ctx context.Context, s *lease.Session) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		hold, err := w.mutex.Lock(ctx, s)
		done <- outcome{hold, err}
	}()
	synctest.Wait()
	return done
}

func (w *world) wantQueue(length int) {
	w.t.Helper()
	synctest.Wait()
	entries, err := w.keys.List(w.t.Context(), "")
	if err != nil || len(entries) != length {
		w.t.Fatalf("the keys are %+v, %v; want %d", entries, err, length)
	}
}

func TestWaitersAreServedInOrderAndWokenOneAtATime(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		shared := w.session()
		hold := w.lock(shared)
		var waiters []<-chan outcome
		for range 10 {
			waiters = append(waiters, w.enqueue(t.Context(), w.session()), w.enqueue(t.Context(), shared))
		}
		for i, waiter := range waiters {
			if slices.ContainsFunc(waiters[i:], func(c <-chan outcome) bool { return len(c) > 0 }) {
				t.Fatalf("turn %d: a waiter was served while the lock was held", i)
			}
			before := w.queries.Load()
			must(t, hold.Unlock(t.Context()))
			wantError(t, context.Cause(hold.Context()), lock.ErrReleased)
			next := <-waiter
			must(t, next.err)
			synctest.Wait()
			if woken := w.queries.Load() - before; woken != 1 || next.hold.Fence().Token <= hold.Fence().Token {
				t.Fatalf("turn %d: %d waiters woke, and %+v follows %+v", i, woken, next.hold.Fence(), hold.Fence())
			}
			hold = next.hold
		}
		must(t, errors.Join(hold.Unlock(t.Context()), hold.Unlock(t.Context())))
		w.wantQueue(0)
	})
}

func TestCancelledWaiterLeavesAndDoesNotLetTheNextPastTheHolder(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		hold := w.lock(w.session())
		ctx, cancel := context.WithCancel(t.Context())
		quitter, next := w.enqueue(ctx, w.session()), w.enqueue(t.Context(), w.session())
		cancel()
		wantError(t, (<-quitter).err, context.Canceled)
		if w.wantQueue(2); len(next) > 0 {
			t.Fatal("the next waiter was served while the lock was held")
		}
		must(t, hold.Unlock(t.Context()))
		must(t, (<-next).err)
	})
}

// straggler leaves its first write in doubt, and keeps it for the test to deliver. It has
// idempotency keys, as a replica does.
type straggler struct {
	rsm.Conn
	results map[string][]byte
	late    *rsm.Command
}

func (s *straggler) Propose(ctx context.Context, command rsm.Command) (result []byte, err error) {
	if s.late == nil {
		s.late = &command
		time.Sleep(time.Second)
		return nil, rsm.OutcomeUnknown(rsm.ErrInterrupted)
	}
	if result = s.results[command.Key]; result == nil || command.Key == "" {
		result, err = s.Conn.Propose(ctx, command)
		s.results[command.Key] = result
	}
	return result, err
}

func TestWaiterThatGaveUpInDoubtLeavesNoKeyHoweverLateItsWriteLands(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		conn, s := &straggler{Conn: w, results: map[string][]byte{}}, w.session()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err := lock.NewMutex(kvsvc.NewManager(conn), "m").Lock(ctx, s)
		if wantError(t, err, context.DeadlineExceeded); time.Since(began) != time.Millisecond {
			t.Fatalf("Lock returned after %v", time.Since(began))
		}
		time.Sleep(2 * time.Second)
		synctest.Wait()
		_, err = conn.Propose(t.Context(), *conn.late)
		must(t, err)
		w.wantQueue(0)
	})
}

func TestWaiterWhoseLeaseIsOverdueIsNotServedThoughItsKeyIsFirst(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		hold, l := w.lock(w.session()), &line{Conn: w}
		waiter := w.enqueue(t.Context(), w.sessionOn(l))
		l.cut.Store(true)
		time.Sleep(ttl)
		must(t, hold.Unlock(t.Context()))
		w.wantQueue(1)
		l.cut.Store(false)
		wantError(t, (<-waiter).err, lease.ErrSessionLost)
	})
}

// slowAnswers delivers the answer to a query a TTL late.
type slowAnswers struct{ rsm.Conn }

func (c slowAnswers) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	defer time.Sleep(ttl)
	return c.Conn.Query(ctx, query)
}

func TestWaiterWhoseLeaseRunsOutAsItLearnsOfItsTurnIsNotServed(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		l := &line{Conn: w}
		s := w.sessionOn(l)
		l.cut.Store(true)
		time.AfterFunc(2*ttl, func() { l.cut.Store(false) })
		_, err := lock.NewMutex(kvsvc.NewManager(slowAnswers{w}), "m").Lock(t.Context(), s)
		wantError(t, err, lease.ErrSessionLost)
	})
}

func TestWaiterWhoseLeaseIsRevokedIsNotServedThoughItsSessionSeemsLive(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		hold, s := w.lock(w.session()), w.session()
		waiter := w.enqueue(t.Context(), s)
		must(t, leasesvc.NewManager(w).Revoke(t.Context(), s.ID()))
		must(t, hold.Unlock(t.Context()))
		wantError(t, (<-waiter).err, lock.ErrLost)
		_, err := w.mutex.Lock(t.Context(), s)
		wantError(t, err, lease.ErrNotFound)
	})
}

func TestHolderLearnsOfDoubtThroughItsContext(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		l := &line{Conn: w}
		s := w.sessionOn(l)
		hold := w.lock(s)
		l.cut.Store(true)
		<-hold.Context().Done()
		if wantError(t, context.Cause(hold.Context()), lease.ErrInJeopardy); !time.Now().Equal(s.Deadline()) {
			t.Fatalf("the context ended %v after the deadline", time.Since(s.Deadline()))
		}
		w.wantQueue(1) // Only the holder knows when it has stopped.
		must(t, hold.Unlock(t.Context()))

		s = w.session()
		hold = w.lock(s)
		must(t, leasesvc.NewManager(w).Revoke(t.Context(), s.ID()))
		synctest.Wait()
		wantError(t, context.Cause(hold.Context()), lock.ErrLost)
		_, err := w.keys.Put(t.Context(), "k", nil, kv.WithFence(hold.Fence()))
		wantError(t, err, kv.ErrFenced)
	})
}

func TestUnlockThatTimesOutStillReleases(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		l := &line{Conn: w}
		hold, err := lock.NewMutex(kvsvc.NewManager(l), "m").Lock(t.Context(), w.session())
		must(t, err)
		l.cut.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, hold.Unlock(ctx), context.DeadlineExceeded)
		l.cut.Store(false)
		w.lock(w.session())
	})
}

func TestTryLockDoesNotWaitAndNamesDoNotOverlap(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		s := w.session()
		names := []string{"m/a", "m", "m/", "m%2F", "\xff", strings.Repeat("\x00", lock.MaxNameBytes)}
		for _, want := range []error{nil, lock.ErrHeld} {
			for _, name := range names {
				_, err := lock.NewMutex(w.keys, name).TryLock(t.Context(), s)
				wantError(t, err, want)
			}
		}
		_, err := lock.NewElection(w.keys, "m").Campaign(t.Context(), s, nil)
		must(t, err)
		w.wantQueue(len(names) + 1)
	})
}

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		s := w.session()
		for name, want := range map[string]error{"": rsm.ErrInvalid, strings.Repeat("n", lock.MaxNameBytes+1): rsm.ErrLimit} {
			_, err := lock.NewMutex(w.keys, name).Lock(t.Context(), s)
			wantError(t, err, want)
			_, err = lock.NewElection(w.keys, name).Leader(t.Context())
			wantError(t, err, want)
		}
		_, err := w.mutex.Lock(t.Context(), nil)
		wantError(t, err, rsm.ErrInvalid)
		_, err = lock.NewElection(w.keys, "e").Campaign(t.Context(), s, make([]byte, kv.MaxValueBytes+1))
		wantError(t, err, rsm.ErrLimit)
		s.Abandon()
		_, err = w.mutex.Lock(t.Context(), s)
		wantError(t, err, lease.ErrSessionLost)
		w.wantQueue(0)
	})
}

func TestElectionPassesDownTheQueueAndIsObserved(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		election := lock.NewElection(w.keys, "e")
		next, stop := iter.Pull2(election.Watch(t.Context()))
		defer stop()
		observe := func(value string, token uint64) {
			t.Helper()
			observed, err, _ := next()
			must(t, err)
			asked, err := election.Leader(t.Context())
			if string(observed.Value) != value || observed.Token != token ||
				fmt.Sprint(asked) != fmt.Sprint(observed) || errors.Is(err, lock.ErrNoLeader) != (token == 0) {
				t.Fatalf("observed %+v, and was told %+v, %v; want %q at %d", observed, asked, err, value, token)
			}
		}
		observe("", 0)

		first, err := election.Campaign(t.Context(), w.session(), []byte("a"))
		must(t, err)
		s, won := w.session(), make(chan *lock.Leadership)
		go func() {
			leadership, _ := election.Campaign(t.Context(), s, []byte("b"))
			won <- leadership
		}()
		observe("a", first.Fence().Token)

		must(t, first.Resign(t.Context()))
		second := <-won
		for range 10 { // The observer falls out of the history.
			_, err = w.keys.Put(t.Context(), "filler", make([]byte, kv.MaxValueBytes))
			must(t, err)
		}
		observe("b", second.Fence().Token)

		must(t, s.Close(t.Context()))
		wantError(t, context.Cause(second.Context()), lease.ErrSessionLost)
		observe("", 0)
	})
}
