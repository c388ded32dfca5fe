package replica

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// commandOverhead is added to each command's size, so that [core.MaxPendingBytes] bounds the
// number of pending commands too.
const commandOverhead = 2 << 10

// call is a caller's event for the core, and later its reply.
type call struct {
	id    core.CallID
	event core.Event
	// weight is how many bytes of [core.MaxPendingBytes] the call has reserved. It is zero unless
	// the call is a proposal.
	weight int64

	done  chan struct{} // It is closed once reply is set.
	reply core.Reply

	// Only the loop uses these. Taken is when it took a proposal from the queue.
	answered bool
	taken    time.Time
}

// calls queues callers' requests for the goroutine that steps the core.
type calls struct {
	// arrived wakes the loop when a call has been queued.
	arrived chan struct{}
	// room limits the total size of the proposals that the core has not finished with.
	room *semaphore.Weighted
	// turnstile lets only one ordinary proposal at a time wait for room, so that a renewal waits
	// behind at most one.
	turnstile *semaphore.Weighted
	// waking counts the proposers that have been answered, and whose goroutines have not yet woken
	// up and returned.
	waking atomic.Int64

	mu     sync.Mutex // It guards what follows.
	lastID core.CallID
	queued []*call
	// read is the one call that all waiting linearizable reads share, until the loop takes it. It
	// is nil while no read is waiting.
	read *call
	// refusal, once set, is the error for new proposals.
	refusal error
}

func newCalls() *calls {
	return &calls{arrived: make(chan struct{}, 1), room: semaphore.NewWeighted(core.MaxPendingBytes), turnstile: semaphore.NewWeighted(1)}
}

// queueForRoom waits until it has acquired weight bytes of room. With first, it goes ahead of
// the ordinary proposals that are waiting.
func (q *calls) queueForRoom(ctx context.Context, weight int64, first bool) error {
	if !first {
		if err := q.turnstile.Acquire(ctx, 1); err != nil {
			return err
		}
		defer q.turnstile.Release(1)
	}
	return q.room.Acquire(ctx, weight)
}

// add gives a call an ID and queues it. A proposal, for which weight is above zero, fails if refuse
// has been called.
func (q *calls) add(weight int64, event func(core.CallID) core.Event) (*call, error) {
	c := &call{weight: weight, done: make(chan struct{})}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.refusal != nil && weight > 0 {
		return nil, q.refusal
	}
	q.lastID++
	c.id, c.event = q.lastID, event(q.lastID)
	q.queued = append(q.queued, c)
	rsm.Poke(q.arrived)
	return c, nil
}

// control queues a call that is not a proposal. Such a call reserves no bytes, and is never
// refused.
func (q *calls) control(event func(core.CallID) core.Event) *call {
	c, _ := q.add(0, event)
	return c
}

// abandon tells the core that the caller of c has stopped waiting.
func (q *calls) abandon(c *call, cause error) {
	q.control(func(core.CallID) core.Event { return core.Abandon{ID: c.id, Cause: cause} })
}

// joinRead returns the call that all waiting linearizable reads share, and creates it if there is
// none.
func (q *calls) joinRead() *call {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.read == nil {
		q.lastID++
		q.read = &call{id: q.lastID, event: core.Read{ID: q.lastID}, done: make(chan struct{})}
		rsm.Poke(q.arrived)
	}
	return q.read
}

func (q *calls) take() (queued []*call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queued, q.queued = q.queued, nil
	return queued
}

func (q *calls) takeRead() (read *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	read, q.read = q.read, nil
	return read
}

func (q *calls) refuse(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusal = cause
}

// refused returns the error for a new proposal, or nil while proposals are accepted.
func (q *calls) refused() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.refusal
}

// answer passes a reply to the caller. An abandoned proposal can get two replies, and the caller
// sees only the first. The call's reserved bytes are released at its final reply.
func (q *calls) answer(c *call, reply core.Reply) {
	if !c.answered {
		if c.weight > 0 {
			q.waking.Add(1)
		}
		c.reply, c.answered = reply, true
		close(c.done)
	}
	if !reply.InFlight {
		q.room.Release(c.weight)
	}
}

// fail answers c with err, if c is a proposal. It is used when the replica stops. Other kinds of
// call need no answer, because their callers also wait for the replica to stop.
func (q *calls) fail(c *call, err error) {
	if c.weight > 0 {
		q.answer(c, core.Reply{Err: err})
	}
}

// maxYields bounds how often awaitAnswered yields the processor.
const maxYields = 16

// awaitAnswered lets proposers that were answered together run before the loop takes new calls,
// since they are likely to propose again. Otherwise the first of them would get an entry and a
// sync to itself, and the rest would wait for that. A single proposer is not delayed.
func (q *calls) awaitAnswered() {
	for i := 0; i < maxYields && q.waking.Load() > 0; i++ {
		runtime.Gosched()
	}
}
