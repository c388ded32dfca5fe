package leasesvc

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// deadlines adds the renewals in the journal to the records that one query reads from a view. It takes them
// from the index, which is much faster than reading the journal. It may be used on any goroutine.
//
// The index may be some commits ahead of the view. A lease then shows its later renewals, or, if it has
// ended since, may show less time than it had.
type deadlines struct {
	index *index
	view  *rsm.View
	// now is the time to compare deadlines with. The index learns of a commit a moment after a view can, and
	// until then lacks its renewals. Against the view's time, those leases could seem overdue.
	now rsm.Time
	// inView is the view's own journal, once that has been needed.
	inView renewals
}

func (x *index) deadlinesFor(view *rsm.View) deadlines {
	x.mu.Lock()
	defer x.mu.Unlock()
	return deadlines{index: x, view: view, now: min(view.Now(), x.wheel.now)}
}

// update returns a stored record with its deadline brought up to date.
func (d *deadlines) update(id lease.ID, r record) record {
	if !r.exists() {
		return r
	}
	if deadline, ok := d.fromIndex(id, r); ok {
		r.deadline = deadline
		return r
	}
	if d.inView == nil {
		d.inView = readRenewals(d.view, readCounters(d.view).journal)
	}
	r.deadline = d.inView.deadline(id, r)
	return r
}

// fromIndex fails if the index was loaded from a snapshot that is later than the view. The snapshot's
// journal may lack renewals that the view's blocks lack too.
func (d *deadlines) fromIndex(id lease.ID, r record) (_ rsm.Time, ok bool) {
	x := d.index
	x.mu.Lock()
	defer x.mu.Unlock()
	return max(x.renewals.deadline(id, r), x.table.get(id).deadline), x.loadedAt <= d.view.Now()
}
