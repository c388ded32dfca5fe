package leasesvc

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

const (
	// A batch is full at batchSize leases or at batchAttachments references. A write that
	// queues behind one waits well under a millisecond. A lease whose ID is not adjacent
	// to the previous one counts twice, since its record takes that much longer to delete.
	batchSize        = 256
	batchAttachments = 40

	// After a batch the reaper rests for a quarter of the time that the batch took, within
	// these bounds. So the busier the log is, the less of it the reaper takes.
	minRest = 200 * time.Microsecond
	maxRest = 20 * time.Millisecond

	// pollInterval is how often the reaper looks for overdue leases when some may turn up
	// with no commit to step it.
	pollInterval = 2 * time.Millisecond
)

// reaper is the leader's task that ends overdue leases. It takes a batch from the index's
// backlog and proposes a command to reap it. Only one batch is in flight at a time, since
// a write would have to wait for them all.
type reaper struct {
	service *Service

	batch []uint64 // The batch in flight, or nil.
	// sendAt is when the rest after the last batch ends, and so when the batch in flight is proposed.
	sendAt time.Time
	// pollAt, unless it is zero, is when the reaper next looks for overdue leases.
	pollAt time.Time
}

// Lead returns the reaper for one term.
func (s *Service) Lead(rsm.Leadership) []rsm.Task { return []rsm.Task{&reaper{service: s}} }

// Step implements [rsm.Task]. It runs after every commit, and usually takes constant time.
func (r *reaper) Step(now rsm.Moment, event rsm.TaskEvent) (effects rsm.TaskEffects, err error) {
	x := &r.service.index
	switch e := event.(type) {
	case rsm.Deposed:
		r.returnBatch()
		return effects, nil
	case rsm.RequestDone:
		if rsm.IsRejection(e.Err) { // The same batch would only be rejected again.
			return effects, e.Err
		}
		r.returnBatch()
		r.sendAt = now.Time.Add(min(max(now.Time.Sub(r.sendAt)/4, minRest), maxRest))
		if e.Err != nil { // The term is most likely ending.
			r.sendAt = now.Time.Add(maxRest)
		}
	case rsm.TimerFired:
		r.pollAt = time.Time{}
	}

	if r.batch == nil && r.pollAt.IsZero() {
		if r.batch = x.takeBatch(); r.batch != nil {
			// The batch is built during the rest, and the replica holds it back until the rest is over.
			if r.sendAt.Before(now.Time) {
				r.sendAt = now.Time
			}
			effects.Request = &rsm.TaskRequest{Command: rsm.Encode(&wire.LeaseCommand{Kind: kindReap, Ids: r.batch}), NotBefore: r.sendAt}
		} else if x.backlog.len > 0 || x.loadedFrom > 0 {
			// Either takeBatch met only leases that had ended, or Warm is still loading leases.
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

// returnBatch puts the leases of the batch that have not ended back in the index.
func (r *reaper) returnBatch() {
	for _, id := range r.batch {
		r.service.index.refile(lease.ID(id))
	}
	r.batch = nil
}
