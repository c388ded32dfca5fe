package leasesvc

import "sync/atomic"

const (
	// maxOverdue is the backlog above which grants are slowed. The reaper
	// clears one of this size in a fraction of a second.
	maxOverdue = 16384

	// grantPrice is how many leases must end for each one granted meanwhile.
	// It is above one, so that the backlog shrinks under any load.
	grantPrice = 2

	// maxCredit is how many ended leases can be saved up. It lets a modest
	// flow of grants through a backlog without any wait.
	maxCredit = 1024 * grantPrice
)

// gate keeps grants from outrunning the reaper.
//
// It counts what the log has applied, not what this node has let through, so each
// replica's gate accounts for the grants of all. When it opens, everyone waiting
// goes, so nobody starves; what they overdraw is paid off before it opens again.
// The zero gate is open.
type gate struct {
	spent int // Of maxCredit. Only the applier uses this.

	// While the gate is shut, this is a channel that is closed when it opens.
	shut atomic.Pointer[chan struct{}]
}

// update runs on the applier, with what one transaction did.
func (g *gate) update(overdue, granted, ended int) {
	g.spent = max(0, g.spent+granted*grantPrice-ended)
	if overdue <= maxOverdue {
		g.spent = 0
	}
	switch opened := g.shut.Load(); {
	case g.spent > maxCredit && opened == nil:
		g.shut.Store(new(make(chan struct{})))
	case g.spent <= maxCredit && opened != nil:
		g.shut.Store(nil)
		close(*opened)
	}
}
