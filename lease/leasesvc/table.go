package leasesvc

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// A cell's packed word holds, from its lowest bit up, these fields.
const (
	offsetBits     = 10 // The lease's offset in its page.
	overdueBits    = 1
	ownedBits      = 1
	aliasedBits    = 1
	attachmentBits = 14
	ttlBits        = 37 // See packTTL. It is zero once the lease has ended.

	overdueFlag     = 1 << offsetBits
	ownedFlag       = overdueFlag << overdueBits
	aliasedFlag     = ownedFlag << ownedBits
	attachmentShift = offsetBits + overdueBits + ownedBits + aliasedBits
	ttlShift        = attachmentShift + attachmentBits
)

// longTTL is the number of milliseconds, about two years, from which a cell holds a TTL in seconds. Only
// etcd's API grants such a TTL.
const longTTL = 1 << (ttlBits - 1)

// packTTL returns a TTL in milliseconds, or a long one in seconds plus longTTL.
func packTTL(ttl time.Duration) uint64 {
	if millis := leaseproto.ToMillis(ttl); millis < longTTL {
		return millis
	}
	return longTTL + uint64(ttl/time.Second)
}

func unpackTTL(packed uint64) time.Duration {
	if packed < longTTL {
		return leaseproto.FromMillis(packed)
	}
	return time.Duration(packed-longTTL) * time.Second
}

// pageSize is how many consecutive IDs share a page.
const pageSize = 1 << offsetBits

// pageNumber identifies a page, a run of pageSize consecutive lease IDs. It is any of those IDs
// divided by pageSize.
type pageNumber uint64

func pageOf(id lease.ID) pageNumber { return pageNumber(id / pageSize) }
func offsetOf(id lease.ID) int      { return int(id % pageSize) }

func (n pageNumber) first() lease.ID { return lease.ID(n) * pageSize }
func (n pageNumber) last() lease.ID  { return n.first() + (pageSize - 1) }

// cell is a lease's record packed into 16 bytes, with no pointer for the garbage collector to
// follow.
type cell struct {
	deadline rsm.Time
	packed   uint64
}

func newCell(id lease.ID, r record) cell {
	c := cell{r.deadline, packTTL(r.ttl)<<ttlShift | uint64(r.attachments)<<attachmentShift | uint64(offsetOf(id))}
	if r.owned {
		c.packed |= ownedFlag
	}
	if r.aliased {
		c.packed |= aliasedFlag
	}
	return c
}

func (c cell) offset() int   { return int(c.packed % pageSize) }
func (c cell) hole() bool    { return c.packed>>ttlShift == 0 }
func (c cell) overdue() bool { return c.packed&overdueFlag != 0 }

func (c cell) record() record {
	attachments := int(c.packed >> attachmentShift % (1 << attachmentBits))
	return record{c.deadline, unpackTTL(c.packed >> ttlShift), attachments, c.packed&ownedFlag != 0, c.packed&aliasedFlag != 0}
}

func compareOffset(c cell, offset int) int { return cmp.Compare(c.offset(), offset) }

// page holds the leases in one run of pageSize consecutive IDs, in order of ID.
//
// It starts dense: a lease's cell is found by subtraction, and an ended lease
// leaves a hole. Once a quarter of the cells are holes the page is compacted,
// and becomes sparse: its cells are found by binary search. So a page's memory is in
// proportion to its leases, however few are left.
type page struct {
	cells []cell
	live  int
}

// find returns the cell of the lease at offset, or nil.
func (p page) find(offset int) *cell {
	if len(p.cells) == 0 {
		return nil
	}
	i := offset
	if len(p.cells) < pageSize { // Reading the first cell would cost a full page a second cache miss.
		i -= p.cells[0].offset()
	}
	found := 0 <= i && i < len(p.cells) && p.cells[i].offset() == offset
	if !found {
		i, found = slices.BinarySearchFunc(p.cells, offset, compareOffset)
	}
	if !found || p.cells[i].hole() {
		return nil
	}
	return &p.cells[i]
}

// compact moves the page's leases to a new array of the given capacity, and leaves out the cells of
// ended leases.
func (p *page) compact(capacity int) {
	cells := make([]cell, 0, capacity)
	for _, c := range p.cells {
		if !c.hole() {
			cells = append(cells, c)
		}
	}
	p.cells = cells
}

// table maps IDs to records. Only pages that hold a lease exist, so IDs may be
// arbitrarily large and far apart. The zero table is empty.
type table struct {
	pages map[pageNumber]page
	peak  int // The most pages that this map has held.

	len     int // Leases.
	overdue int // Leases marked as overdue.
}

// get returns a lease's record, or the zero record.
func (t *table) get(id lease.ID) record {
	if c := t.find(id); c != nil {
		return c.record()
	}
	return record{}
}

// readBlock copies the records of one block into b, which must be empty.
func (t *table) readBlock(n blockNumber, b *block) {
	cells, first := t.pages[pageOf(n.first())].cells, offsetOf(n.first())
	from, _ := slices.BinarySearchFunc(cells, first, compareOffset)
	for _, c := range cells[from:] {
		if c.offset() >= first+blockSize {
			break
		}
		b[c.offset()-first] = c.record()
	}
}

func (t *table) find(id lease.ID) *cell { return t.pages[pageOf(id)].find(offsetOf(id)) }

func (t *table) hasPage(n pageNumber) bool {
	_, ok := t.pages[n]
	return ok
}

// add adds a lease whose ID is above all others in its page.
func (t *table) add(id lease.ID, r record) {
	p := t.pages[pageOf(id)]
	toCome := pageSize - offsetOf(id)
	if len(p.cells) == cap(p.cells) || toCome == 1 && cap(p.cells) > p.live+1 {
		// The capacity doubles, but not beyond the IDs that the page has left.
		// The page's last ID frees any spare capacity.
		p.compact(p.live + min(toCome, max(p.live, 4)))
	}
	p.cells = append(p.cells, newCell(id, r))
	p.live++
	t.len++
	t.setPage(pageOf(id), p)
}

// install adds a whole page that the table does not have. Cells must be in order of ID, and the
// table keeps the slice.
func (t *table) install(n pageNumber, cells []cell) {
	t.len += len(cells)
	t.setPage(n, page{cells, len(cells)})
}

func (t *table) setPage(n pageNumber, p page) {
	if t.pages == nil {
		t.pages = map[pageNumber]page{}
	}
	t.pages[n] = p
	t.peak = max(t.peak, len(t.pages))
}

// update replaces the record of a lease that the table has. An overdue lease that gets a new deadline
// has been extended, and no longer counts as overdue.
func (t *table) update(id lease.ID, r record) {
	c := t.find(id)
	mark := c.packed & overdueFlag
	if mark != 0 && r.deadline != c.deadline {
		mark = 0
		t.overdue--
	}
	*c = newCell(id, r)
	c.packed |= mark
}

// markOverdue flags a lease as overdue, so that t.overdue counts it until it is removed. The lease
// must be in the table.
func (t *table) markOverdue(id lease.ID) {
	if c := t.find(id); !c.overdue() {
		c.packed |= overdueFlag
		t.overdue++
	}
}

// remove drops a lease that the table has.
func (t *table) remove(id lease.ID) {
	p := t.pages[pageOf(id)]
	c := p.find(offsetOf(id))
	if c.overdue() {
		t.overdue--
	}
	*c = newCell(id, record{})
	p.live--
	t.len--

	if p.live == 0 {
		t.dropPage(pageOf(id))
		return
	}
	if 4*p.live <= 3*len(p.cells) {
		p.compact(p.live)
	}
	t.pages[pageOf(id)] = p
}

func (t *table) dropPage(n pageNumber) {
	delete(t.pages, n)
	// A Go map never shrinks, so copy it once it is down to a quarter of its peak.
	if t.peak > 64 && len(t.pages) < t.peak/4 {
		t.pages, t.peak = maps.Collect(maps.All(t.pages)), len(t.pages)
	}
}
