package leasesvc

import (
	"slices"

	"github.com/quorate/quorate/lease"
)

// overlay holds the open transaction's changes to leases, which reach the index only when it
// commits. It belongs to the applier goroutine.
type overlay struct {
	counters counters // As of the last change.
	changes  []change
	blocks   []changedBlock
	places   map[blockNumber]int // The index of each of blocks.

	// The rest describes the running command, from its first change until it ends or is undone.
	running bool
	kept    int // How many changes came before it.
	before  counters
	marked  []int // The indexes of the blocks that it must store.
}

// change is one write to one lease.
type change struct {
	id       lease.ID
	record   record // Zero if the lease ended.
	granted  bool
	previous int32 // The lease's entry in changedBlock.latest before the change.
}

// changedBlock finds the changes to the leases of one block.
type changedBlock struct {
	number blockNumber
	latest [blockSize]int32 // For each lease, the index of its last change plus one, or zero.

	marked bool
	// toggled has a bit for each lease that the running command has either added to the stored block or removed.
	toggled uint64
}

// maxIdleChanges is the largest overlay whose memory is kept for the next transaction.
const maxIdleChanges = 4096

// get returns a lease's record, and whether the transaction has changed it.
func (o *overlay) get(id lease.ID) (record, bool) {
	if at, ok := o.places[blockOf(id)]; ok {
		if i := o.blocks[at].latest[id%blockSize]; i > 0 {
			return o.changes[i-1].record, true
		}
	}
	return record{}, false
}

// lay replaces the records in b that the transaction has changed.
func (o *overlay) lay(changed *changedBlock, b *block) {
	for offset, i := range &changed.latest {
		if i > 0 {
			b[offset] = o.changes[i-1].record
		}
	}
}

// place returns a block's index in o.blocks, and adds it if need be.
func (o *overlay) place(n blockNumber) int {
	at, ok := o.places[n]
	if !ok {
		if o.places == nil {
			o.places = map[blockNumber]int{}
		}
		at = len(o.blocks)
		o.blocks, o.places[n] = append(o.blocks, changedBlock{number: n}), at
	}
	return at
}

// mark notes that the running command must store a block. The result is valid until the next change.
func (o *overlay) mark(n blockNumber) *changedBlock {
	at := o.place(n)
	if !o.blocks[at].marked {
		o.blocks[at].marked, o.marked = true, append(o.marked, at)
	}
	return &o.blocks[at]
}

// put records a lease's new record, and reports whether the lease was granted or ended. An ID above all
// earlier ones means a grant.
func (o *overlay) put(id lease.ID, r record) (toggled bool) {
	granted, at := id > o.counters.lastID, o.place(blockOf(id))
	latest := &o.blocks[at].latest[id%blockSize]
	o.changes = append(o.changes, change{id, r, granted, *latest})
	*latest = int32(len(o.changes))
	if granted {
		o.counters.lastID = id
		o.counters.count++
	} else if !r.exists() {
		o.counters.count--
	}
	return granted || !r.exists()
}

func (o *overlay) beginCommand() { o.running, o.kept, o.before = true, len(o.changes), o.counters }

func (o *overlay) endCommand() {
	for _, at := range o.marked {
		o.blocks[at].marked, o.blocks[at].toggled = false, 0
	}
	o.running, o.marked = false, o.marked[:0]
}

// undoCommand reverts the running command's changes, and the counters.
func (o *overlay) undoCommand() {
	for _, c := range slices.Backward(o.changes[o.kept:]) {
		o.blocks[o.places[blockOf(c.id)]].latest[c.id%blockSize] = c.previous
	}
	o.changes, o.counters = o.changes[:o.kept], o.before
	o.endCommand()
}

// publish moves the changes into x, and counts the leases that were granted and ended.
func (o *overlay) publish(x *index) (granted, ended int) {
	for _, c := range o.changes {
		switch {
		case c.granted:
			x.add(c.id, c.record)
			granted++
		case c.record.exists():
			x.table.update(c.id, c.record)
		default:
			x.table.remove(c.id)
			ended++
		}
	}
	o.changes, o.blocks = o.changes[:0], o.blocks[:0]
	if max(cap(o.changes), cap(o.blocks)) > maxIdleChanges {
		o.changes, o.blocks, o.places = nil, nil, nil
	}
	clear(o.places)
	return granted, ended
}
