package lock_test

import (
	"context"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/lock"
)

// refusing is a connection whose server can refuse watches and reads, or be slow to
// open a watch.
type refusing struct {
	rsm.Conn
	noWatches, noReads atomic.Bool
	watchDelay         time.Duration
	watches            atomic.Int64 // How many are open.
	interrupted        rsm.Signal
}

var errRefused = rsm.Errorf(rsm.ErrLimit, "refused")

func (r *refusing) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	if r.noReads.Load() {
		return nil, errRefused
	}
	return r.Conn.Query(ctx, query)
}

func (r *refusing) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if rsm.Sleep(ctx, r.watchDelay); r.noWatches.Load() {
			yield(nil, errRefused)
			return
		}
		r.watches.Add(1)
		defer r.watches.Add(-1)
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		interrupted := r.interrupted.Changed()
		go func() {
			select {
			case <-interrupted:
				cancel(rsm.ErrInterrupted)
			case <-ctx.Done():
			}
		}()
		r.Conn.Watch(ctx, watch)(yield)
	}
}

// loseWatches breaks the open watches, and refuses to open them again.
func (r *refusing) loseWatches() {
	synctest.Wait()
	r.noWatches.Store(true)
	r.interrupted.Notify()
}

func (r *refusing) lock(ctx context.Context, s *lease.Session) (*lock.Hold, error) {
	return lock.NewMutex(kvsvc.NewManager(r), "m").Lock(ctx, s)
}

func TestLockThatCannotWatchItsKeyFailsAndLeavesNoKey(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		conn := &refusing{Conn: w}
		conn.noWatches.Store(true)
		_, err := conn.lock(t.Context(), w.session())
		wantError(t, err, errRefused)
		w.wantQueue(0)
	})
}

func TestWaiterWhoseLeaseRunsOutAsItsWatchOpensIsNotServed(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		l := &line{Conn: w}
		s := w.sessionOn(l)
		l.cut.Store(true)
		time.AfterFunc(2*ttl, func() { l.cut.Store(false) })
		_, err := (&refusing{Conn: w, watchDelay: ttl}).lock(t.Context(), s)
		wantError(t, err, lease.ErrSessionLost)
	})
}

func TestHolderThatLosesItsWatchKeepsTheLockAndStillHearsOfItsLoss(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		conn := &refusing{Conn: w}
		hold, err := conn.lock(t.Context(), w.session())
		must(t, err)
		conn.loseWatches()
		time.Sleep(3 * ttl)
		must(t, context.Cause(hold.Context()))

		conn.noWatches.Store(false)
		if time.Sleep(ttl); conn.watches.Load() != 1 {
			t.Fatalf("the holder has %d watches, though there is room again", conn.watches.Load())
		}

		conn.loseWatches()
		time.Sleep(ttl)
		_, err = w.keys.Delete(t.Context(), hold.Fence().Key)
		must(t, err)
		time.Sleep(time.Second)
		synctest.Wait()
		wantError(t, context.Cause(hold.Context()), lock.ErrLost)
	})
}

func TestHolderThatCanNeitherWatchNorReadGivesUpTheLockAtItsDeadline(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		conn, s := &refusing{Conn: w}, w.session()
		hold, err := conn.lock(t.Context(), s)
		must(t, err)
		next := w.enqueue(t.Context(), w.session())
		conn.noReads.Store(true)
		conn.loseWatches()
		<-hold.Context().Done()
		wantError(t, context.Cause(hold.Context()), lock.ErrLost)
		wantError(t, context.Cause(hold.Context()), errRefused)

		stopBy := s.Deadline()
		select {
		case served := <-next:
			if must(t, served.err); time.Now().Before(stopBy) {
				t.Fatalf("the lock passed on %v before the holder had to stop", time.Until(stopBy))
			}
		case <-time.After(2 * ttl):
			t.Fatal("the lock stays taken")
		}
		must(t, hold.Unlock(t.Context()))
	})
}
