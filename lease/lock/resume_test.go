package lock_test

import (
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/lease/lock"
)

func TestLeaseWithAPlaceInAQueueIsNotResumedOrRenewed(t *testing.T) {
	for name, queue := range map[string]func(*world, *lease.Session){
		"holder": func(w *world, s *lease.Session) { w.lock(s) },
		"waiter": func(w *world, s *lease.Session) { w.lock(w.session()); w.enqueue(w.t.Context(), s) },
		"leader": func(w *world, s *lease.Session) {
			_, err := lock.NewElection(w.keys, "e").Campaign(w.t.Context(), s, nil)
			must(w.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w *world) {
				s, leases := w.session(), leasesvc.NewManager(w)
				queue(w, s)
				s.Abandon()
				resume := func(want error) {
					t.Helper()
					resumed, err := leases.ResumeSession(t.Context(), s.ID())
					if err == nil {
						resumed.Abandon()
					}
					wantError(t, err, want)
				}
				time.Sleep(ttl * 2 / 3)
				resume(lease.ErrHasLocks)
				time.Sleep(ttl * 2 / 3)
				_, err := leases.Renew(t.Context(), s.ID())
				wantError(t, err, lease.ErrNotFound)
				resume(lease.ErrNotFound)
			})
		})
	}
}

func TestLeaseWhoseLocksWereReleasedIsResumed(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		s := w.session()
		_, err := w.keys.Put(t.Context(), "quorate/locksmith", nil, kv.WithLease(s.ID()))
		must(t, err)
		must(t, w.lock(s).Unlock(t.Context()))
		w.lock(w.session())
		s.Abandon()
		resumed, err := leasesvc.NewManager(w).ResumeSession(t.Context(), s.ID())
		must(t, err)
		resumed.Abandon()
	})
}
