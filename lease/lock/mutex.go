package lock

import (
	"context"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// Mutex is a lock that is known by its name throughout a cluster. It is safe for
// concurrent use. It is not reentrant: each call of Lock queues separately, even
// if another is on the same session.
type Mutex struct{ queue queue }

// NewMutex returns the mutex with the given name, which may be any bytes up to
// [MaxNameBytes]. It does not contact the cluster.
func NewMutex(keys *kv.Manager, name string) *Mutex { return &Mutex{queue{keys, "lock", name}} }

// Lock waits for its turn, and returns the lock held on session. A waiter keeps its
// place while its session is in jeopardy, but gets the lock only while its session is live.
//
// The context bounds only the wait. If it ends, Lock returns at once, and the place
// is given up as soon as the cluster can be reached. If the session's lease ends
// first, the error matches [lease.ErrSessionLost], [lease.ErrNotFound] or [ErrLost].
//
// Each holder and each waiter keeps one watch open. If it cannot be opened, Lock
// leaves the queue and fails: with raftnode.ErrLimit if a client has too many.
func (m *Mutex) Lock(ctx context.Context, session *lease.Session) (*Hold, error) {
	return m.lock(ctx, session, true)
}

// TryLock is [Mutex.Lock], but fails with [ErrHeld] if anyone is ahead of it.
func (m *Mutex) TryLock(ctx context.Context, session *lease.Session) (*Hold, error) {
	return m.lock(ctx, session, false)
}

func (m *Mutex) lock(ctx context.Context, session *lease.Session, patient bool) (*Hold, error) {
	c, err := m.queue.acquire(ctx, session, nil, patient)
	if err != nil {
		return nil, err
	}
	return &Hold{c}, nil
}

// Hold is one acquisition of a [Mutex]. It is safe for concurrent use.
type Hold struct{ contender *contender }

// Context returns the context in which to do the work that the lock guards. It ends as soon as the
// lock may be lost, and its Err and Done methods check the session's deadline, as those of
// [lease.Session.Context] do. Its cause says why: [lease.ErrInJeopardy], [lease.ErrSessionLost],
// [ErrLost] or [ErrReleased].
//
// Once it has ended, it stays ended. Stop the work and call Unlock in every case, because a session
// that recovers from jeopardy still has the lock, and others are waiting.
func (h *Hold) Context() context.Context { return h.contender.held }

// Fence returns this holder's key and fencing token, so that its writes can be refused once it has
// lost the lock. Give it to [kv.WithFence], or give its Token to a system that refuses any lower
// than the highest it has seen.
func (h *Hold) Fence() kv.Fence { return h.contender.fence }

// Unlock ends the hold's context and passes the lock on. It may be repeated. Even if
// it fails, the lock is passed on: when the cluster can be reached, or when the
// session's lease ends.
func (h *Hold) Unlock(ctx context.Context) error { return h.contender.release(ctx) }
