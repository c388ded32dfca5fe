package faulttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
)

// referee checks that a lock has one live holder, and that its fencing tokens reject a former
// holder's writes.
type referee struct {
	w *world

	mu     sync.Mutex // Guards what follows.
	holds  []*lock.Hold
	writes []guardedWrite
}

type guardedWrite struct{ revision, token uint64 }

// contend takes one turn at the lock. Some holders stop renewing, and write late.
func (r *referee) contend(ctx context.Context, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, p := r.w.anyProcess(random)
	session, err := p.Leases().NewSession(ctx, pick(random, 400*ms, maxTTL))
	if err != nil {
		return
	}
	r.w.leases.granted(session.ID(), session.Deadline())
	abandon := sync.OnceFunc(func() {
		r.w.leases.promised(session.ID(), session.Deadline())
		session.Abandon()
	})
	defer abandon()
	hold, err := lock.NewMutex(p.KV(), "m").Lock(ctx, session)
	if err != nil {
		return
	}
	r.served(hold)
	if random.IntN(3) == 0 {
		abandon()
	}
	sleep(ctx, upTo(random, maxTTL))

	token := hold.Fence().Token
	switch revision, err := r.w.changes.put(ctx, p, "guarded", fmt.Sprint(token), kv.WithFence(hold.Fence())); {
	case errors.Is(err, kv.ErrFenced):
		r.w.reach(holderFenced)
	case err == nil:
		r.mu.Lock()
		r.writes = append(r.writes, guardedWrite{revision, token})
		r.mu.Unlock()
	}
	_ = hold.Unlock(ctx) // If this fails, the lock is released when the lease ends.
}

func (r *referee) served(hold *lock.Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, earlier := range r.holds {
		// An ended context stays ended, so check the new holder's last.
		live, ordered := earlier.Context().Err() == nil, earlier.Fence().Token < hold.Fence().Token
		if (live || !ordered) && hold.Context().Err() == nil {
			r.w.violation("token %d holds the lock, after token %d (still live: %t)", hold.Fence().Token, earlier.Fence().Token, live)
		}
	}
	r.holds = append(r.holds, hold)
}

func (r *referee) check() {
	slices.SortFunc(r.writes, func(a, b guardedWrite) int { return cmp.Compare(a.revision, b.revision) })
	if !slices.IsSortedFunc(r.writes, func(a, b guardedWrite) int { return cmp.Compare(a.token, b.token) }) {
		r.w.violation("a holder wrote after a later one: %+v", r.writes)
	}
}
