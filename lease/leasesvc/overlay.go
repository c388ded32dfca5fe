package leasesvc

import "github.com/quorate/quorate/lease"

// overlay holds the open transaction's changes to leases, which reach the index only when it
// commits. It belongs to the applier goroutine.
type overlay struct {
	counters counters // As of the last change.
	changes  []change
	latest   map[lease.ID]int // For each lease in changes, the index of its last change plus one.
}

// change is one write to one lease.
type change struct {
	id      lease.ID
	record  record // Zero if the lease ended.
	granted bool

	// These are the overlay's latest[id] and counters before the change, which undo restores.
	oldLatest   int
	oldCounters counters
}

// maxIdleChanges is the largest overlay whose memory is kept for the next
// transaction.
const maxIdleChanges = 8192

// get returns a lease's record, and whether the transaction has changed it.
func (o *overlay) get(id lease.ID) (record, bool) {
	if i := o.latest[id]; i > 0 {
		return o.changes[i-1].record, true
	}
	return record{}, false
}

// put records a lease's new record. An ID above all earlier ones means a grant.
func (o *overlay) put(id lease.ID, r record) {
	granted := id > o.counters.lastID
	o.changes = append(o.changes, change{id, r, granted, o.latest[id], o.counters})
	if o.latest == nil {
		o.latest = map[lease.ID]int{}
	}
	o.latest[id] = len(o.changes)
	if granted {
		o.counters.lastID = id
		o.counters.count++
	} else if !r.exists() {
		o.counters.count--
	}
}

// undo reverts the last put.
func (o *overlay) undo() {
	c := o.changes[len(o.changes)-1]
	o.changes = o.changes[:len(o.changes)-1]
	o.latest[c.id], o.counters = c.oldLatest, c.oldCounters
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
	o.changes = o.changes[:0]
	if cap(o.changes) > maxIdleChanges {
		o.changes, o.latest = nil, nil
	}
	clear(o.latest)
	return granted, ended
}
