package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Outcome is the result for one lease in a call about many.
//
// Such a call is not atomic. It sends about a thousand leases at a time, in
// order, so that other writes can commit in between. It continues past a lease that is not
// found, and stops when a whole command fails, as when its context ends. Whatever
// happens, it returns one Outcome for each thing that it was given, in the same
// order, and its error is nil only if every Err is.
//
// The call's error summarizes the outcomes. It matches [ErrPartial] if any
// succeeded, raftnode.ErrOutcomeUnknown if any outcome is unknown, and
// raftnode.ErrNotApplied only if the call changed nothing at all. It also matches
// the reason for the first failure, and for stopping.
type Outcome struct {
	// Lease is what the call for a single lease would return. After a revocation or a
	// failure it has only its ID, and after a failed grant not even that.
	Lease

	// Err is nil on success. Otherwise it matches either
	// raftnode.ErrNotApplied or raftnode.ErrOutcomeUnknown.
	Err error
}

// GrantMany is [Manager.Grant] for each of any number of TTLs. If one is out of
// range, no lease is granted.
func (m *Manager) GrantMany(ctx context.Context, ttls []time.Duration) ([]Outcome, error) {
	call := manyCall{"grant", wire.LeaseCommand_KIND_GRANT, make([]uint64, len(ttls)), make([]Outcome, len(ttls))}
	for i, ttl := range ttls {
		if err := leaseproto.CheckTTL(ttl); err != nil {
			return call.stop([]int{i}, rsm.NotApplied(err), 0)
		}
		call.items[i] = leaseproto.ToMillis(ttl)
	}
	return call.run(ctx, m)
}

// RenewMany is [Manager.Renew] for each of any number of leases.
func (m *Manager) RenewMany(ctx context.Context, ids []ID) ([]Outcome, error) {
	return callOnIDs("renew", wire.LeaseCommand_KIND_RENEW, ids).run(ctx, m)
}

// RevokeMany is [Manager.Revoke] for each of any number of leases. Each lease
// ends together with all that is attached to it.
func (m *Manager) RevokeMany(ctx context.Context, ids []ID) ([]Outcome, error) {
	return callOnIDs("revoke", wire.LeaseCommand_KIND_REVOKE, ids).run(ctx, m)
}

// manyCall is one call about many leases. A place is an index into the caller's list,
// and so into items and outcomes.
type manyCall struct {
	verb     string
	kind     wire.LeaseCommand_Kind
	items    []uint64 // TTLs in milliseconds for a grant, and otherwise IDs.
	outcomes []Outcome
}

func callOnIDs(verb string, kind wire.LeaseCommand_Kind, ids []ID) manyCall {
	c := manyCall{verb, kind, make([]uint64, len(ids)), make([]Outcome, len(ids))}
	for i, id := range ids {
		c.items[i], c.outcomes[i].ID = uint64(id), id
	}
	return c
}

// run sends the call's leases in one command after another, until every lease has an outcome or a
// command fails.
func (c manyCall) run(ctx context.Context, m *Manager) ([]Outcome, error) {
	places := make([]int, 0, min(len(c.items), leaseproto.MaxPerRequest))
	for next := 0; next < len(c.items) || len(places) > 0; {
		for ; next < len(c.items) && len(places) < leaseproto.MaxPerRequest; next++ {
			places = append(places, next)
		}
		deferred, err := c.send(ctx, m, places)
		if err != nil {
			return c.stop(places, err, next)
		}
		places = append(places[:0], deferred...)
	}
	return c.outcomes, c.summarize(nil)
}

// send commits one command for the items at the given indexes (places), and records their outcomes.
// It returns the indexes that must be sent again, because a revocation hit the limit on attachments
// that one command may release before it reached them.
func (c manyCall) send(ctx context.Context, m *Manager, places []int) (deferred []int, err error) {
	items := make([]uint64, len(places))
	for i, place := range places {
		items[i] = c.items[place]
	}
	began := m.client().Monotonic()
	result, err := m.client().Propose(ctx, c.kind, items)
	if err != nil {
		return nil, err
	}
	for i, place := range places {
		o := &c.outcomes[place]
		if c.kind == wire.LeaseCommand_KIND_GRANT {
			o.Lease = m.held(ID(result.GetFirstId())+ID(i), items[i], began, result)
			continue
		}
		switch status := result.GetStatuses()[i]; {
		case status == wire.LeaseStatus_LEASE_STATUS_DEFERRED && i == 0: // Resending would loop for ever.
			return nil, rsm.OutcomeUnknown(leaseproto.ErrBadAnswer)
		case status == wire.LeaseStatus_LEASE_STATUS_DEFERRED:
			deferred = append(deferred, place)
		case status != wire.LeaseStatus_LEASE_STATUS_OK:
			o.Err = rsm.NotApplied(fmt.Errorf("%s lease %v: %w", c.verb, o.ID, leaseproto.StatusError(status)))
		case c.kind == wire.LeaseCommand_KIND_RENEW:
			o.Lease = m.held(o.ID, result.GetTtlMillis()[i], began, result)
		}
	}
	return deferred, nil
}

var errNotSent = rsm.NotApplied(errors.New("the call stopped before it came to this lease"))

// stop ends the call because of err, which becomes the outcome of the items at the given indexes
// (places). The other items from index unsent on are reported as never sent.
func (c manyCall) stop(places []int, err error, unsent int) ([]Outcome, error) {
	for place := unsent; place < len(c.outcomes); place++ {
		c.outcomes[place].Err = errNotSent
	}
	for _, place := range places {
		c.outcomes[place].Err = err
	}
	return c.outcomes, c.summarize(err)
}

// summarize returns the call's error, given what stopped it if anything did.
func (c manyCall) summarize(stopped error) error {
	e := &manyError{verb: c.verb}
	for place, o := range c.outcomes {
		switch {
		case o.Err == nil:
			e.done++
			continue
		case errors.Is(o.Err, rsm.ErrOutcomeUnknown):
			e.unknown++
		default:
			e.failed++
		}
		if e.causes == nil && !errors.Is(o.Err, errNotSent) {
			e.first, e.causes = place, []error{o.Err}
		}
	}
	if e.causes == nil {
		return nil
	}
	if stopped != nil && !errors.Is(e.causes[0], stopped) {
		e.causes = append(e.causes, stopped)
	}
	return e
}

// manyError is the error of a call about many leases. It has no Unwrap method, since one lease's
// error may match ErrNotApplied or ErrOutcomeUnknown where the call as a whole must not.
type manyError struct {
	verb                  string
	done, unknown, failed int
	first                 int     // The index of the first failure in the caller's list.
	causes                []error // The first failure, and what stopped the call if that differs.
}

func (e *manyError) Error() string {
	text := fmt.Sprintf("%s %d leases: %d done, %d in doubt, %d not done; at index %d: %v",
		e.verb, e.done+e.unknown+e.failed, e.done, e.unknown, e.failed, e.first, e.causes[0])
	if len(e.causes) > 1 {
		text += fmt.Sprintf("; stopped by: %v", e.causes[1])
	}
	return text
}

func (e *manyError) Is(target error) bool {
	switch target {
	case ErrPartial:
		return e.done > 0
	case rsm.ErrOutcomeUnknown:
		return e.unknown > 0
	case rsm.ErrNotApplied:
		return e.done == 0 && e.unknown == 0
	}
	return slices.ContainsFunc(e.causes, func(cause error) bool { return errors.Is(cause, target) })
}
