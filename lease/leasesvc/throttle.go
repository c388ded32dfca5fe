package leasesvc

import "sync/atomic"

const (
	// maxOverdue is the backlog above which grants are slowed. The reaper
	// clears one of this size in a fraction of a second.
	maxOverdue = 16384

	// grantPrice is how many leases must end for each one granted during such a backlog.
	// It is above one, so that the backlog shrinks under any load.
	grantPrice = 2

	// maxDebt is how far grants may run ahead of that rate, counted in leases that must end.
	// It lets a modest flow of grants through a backlog without any wait.
	maxDebt = 1024 * grantPrice
)

// throttle delays grants while they would make a large backlog of overdue leases grow.
//
// It counts the grants that were applied, not those that this node admitted, so each replica's
// throttle accounts for the whole cluster's. It releases all waiting grants at once, so none
// starves. The debt that they add must be paid before it releases more. The zero throttle delays nothing.
type throttle struct {
	debt int // Only the applier uses this.

	// released is set while grants must wait. The channel is closed when they may go.
	released atomic.Pointer[chan struct{}]
}

// update runs on the applier, with what one transaction did.
func (t *throttle) update(overdue, granted, ended int) {
	t.debt = max(0, t.debt+granted*grantPrice-ended)
	if overdue <= maxOverdue {
		t.debt = 0
	}
	switch released := t.released.Load(); {
	case t.debt > maxDebt && released == nil:
		t.released.Store(new(make(chan struct{})))
	case t.debt <= maxDebt && released != nil:
		t.released.Store(nil)
		close(*released)
	}
}
