package leasesvc

import (
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

const (
	// After a batch the reaper rests for a quarter of the time that the batch took, less the round
	// trip, within these bounds. So the busier the log is, the less of it the reaper takes.
	minRest = 200 * time.Microsecond
	maxRest = 20 * time.Millisecond

	// One batch is in flight for each minSpacing of the round trip, and at most maxInFlight. A batch takes
	// about that long to apply, so a write never waits behind more than a round trip's worth.
	minSpacing  = time.Millisecond
	maxInFlight = 32

	// pollInterval is how often the reaper looks for overdue leases when it may have a batch to
	// send, and no commit to step it.
	pollInterval = minSpacing
)

// reaper is the leader's task that ends overdue leases. It takes a batch from the index's
// backlog and proposes a command to reap it. On a fast network only one batch is in flight
// at a time, since a write would have to wait for them all. On a slow link several are, spread
// over the round trip.
type reaper struct {
	service *Service

	inFlight []sentBatch // Oldest first.
	// sendAt is the earliest time at which the next batch may be proposed.
	sendAt time.Time
	// pollAt, unless it is zero, is when the reaper next looks for overdue leases.
	pollAt time.Time
}

type sentBatch struct {
	taken []lease.ID // As in [batch].
	sent  time.Time
}

// Lead returns the reaper for one term.
func (s *Service) Lead(rsm.Leadership) []rsm.Task { return []rsm.Task{&reaper{service: s}} }

// Step implements [rsm.Task]. It runs after every commit, and usually takes constant time.
func (r *reaper) Step(now rsm.Moment, event rsm.TaskEvent) (effects rsm.TaskEffects, err error) {
	x, roundTrip := &r.service.index, now.Health.RoundTrip
	switch e := event.(type) {
	case rsm.Deposed:
		for len(r.inFlight) > 0 {
			r.returnOldest()
		}
		return effects, nil
	case rsm.RequestDone:
		if rsm.IsRejection(e.Err) { // The same batch would only be rejected again.
			return effects, e.Err
		}
		rest := min(max((now.Time.Sub(r.inFlight[0].sent)-roundTrip)/4, minRest), maxRest)
		if e.Err != nil { // The term is most likely ending.
			rest = maxRest
		}
		r.returnOldest()
		r.waitUntil(now.Time.Add(rest))
		r.pollAt = time.Time{}
	case rsm.TimerFired:
		r.pollAt = time.Time{}
	}

	if depth := min(max(int(roundTrip/minSpacing), 1), maxInFlight); len(r.inFlight) < depth && r.pollAt.IsZero() {
		effects.Request = r.nextRequest(now.Time, roundTrip/time.Duration(depth))
		// Either the backlog has more for this round trip, or takeBatch met only leases that had
		// ended, or Warm is still loading leases.
		if len(r.inFlight) < depth && (x.backlog.len > 0 || x.loadedFrom > 0) {
			r.pollAt = now.Time.Add(pollInterval)
		}
	}
	effects.WakeAt = r.pollAt
	// With no leases ClockDue stays zero, so an idle cluster writes nothing.
	if r.service.overlay.counters.count > 0 {
		effects.ClockDue = max(x.wheel.next(), 1)
	}
	return effects, nil
}

// nextRequest takes a batch, and returns nil if there is none. The batch is built during the rest, and
// the replica holds it back until the rest is over. The one after it may follow by spacing.
func (r *reaper) nextRequest(now time.Time, spacing time.Duration) *rsm.TaskRequest {
	b := r.service.index.takeBatch(&r.service.overlay.counters)
	if b.ids == nil {
		return nil
	}
	r.waitUntil(now)
	request := &rsm.TaskRequest{Command: rsm.Encode(&wire.LeaseCommand{Kind: kindReap, Ids: b.ids}), NotBefore: r.sendAt}
	r.inFlight, r.sendAt = append(r.inFlight, sentBatch{b.taken, r.sendAt}), r.sendAt.Add(spacing)
	return request
}

func (r *reaper) waitUntil(at time.Time) {
	if r.sendAt.Before(at) {
		r.sendAt = at
	}
}

// returnOldest puts the leases of the oldest batch that have not ended back in the index. A request that fails
// may be done before an older one. The older one's leases are then proposed twice, which does no harm.
func (r *reaper) returnOldest() {
	x := &r.service.index
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, id := range r.inFlight[0].taken {
		x.refile(id)
	}
	r.inFlight = slices.Delete(r.inFlight, 0, 1)
}
