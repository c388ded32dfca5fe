package leasesvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

const (
	// fillStep is about how many records one turn of the background fill reads.
	fillStep = 2 * pageSize
	// fillSpan is how many pages one turn covers. Until it is compacted, the state
	// has a tombstone for each ended lease, which a scan must step over unseen.
	fillSpan = 32
	// maxEmptyPages bounds what callers can make the index remember.
	maxEmptyPages = 4096

	// A sweep visits each slot of the wheel, and then each lane of the backlog.
	sweepLength = wheelSlots + backlogLanes
	// sweepSlack is how many IDs of ended leases are never worth a sweep.
	sweepSlack = 1024
)

// index is a replica's memory of the committed leases: what they are, and which
// are due. It belongs to the applier goroutine.
//
// Every lease in the table has its ID in exactly one place: the wheel, the
// backlog, or a batch that is out with the reaper. That holds on followers too,
// so whichever replica leads next has nothing to rebuild. The ID of an ended
// lease stays where it is until it fires or is swept.
type index struct {
	table   table
	wheel   wheel
	backlog backlog
	codec   codec

	// The pages from filledFrom up are as in the state. So is any lower page
	// that the table has or that is in empty; of the others nothing is known.
	filledFrom pageNumber
	empty      map[pageNumber]bool // No grant goes to these, so they stay empty.
	jumps      []jump              // Those that the fill has yet to pass, newest first.

	toSweep int // How much of sweepLength the running sweep has left.
}

// load starts over from a state. It reads only the page that the next grant
// will go to, so that no grant has to.
func (x *index) load(view *rsm.View, n counters) (err error) {
	*x = index{}
	x.wheel.advance(view.Now())
	if n.count == 0 {
		return nil
	}
	if x.jumps, err = readJumps(view); err != nil {
		return err
	}
	x.filledFrom = pageOf(n.lastID)
	return x.loadPage(view, x.filledFrom)
}

// get returns a committed lease, loading its page if need be.
//
// View may be an open transaction. It has not written to a page that is missing,
// because it could only have done so after calling get.
func (x *index) get(view *rsm.View, id lease.ID) (record, error) {
	if n := pageOf(id); n < x.filledFrom && !x.table.hasPage(n) && !x.empty[n] {
		if err := x.loadPage(view, n); err != nil {
			return record{}, err
		}
		if !x.table.hasPage(n) {
			if x.empty == nil || len(x.empty) == maxEmptyPages {
				x.empty = map[pageNumber]bool{}
			}
			x.empty[n] = true
		}
	}
	return x.table.get(id), nil
}

func (x *index) loadPage(view *rsm.View, n pageNumber) error {
	var cells []cell
	err := x.codec.scanRecords(view, n.last(), n.first(), func(id lease.ID, r record) bool {
		cells = append(cells, newCell(id, r))
		return true
	})
	if err == nil {
		x.install(n, cells)
	}
	return err
}

// fill loads the next few pages down, and reports whether any are left. The
// state has count leases.
func (x *index) fill(view *rsm.View, count int) (more bool, err error) {
	// No lease ever had an ID within a jump, which is too wide to walk.
	for ; len(x.jumps) > 0 && x.filledFrom <= pageOf(x.jumps[0].to); x.jumps = x.jumps[1:] {
		x.filledFrom = min(x.filledFrom, pageOf(x.jumps[0].from)+1)
	}
	if x.filledFrom == 0 || x.table.len == count {
		x.filledFrom, x.empty = 0, nil
		return false, nil
	}
	n, read := x.filledFrom-1, 0
	lowest := x.filledFrom - min(x.filledFrom, fillSpan)
	var cells []cell
	err = x.codec.scanRecords(view, n.last(), lowest.first(), func(id lease.ID, r record) bool {
		if pageOf(id) != n {
			x.install(n, cells)
			n, cells = pageOf(id), cells[:0]
			if read >= fillStep {
				lowest = n + 1
				return false
			}
		}
		cells = append(cells, newCell(id, r))
		read++
		return true
	})
	if err != nil {
		return false, err
	}
	x.install(n, cells)
	if x.filledFrom = lowest; lowest == 0 {
		x.empty = nil
	}
	return lowest > 0, nil
}

// install enters a page as it was scanned, newest lease first, unless the table
// has it already.
func (x *index) install(n pageNumber, scanned []cell) {
	if len(scanned) == 0 || x.table.hasPage(n) {
		return
	}
	cells := slices.Clone(scanned)
	slices.Reverse(cells)
	x.table.install(n, cells)
	for _, c := range cells {
		x.place(n.first()+lease.ID(c.offset()), c.record())
	}
}

// add enters a lease that has just been granted.
func (x *index) add(id lease.ID, r record) {
	x.table.add(id, r)
	x.place(id, r)
}

// place puts the ID of a lease in the table where its deadline says.
func (x *index) place(id lease.ID, r record) {
	if r.deadline > x.wheel.now {
		x.wheel.file(id, r.deadline)
		return
	}
	x.table.markOverdue(id)
	x.backlog.push(id, r.ttl, x.wheel.now.Sub(r.deadline))
}

// refile places an ID that is nowhere, or forgets it if its lease has ended.
func (x *index) refile(id lease.ID) {
	if r := x.table.get(id); r.exists() {
		x.place(id, r)
	}
}

// advance moves the wheel to now, and deals with at most budget of the IDs that
// have fired. The rest wait for the next call.
func (x *index) advance(now rsm.Time, budget int) {
	if x.table.len == 0 && x.filed() > 0 {
		// No more entries may come to drive a sweep, and none is needed.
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

// sweep fires one more pile out of turn, so that the IDs of ended leases in it
// are shed, and reports whether a sweep is running. One starts when a fifth of
// the IDs are such, so it costs a few look-ups for each lease that has ended.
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

// takeBatch removes from the backlog as many overdue leases as one entry should
// end. They must come back through refile.
func (x *index) takeBatch() []uint64 {
	var batch []uint64
	for size, attachments := 0, 0; size < batchSize && attachments < batchAttachments; size++ {
		id, ok := x.backlog.pop()
		if !ok {
			break
		}
		if r := x.table.get(id); r.exists() {
			if batch == nil {
				batch = make([]uint64, 0, min(batchSize, x.backlog.len+1))
			} else if last := lease.ID(batch[len(batch)-1]); id != last+1 && id != last-1 {
				size++
			}
			batch = append(batch, uint64(id))
			attachments += r.attachments
		}
	}
	return batch
}
