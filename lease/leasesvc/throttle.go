package leasesvc

import "sync/atomic"

const (
	// maxOverdue is the number of overdue leases above which grants are slowed. The leader ends
	// that many in a fraction of a second.
	maxOverdue = 16384

	// grantPrice is how many leases must end for each one that is granted while more than
	// maxOverdue are overdue. It is above one, so that the backlog of overdue leases shrinks under
	// any load.
	grantPrice = 2

	// maxDebt is the throttle's debt above which grants must wait. While too many leases are
	// overdue, each grant adds grantPrice to the debt, and each lease that ends takes one off. The
	// allowance lets a modest flow of grants through without any wait.
	maxDebt = 1024 * grantPrice
)

// throttle delays grants while they would make a large backlog of overdue leases grow.
//
// The throttle counts the grants that were applied, not those that this node admitted, so each
// replica's throttle accounts for every grant in the cluster. It releases all waiting grants at
// once, so none starves. Enough leases must then end to make up for those grants before it releases
// more. The zero throttle delays nothing.
type throttle struct {
	debt int // How many leases must end to make up for recent grants. Only the applier uses it.

	// released is set while grants must wait. The channel is closed when they may go.
	released atomic.Pointer[chan struct{}]
}

// update starts or stops delaying grants, given how many leases are overdue, and how many one
// transaction granted and ended. It runs on the applier.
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
