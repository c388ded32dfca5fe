package lease

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/sessionfsm"
	"github.com/quorate/quorate/internal/suspend"
	"github.com/quorate/quorate/internal/wire"
)

// Lease describes a lease as of one call.
type Lease struct {
	ID ID

	// TTL is how long the lease lasts after its grant and after each renewal.
	TTL time.Duration

	// Remaining is the time that the lease had left, by the cluster clock, when the cluster
	// answered. It is only for display, since it overstates the time left by the time that the
	// answer arrives. A holder should use [Lease.TimeLeft].
	Remaining time.Duration

	// Deadline is the moment on this process's monotonic clock before which
	// the lease cannot end, unless it is revoked. It is TTL after the call
	// began, less 1% for the drift between clocks, so after a slow call it may
	// have passed already. It is zero from [Manager.Lookup] and
	// [Manager.List], which do not renew the lease.
	//
	// The monotonic clock stands still while the host is suspended, so Deadline is too late if
	// the host is suspended after the call. To decide whether to act, call [Lease.TimeLeft],
	// which allows for that.
	Deadline time.Time

	// suspended is how long the host had been suspended in all when Deadline was set.
	clock     *suspend.Clock
	suspended time.Duration
}

// TimeLeft returns how much longer the holder may act on the lease, or zero if it
// must stop. It is the time until [Lease.Deadline], less any for which the host
// has been suspended since the call returned. Setting the wall clock never adds to it.
func (l Lease) TimeLeft() time.Duration {
	return max(time.Until(l.Deadline.Add(l.suspended-l.clock.Total())), 0)
}

// Manager grants, renews and revokes leases. It is safe for concurrent use.
//
// Its calls wait for a leader for as long as their context allows. The error of
// a write to one lease matches either raftnode.ErrNotApplied or
// raftnode.ErrOutcomeUnknown. For a write to many, see [Outcome].
type Manager leaseproto.Client

func (m *Manager) client() *leaseproto.Client { return (*leaseproto.Client)(m) }

// held returns the Lease that its holder gets from a grant or a renewal. Began is when the call
// began, on the monotonic clock.
func (m *Manager) held(id ID, ttlMillis uint64, began time.Time, answer leaseproto.Answer) Lease {
	l := Lease{ID: id, TTL: leaseproto.FromMillis(ttlMillis), clock: m.client().Clock()}
	l.Remaining, l.suspended = l.TTL, answer.SuspendedAfter
	l.Deadline = sessionfsm.Deadline(began, l.TTL).Add(answer.SuspendedBefore - answer.SuspendedAfter)
	return l
}

// Grant creates a lease that ends after ttl unless it is renewed. While the
// cluster has a backlog of overdue leases, Grant may have to wait.
func (m *Manager) Grant(ctx context.Context, ttl time.Duration) (Lease, error) {
	if err := leaseproto.CheckTTL(ttl); err != nil {
		return Lease{}, fmt.Errorf("grant a lease: %w", rsm.NotApplied(err))
	}
	millis, began := leaseproto.ToMillis(ttl), m.client().Monotonic()
	result, at, err := m.client().Grant(ctx, millis)
	if err != nil {
		return Lease{}, fmt.Errorf("grant a lease for %v: %w", ttl, err)
	}
	return m.held(ID(result.GetFirstId())+ID(at), millis, began, result), nil
}

// Renew starts a lease's TTL again. From its deadline on a lease cannot be
// renewed, and the error is [ErrNotFound].
func (m *Manager) Renew(ctx context.Context, id ID) (Lease, error) {
	began := m.client().Monotonic()
	result, at, err := m.client().Renew(ctx, uint64(id))
	if err == nil {
		err = leaseproto.OutcomeAt(result, at)
	}
	if err != nil {
		return Lease{}, fmt.Errorf("renew lease %v: %w", id, err)
	}
	return m.held(id, result.GetTtlMillis()[at], began, result), nil
}

// Revoke ends a lease now, overdue or not, with all that is attached to it. If it has
// ended already, the error is [ErrNotFound].
func (m *Manager) Revoke(ctx context.Context, id ID) error {
	result, err := m.client().Propose(ctx, wire.LeaseCommand_KIND_REVOKE, []uint64{uint64(id)})
	if err == nil {
		err = leaseproto.OutcomeAt(result, 0)
	}
	if err != nil {
		return fmt.Errorf("revoke lease %v: %w", id, err)
	}
	return nil
}

// Lookup describes a lease, as of a moment during the call.
//
// An overdue lease is still found, with nothing Remaining. So once Lookup
// returns [ErrNotFound], all that was attached to the lease is gone too.
func (m *Manager) Lookup(ctx context.Context, id ID) (Lease, error) {
	result, err := m.lookup(ctx, id)
	if err == nil {
		err = leaseproto.StatusError(result.GetStatuses()[0])
	}
	if err != nil {
		return Lease{}, fmt.Errorf("look up lease %v: %w", id, err)
	}
	return described(id, result, 0), nil
}

func (m *Manager) lookup(ctx context.Context, id ID) (*wire.LeaseResult, error) {
	return m.client().Query(ctx, &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LOOKUP, Ids: []uint64{uint64(id)}})
}

// List yields the leases whose IDs are below before, newest first, overdue ones
// included. Zero lists them all. An error is the last thing yielded; to resume,
// call List with the last ID that was yielded.
//
// Leases are fetched a page at a time as the loop asks for them, so any number
// can be listed in little memory. Each page is as of its own moment: no lease
// appears twice, and every one that exists throughout appears.
func (m *Manager) List(ctx context.Context, before ID) iter.Seq2[Lease, error] {
	return func(yield func(Lease, error) bool) {
		query := &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LIST, Before: uint64(before)}
		for more := true; more; {
			page, err := m.client().Query(ctx, query)
			if err != nil {
				yield(Lease{}, fmt.Errorf("list leases: %w", err))
				return
			}
			more = page.GetMore()
			for i, id := range page.GetIds() {
				if query.Before = id; !yield(described(ID(id), page, i), nil) {
					return
				}
			}
		}
	}
}

// described returns the i'th lease in the answer to a query.
func described(id ID, result *wire.LeaseResult, i int) Lease {
	ttl := leaseproto.FromMillis(result.GetTtlMillis()[i])
	// A v0.1.0 server can report more than the TTL.
	return Lease{ID: id, TTL: ttl, Remaining: min(time.Duration(result.GetRemainingNanos()[i]), ttl)}
}
