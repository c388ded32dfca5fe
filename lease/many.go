package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Outcome is what became of one lease in a call about many.
//
// Such a call is not atomic. It sends about a thousand leases at a time, in
// order, so that other writes get in between. It goes on past a lease that is not
// found, and stops when a whole command fails, as when its context ends. Whatever
// happens, it returns one Outcome for each thing that it was given, in the same
// order, and its error is nil only if every Err is.
//
// The call's error sums the outcomes up. It matches [ErrPartial] if any
// succeeded, raftnode.ErrOutcomeUnknown if any is in doubt, and
// raftnode.ErrNotApplied only if the call changed nothing at all. It also matches
// the reason for the first failure, and for stopping.
type Outcome struct {
	// Lease is as from the call about one lease. After a revocation or a
	// failure it has only its ID, and after a failed grant not even that.
	Lease

	// Err is nil on success. Otherwise it matches either
	// raftnode.ErrNotApplied or raftnode.ErrOutcomeUnknown.
	Err error
}

// GrantMany is [Manager.Grant] for each of any number of TTLs. If one is out of
// range, no lease is granted.
func (m *Manager) GrantMany(ctx context.Context, ttls []time.Duration) ([]Outcome, error) {
	call := manyCall{verb: "grant", outcomes: make([]Outcome, len(ttls))}
	for i, ttl := range ttls {
		if !ttlInRange(ttl) {
			return call.stop([]int{i}, rsm.NotApplied(ttlError(ttl.String())), 0)
		}
	}
	return call.run(func(places []int) ([]int, error) {
		millis := make([]uint64, len(places))
		for i, place := range places {
			millis[i] = toMillis(ttls[place])
		}
		sent := m.now()
		result, err := m.propose(ctx, &wire.LeaseCommand{Kind: kindGrant, TtlMillis: millis})
		if err != nil {
			return nil, err
		}
		if result.GetFirstId() == 0 {
			return nil, rsm.OutcomeUnknown(errAnswer)
		}
		for i, place := range places {
			call.outcomes[place].Lease = m.held(ID(result.GetFirstId())+ID(i), fromMillis(millis[i]), sent)
		}
		return nil, nil
	})
}

// RenewMany is [Manager.Renew] for each of any number of leases.
func (m *Manager) RenewMany(ctx context.Context, ids []ID) ([]Outcome, error) {
	call := newManyCall("renew", ids)
	return call.run(func(places []int) ([]int, error) {
		sent := m.now()
		result, err := m.proposeForMany(ctx, kindRenew, ids, places)
		if err != nil {
			return nil, err
		}
		if len(result.GetTtlMillis()) != len(places) {
			return nil, rsm.OutcomeUnknown(errAnswer)
		}
		for i, place := range places {
			if call.settle(place, result.GetStatuses()[i]) {
				call.outcomes[place].Lease = m.held(ids[place], fromMillis(result.GetTtlMillis()[i]), sent)
			}
		}
		return nil, nil
	})
}

// RevokeMany is [Manager.Revoke] for each of any number of leases. Each lease
// ends together with all that hangs on it.
func (m *Manager) RevokeMany(ctx context.Context, ids []ID) ([]Outcome, error) {
	const deferred = wire.LeaseStatus_LEASE_STATUS_DEFERRED
	call := newManyCall("revoke", ids)
	return call.run(func(places []int) (again []int, err error) {
		result, err := m.proposeForMany(ctx, kindRevoke, ids, places)
		if err != nil {
			return nil, err
		}
		if result.GetStatuses()[0] == deferred { // The call would never end.
			return nil, rsm.OutcomeUnknown(errAnswer)
		}
		for i, place := range places {
			if status := result.GetStatuses()[i]; status == deferred {
				again = append(again, place)
			} else {
				call.settle(place, status)
			}
		}
		return again, nil
	})
}

// proposeForMany commits a command about the leases at the given places in ids.
// The result has a status for each.
func (m *Manager) proposeForMany(ctx context.Context, kind wire.LeaseCommand_Kind, ids []ID, places []int) (*wire.LeaseResult, error) {
	command := &wire.LeaseCommand{Kind: kind, Ids: make([]uint64, len(places))}
	for i, place := range places {
		command.Ids[i] = uint64(ids[place])
	}
	result, err := m.propose(ctx, command)
	if err == nil && len(result.GetStatuses()) != len(places) {
		return nil, rsm.OutcomeUnknown(errAnswer)
	}
	return result, err
}

// manyCall keeps the account of one call about many leases. A place is an index
// into its outcomes, and into the caller's list.
type manyCall struct {
	verb     string
	outcomes []Outcome
}

func newManyCall(verb string, ids []ID) manyCall {
	outcomes := make([]Outcome, len(ids))
	for i, id := range ids {
		outcomes[i].ID = id
	}
	return manyCall{verb, outcomes}
}

// run has send make one command after another, until every place is settled or a
// command fails. Send returns the places that the cluster put off.
func (c manyCall) run(send func(places []int) (again []int, err error)) ([]Outcome, error) {
	places := make([]int, 0, min(len(c.outcomes), maxPerRequest))
	for next := 0; next < len(c.outcomes) || len(places) > 0; {
		for ; next < len(c.outcomes) && len(places) < maxPerRequest; next++ {
			places = append(places, next)
		}
		again, err := send(places)
		if err != nil {
			return c.stop(places, err, next)
		}
		places = append(places[:0], again...)
	}
	return c.outcomes, c.sumUp(nil)
}

// settle notes what the cluster said of a lease, and reports whether that is success.
func (c manyCall) settle(place int, status wire.LeaseStatus) bool {
	err := statusError(status)
	if err != nil {
		c.outcomes[place].Err = rsm.NotApplied(fmt.Errorf("%s lease %v: %w", c.verb, c.outcomes[place].ID, err))
	}
	return err == nil
}

var errNotSent = rsm.NotApplied(errors.New("the call stopped before it came to this lease"))

// stop ends the call because of err, which befell the given places. Nothing from
// unsent on has been sent.
func (c manyCall) stop(places []int, err error, unsent int) ([]Outcome, error) {
	for place := unsent; place < len(c.outcomes); place++ {
		c.outcomes[place].Err = errNotSent
	}
	for _, place := range places {
		c.outcomes[place].Err = err
	}
	return c.outcomes, c.sumUp(err)
}

// sumUp returns the call's error, given what stopped it if anything did.
func (c manyCall) sumUp(stopped error) error {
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

// manyError does not unwrap, since a cause's verdict on whether it was applied is
// not true of the whole call.
type manyError struct {
	verb                  string
	done, unknown, failed int
	first                 int     // The place of the first cause.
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
