package core

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxQueuedBytes bounds a leader's queue. Past it, forwarded bundles are dropped, and their
// senders repeat them.
const maxQueuedBytes = 4 * MaxPendingBytes

// batch is a bundle of one node's commands, on its way into an entry.
type batch struct {
	bundle *wire.Bundle
	bytes  int
	// queued is when the batch entered the leader's queue.
	queued time.Time
	// configuration, if set, is the change that the bundle's only command makes.
	configuration *rsm.Configuration
}

func sizeOf(c *wire.Command) int {
	return len(c.GetBody()) + len(c.GetKey()) + len(c.GetClient()) + proto.Size(c.GetGuard())
}

// proposalQueue has the batches that wait on the leader for an entry. It lasts one term, and
// accepts each forwarded bundle at most once.
type proposalQueue struct {
	batches []batch
	bytes   int
	// accepted has the sequence number of the last bundle accepted from each follower, keyed by the
	// follower's [Config.Origin].
	accepted map[uint64]uint64
}

// offer queues a bundle that a follower has forwarded, if it is the next in that follower's
// sequence and the queue has room. Otherwise the bundle is dropped.
func (q *proposalQueue) offer(forward *wire.Forward, now time.Time) {
	b := batch{bundle: forward.GetBundle()}
	if b.bundle == nil || forward.GetNumber() != q.accepted[b.bundle.GetOrigin()]+1 || q.bytes >= maxQueuedBytes {
		return
	}
	q.accepted[b.bundle.GetOrigin()]++
	for _, c := range b.bundle.GetCommands() {
		b.bytes += sizeOf(c)
	}
	q.add(b, now)
}

func (q *proposalQueue) add(b batch, now time.Time) {
	b.queued = now
	q.batches, q.bytes = append(q.batches, b), q.bytes+b.bytes
}

// receipt answers a follower's inquiry with the number of the last bundle accepted from it.
func (q *proposalQueue) receipt(inquiry *wire.Inquiry) *wire.Frame {
	return &wire.Frame{Kind: &wire.Frame_Receipt{Receipt: &wire.Receipt{Inquiry: inquiry, Taken: q.accepted[inquiry.GetOrigin()]}}}
}

// next removes the batches for one entry. A change of configuration gets an entry to itself.
func (q *proposalQueue) next() (batches []batch) {
	bytes, commands := 0, 0
	for _, b := range q.batches {
		if len(batches) > 0 && (b.configuration != nil || batches[0].configuration != nil || bytes >= entryBytes || commands >= entryCommands) {
			break
		}
		batches = append(batches, b)
		bytes, commands = bytes+b.bytes, commands+len(b.bundle.GetCommands())
	}
	clear(q.batches[:len(batches)])
	q.batches, q.bytes = q.batches[len(batches):], q.bytes-bytes
	return batches
}
