package leasesvc

import "github.com/quorate/quorate/lease"

const (
	// A batch is full once its leases cost batchCost, or have batchAttachments references. A write that
	// queues behind one waits well under a millisecond.
	batchCost        = 768
	batchAttachments = 40

	// A lease in a block costs leaseCost, and the block blockCost. A lease with a record of its own costs
	// recordCost, or twice that if its ID is not adjacent to the previous one.
	leaseCost  = 2
	blockCost  = 16
	recordCost = 3

	// maxPopped bounds the IDs that one batch takes from the backlog, where most may be of ended leases.
	maxPopped = 1024
)

// batch is the overdue leases that one command should end.
type batch struct {
	ids []uint64
	// taken has the IDs that were removed from the backlog. Each must be passed to [index.refile] afterwards.
	taken []lease.ID

	cost, attachments int
}

func (b *batch) full() bool { return b.cost >= batchCost || b.attachments >= batchAttachments }

func (b *batch) add(id lease.ID, r record, cost int) {
	b.ids = append(b.ids, uint64(id))
	b.cost, b.attachments = b.cost+cost, b.attachments+r.attachments
}

// takeBatch fills a batch from the backlog.
func (x *index) takeBatch(n *counters) (b batch) {
	if x.backlog.len == 0 {
		return b
	}
	seen := map[blockNumber]bool{}
	for popped := 0; popped < maxPopped && !b.full(); popped++ {
		id, ok := x.backlog.pop()
		if !ok {
			break
		}
		r := x.table.get(id)
		if !r.exists() {
			continue
		}
		b.taken = append(b.taken, id)
		switch last := len(b.ids) - 1; {
		case n.inBlock(id) && !seen[blockOf(id)]:
			seen[blockOf(id)] = true
			b.add(id, r, blockCost+leaseCost)
			x.addNeighbours(&b, n, id)
		case n.inBlock(id) && x.endsCheaply(r): // It was added as a neighbour.
		case n.inBlock(id):
			b.add(id, r, leaseCost)
		case last < 0 || b.ids[last] == uint64(id+1) || b.ids[last] == uint64(id-1):
			b.add(id, r, recordCost)
		default:
			b.add(id, r, 2*recordCost)
		}
	}
	return b
}

// endsCheaply reports whether a lease is overdue, and costs next to nothing to end if its block is rewritten anyway.
func (x *index) endsCheaply(r record) bool {
	return r.exists() && r.attachments == 0 && r.deadline <= x.wheel.now
}

// addNeighbours adds the other leases of id's block that end cheaply. Their IDs stay where they are filed.
func (x *index) addNeighbours(b *batch, n *counters, id lease.ID) {
	var all block
	x.table.readBlock(blockOf(id), &all)
	for i, r := range &all {
		if other := blockOf(id).first() + lease.ID(i); other != id && x.endsCheaply(r) && n.inBlock(other) {
			b.add(other, r, leaseCost)
		}
	}
}
