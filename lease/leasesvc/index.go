package leasesvc

import (
	"slices"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

const (
	// loadStep is about how many records one call of loadMore reads.
	loadStep = 2 * pageSize
	// loadSpan is the most pages of lease IDs that one call of loadMore scans. Until the store is
	// compacted, it has a deletion marker for each ended lease, and a scan takes time to skip
	// those.
	loadSpan = 32
	// maxEmptyPages is the most pages of lease IDs that the index remembers to be empty. It bounds
	// the memory that requests for absent leases can make the index use.
	maxEmptyPages = 4096

	// sweepLength is the number of steps in a sweep, the pass that drops the IDs of ended leases
	// from the index. There is one for each slot of the timer wheel, and then one for each lane of
	// the backlog.
	sweepLength = wheelSlots + backlogLanes
	// sweepSlack is how many IDs of ended leases the index may keep, beyond a quarter of the number
	// of leases, before it starts a sweep to drop them.
	sweepSlack = 1024
)

// index is a replica's in-memory copy of the committed leases, with their order of expiry.
// It belongs to the applier goroutine, but queries read from it: see [deadlines].
//
// The ID of every lease in the table is in exactly one place: the wheel, the backlog,
// or a batch in flight. That holds on followers too, so a new leader has
// nothing to rebuild. The ID of an ended lease stays where it is until it fires or is swept.
// So does that of a lease that was extended while in the backlog: reaping it has no effect.
type index struct {
	// mu is held to change table, renewals, loadedAt or the wheel's time, and by other goroutines to read them.
	mu sync.Mutex

	table   table
	wheel   wheel
	backlog backlog
	codec   codec

	// loadedFrom says how far loading has got: every page of lease IDs from this one up matches the
	// state. So does any lower page that is in table or in empty. The other pages have not been
	// read yet.
	loadedFrom pageNumber
	empty      map[pageNumber]bool // Pages found to have no lease. New IDs are higher, so they stay empty.
	jumps      []jump              // The skipped ranges of IDs that loadMore has yet to pass, newest first.
	renewals   renewals            // The journal as load found it, until every page is loaded.
	loadedAt   rsm.Time            // The time of the state that load was given.

	toSweep int // How many steps of the running sweep are left, or zero if none is running.
}

// load resets the index to a state. It reads only the page of the newest lease IDs, where the next
// grant will go, so that no grant has to read from disk.
func (x *index) load(view *rsm.View, n counters) {
	journaled := readRenewals(view, n.journal)
	x.mu.Lock()
	x.table, x.wheel, x.renewals, x.loadedAt = table{}, wheel{}, journaled, view.Now()
	x.wheel.advance(view.Now())
	x.mu.Unlock()

	x.backlog, x.loadedFrom, x.empty, x.jumps, x.toSweep = backlog{}, 0, nil, nil, 0
	if n.count > 0 {
		x.jumps, x.loadedFrom = readJumps(view), pageOf(n.lastID)
		x.loadPage(view, x.loadedFrom)
	}
}

// get returns a committed lease, loading its page if need be.
func (x *index) get(view *rsm.View, id lease.ID) record {
	x.ensureLoaded(view, pageOf(id))
	return x.table.get(id)
}

// ensureLoaded loads a page, unless that has been done.
//
// View may be an open transaction. That transaction cannot have written to a page that is not
// loaded, because it calls ensureLoaded before it changes an existing lease or rewrites a block.
func (x *index) ensureLoaded(view *rsm.View, n pageNumber) {
	if n < x.loadedFrom && !x.table.hasPage(n) && !x.empty[n] {
		if x.loadPage(view, n); !x.table.hasPage(n) && view.Err() == nil {
			if x.empty == nil || len(x.empty) == maxEmptyPages {
				x.empty = map[pageNumber]bool{}
			}
			x.empty[n] = true
		}
	}
}

func (x *index) loadPage(view *rsm.View, n pageNumber) {
	var cells []cell
	x.codec.scanRecords(view, n.last(), n.first(), func(id lease.ID, r record) bool {
		cells = append(cells, newCell(id, r))
		return true
	})
	x.install(n, cells)
}

// loadMore loads the next few pages below loadedFrom, and reports whether any are left. Count is
// the number of leases in the state.
func (x *index) loadMore(view *rsm.View, count int) (more bool) {
	// Pass over the ranges of IDs that were skipped. They hold no lease, and are too wide to
	// scan page by page.
	for ; len(x.jumps) > 0 && x.loadedFrom <= pageOf(x.jumps[0].to); x.jumps = x.jumps[1:] {
		x.loadedFrom = min(x.loadedFrom, pageOf(x.jumps[0].from)+1)
	}
	if x.loadedFrom == 0 || x.table.len == count {
		x.finishLoading()
		return false
	}
	n, read := x.loadedFrom-1, 0
	lowest := x.loadedFrom - min(x.loadedFrom, loadSpan)
	var cells []cell
	x.codec.scanRecords(view, n.last(), lowest.first(), func(id lease.ID, r record) bool {
		if pageOf(id) != n {
			x.install(n, cells)
			n, cells = pageOf(id), cells[:0]
			if read >= loadStep {
				lowest = n + 1
				return false
			}
		}
		cells = append(cells, newCell(id, r))
		read++
		return true
	})
	x.install(n, cells)
	if x.loadedFrom = lowest; lowest == 0 {
		x.finishLoading()
	}
	return lowest > 0
}

func (x *index) finishLoading() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.loadedFrom, x.empty, x.renewals = 0, nil, nil
}

// install adds a page to the index, unless it is there already. Scanned holds the page's leases,
// newest first.
func (x *index) install(n pageNumber, scanned []cell) {
	if len(scanned) == 0 || x.table.hasPage(n) {
		return
	}
	cells := slices.Clone(scanned)
	slices.Reverse(cells)
	for i, c := range cells {
		cells[i].deadline = x.renewals.deadline(n.first()+lease.ID(c.offset()), c.record())
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.table.install(n, cells)
	for _, c := range cells {
		x.place(n.first()+lease.ID(c.offset()), c.record())
	}
}

// add adds a lease that has just been granted.
func (x *index) add(id lease.ID, r record) {
	x.table.add(id, r)
	x.place(id, r)
}

// place puts a lease's ID in the wheel, or in the backlog if the lease is overdue.
func (x *index) place(id lease.ID, r record) {
	if r.deadline > x.wheel.now {
		x.wheel.file(id, r.deadline, ttlClass(r.ttl))
		return
	}
	x.table.markOverdue(id)
	x.backlog.push(id, r.ttl, x.wheel.now.Sub(r.deadline))
}

// refile puts an ID that was taken from the timer wheel or the backlog back into whichever now
// suits its deadline. It drops the ID if the lease has ended.
func (x *index) refile(id lease.ID) {
	if r := x.table.get(id); r.exists() {
		x.place(id, r)
	}
}

// advance moves the timer wheel to now, and handles at most budget of the IDs whose slots have
// fired. Each goes to the backlog if its lease is overdue, back into the wheel if it is live, and
// is dropped if it has ended. The rest wait for the next call.
func (x *index) advance(now rsm.Time, budget int) {
	if x.table.len == 0 && x.filed() > 0 {
		// No lease is left, so every ID in the wheel and the backlog is that of an ended lease.
		// Drop them all now, since a sweep advances only on commits, and an idle cluster has none.
		x.wheel, x.backlog, x.toSweep = wheel{now: x.wheel.now}, backlog{}, 0
	}
	x.wheel.advance(now)
	for budget > 0 {
		if id, ok := x.wheel.pop(); ok {
			x.refile(id)
			budget--
		} else if !x.sweep() {
			return
		}
	}
}

func (x *index) filed() int { return x.wheel.len + x.backlog.len }

// sweep takes one step of the pass that drops the IDs of ended leases, and reports whether such a
// pass is running. A step fires one slot of the wheel or one lane of the backlog early, so that
// refile sees its IDs. A pass starts when a fifth of the IDs in the wheel and the backlog are those
// of ended leases, so it costs a few look-ups for each lease that has ended.
func (x *index) sweep() bool {
	if x.toSweep == 0 {
		if ended := x.filed() - x.table.len; ended <= x.table.len/4+sweepSlack {
			return false
		}
		x.toSweep = sweepLength
	}
	if i := sweepLength - x.toSweep; i < wheelSlots {
		x.wheel.fireEarly(i)
	} else {
		lane := x.backlog.detach(i - wheelSlots)
		x.wheel.adopt(&lane)
	}
	x.toSweep--
	return true
}
