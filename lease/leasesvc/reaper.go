package leasesvc

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

const (
	// A batch is full at batchSize leases or at batchAttachments references. A
	// write that queues behind one waits well under a millisecond for it. A lease
	// whose ID is not next to the one before it counts twice, since the state takes
	// that much longer to find its place.
	batchSize        = 256
	batchAttachments = 40

	// One batch is in flight at a time, since a write would wait for them all.
	// The applier hands out two, so that the next is ready when that one returns.
	batchesOut = 2

	// After a batch its sender rests for a quarter of the time that it took, within
	// these bounds. The busier the log, the less of it the reaper takes.
	minRest = 200 * time.Microsecond
	maxRest = 20 * time.Millisecond

	// minTickGap is how long other entries get to move the clock for free.
	minTickGap = 2 * time.Millisecond
	// ticksPerTimeout is how often an idle leader ticks per election timeout.
	// The clock loses time only when entries are a whole timeout apart.
	ticksPerTimeout = 3
)

// reaper is the leader's side of expiry, and its link to the applier.
//
// The applier finds what is overdue, but learns the time only from entries. So one
// goroutine commits a tick when the applier's wheel is due to fire and no other
// entry has come, and another proposes the batches that the applier then hands
// out. Every batch goes back to the applier, whatever became of it, and the
// leases in it that have not ended are filed again. Nobody waits for a lock, and
// the applier never waits at all: each channel has room for every batch.
type reaper struct {
	ready    chan []uint64 // Batches from the applier.
	returned chan []uint64 // Batches back to it.
	out      int           // Batches that it has not taken back. Only the applier uses this.

	leading atomic.Bool
	// always asks for ticks even with no leases. It is set before the replica starts.
	always bool

	// The applier sets these, and signals on sooner when a tick may be needed
	// sooner than they said before.
	clock   atomic.Int64 // The time of the last commit.
	due     atomic.Int64 // When the applier next has work to do.
	ticking atomic.Bool  // Whether anything depends on the clock.
	sooner  chan struct{}
}

func newReaper() *reaper {
	return &reaper{
		ready:    make(chan []uint64, batchesOut),
		returned: make(chan []uint64, batchesOut),
		sooner:   make(chan struct{}, 1),
	}
}

// supply runs on the applier, between transactions. The state has count leases.
func (r *reaper) supply(x *index, count int) {
	leading := r.leading.Load()
	r.takeBack(r.returned, x.refile)
	if !leading {
		r.takeBack(r.ready, x.refile)
	}
	for tries := batchesOut - r.out; leading && tries > 0 && x.backlog.len > 0; tries-- {
		if batch := x.takeBatch(); batch != nil {
			r.ready <- batch
			r.out++
		}
	}

	due := never
	switch {
	case !leading || count == 0:
	case x.backlog.len > 0 && r.out < batchesOut:
		// There were ended leases in the way, so no batch may come to commit.
		due = x.wheel.now
	default:
		due = x.wheel.next()
	}
	r.clock.Store(int64(x.wheel.now))
	ticking := count > 0 || r.always
	wasDue, wasTicking := rsm.Time(r.due.Swap(int64(due))), r.ticking.Swap(ticking)
	if due < wasDue || ticking && !wasTicking {
		rsm.Poke(r.sooner)
	}
}

func (r *reaper) takeBack(from <-chan []uint64, refile func(lease.ID)) {
	for r.out > 0 {
		select {
		case batch := <-from:
			r.out--
			for _, id := range batch {
				refile(lease.ID(id))
			}
		default:
			return
		}
	}
}

// forget drops the batches of an index that is gone. Lead is not running, so all
// of them are in the channels.
func (r *reaper) forget() {
	r.takeBack(r.returned, func(lease.ID) {})
	r.takeBack(r.ready, func(lease.ID) {})
}

func (s *Service) KeepTime() { s.reaper.always = true }

// RunLeader ends overdue leases and keeps the cluster clock moving, until ctx ends.
// While there are no leases it proposes nothing, but for [Service.KeepTime].
func (s *Service) RunLeader(ctx context.Context, term rsm.Term) error {
	r := s.reaper
	r.leading.Store(true)
	defer r.leading.Store(false)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.keepTime(ctx, term) })
	group.Go(func() error { return r.sendBatches(ctx, term) })
	return group.Wait()
}

func (r *reaper) keepTime(ctx context.Context, term rsm.Term) error {
	idle := term.ElectionTimeout() / ticksPerTimeout
	timer := time.NewTimer(idle)
	defer timer.Stop()

	// The applier hands out no work until its first commit under this leader.
	started := false
	for ctx.Err() == nil {
		var alarm <-chan time.Time
		if r.ticking.Load() {
			wait := r.nextTick(idle).Sub(term.Now())
			if !started || wait <= 0 {
				applied, err := propose(ctx, term, &wire.LeaseCommand{Kind: kindTick})
				if err != nil {
					return err
				}
				if started = applied; !applied {
					rsm.Sleep(ctx, maxRest)
				}
				continue
			}
			timer.Reset(wait)
			alarm = timer.C
		} else {
			started = true
		}
		select {
		case <-ctx.Done():
		case <-r.sooner:
		case <-alarm:
		}
	}
	return nil
}

// nextTick returns the cluster time at which to tick, if no entry comes first.
func (r *reaper) nextTick(idle time.Duration) rsm.Time {
	clock, due := rsm.Time(r.clock.Load()), rsm.Time(r.due.Load())
	return min(max(due, clock.Add(minTickGap)), clock.Add(idle))
}

func (r *reaper) sendBatches(ctx context.Context, term rsm.Term) error {
	for ctx.Err() == nil {
		var batch []uint64
		select {
		case <-ctx.Done():
			return nil
		case batch = <-r.ready:
		}
		start := time.Now()
		applied, err := propose(ctx, term, &wire.LeaseCommand{Kind: kindReap, Ids: batch})
		r.returned <- batch
		if err == nil && !applied && ctx.Err() == nil {
			// It takes a commit for the applier to hand these leases out again.
			rsm.Sleep(ctx, maxRest)
			_, err = propose(ctx, term, &wire.LeaseCommand{Kind: kindTick})
		}
		if err != nil {
			return err
		}
		rsm.Sleep(ctx, min(max(time.Since(start)/4, minRest), maxRest))
	}
	return nil
}

// propose reports whether a command is known to have been applied. That it was
// lost is no error, since the term is most likely ending. A rejection is one: the
// same command would only be rejected again.
func propose(ctx context.Context, term rsm.Term, command *wire.LeaseCommand) (applied bool, err error) {
	body, err := proto.Marshal(command)
	if err != nil {
		return false, err
	}
	if _, err = term.Propose(ctx, body); rsm.IsRejection(err) {
		return false, err
	}
	return err == nil, nil
}
