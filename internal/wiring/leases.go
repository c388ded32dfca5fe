package wiring

import (
	"iter"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// RenewalsPerTTL is how often a session renews. It leaves two thirds of the TTL for
// a renewal to get through.
const RenewalsPerTTL = 3

// Leases is the replicated side of package lease. ID is always lease.ID, which this
// package cannot import.
type Leases[ID ~uint64] interface {
	rsm.Service
	rsm.Committer
	rsm.Affecter
	Stored

	// Counts may be called from any goroutine, and never blocks.
	Counts() LeaseCounts

	// KeepTime has the leader keep the cluster clock moving even while there are no
	// leases, for another service's deadlines. It must be called before the replica
	// starts.
	KeepTime()

	// OnEnd sets the function to which a service's references are handed back, in
	// order, in the transaction that ends their lease. It must be called before the
	// replica starts.
	//
	// The hook gets its own service's side of the transaction, in which the lease has
	// ended already. It may keep ref. It cannot refuse: any error stops the node.
	OnEnd(service rsm.ServiceID, hook func(tx *rsm.Tx, id ID, ref []byte) error)

	// Attach hangs a reference of tx's service on a live lease. To attach it again
	// does nothing. The error is a rejection, and nothing has changed, if the lease is
	// not live or is full, or ref is longer than 4 KiB.
	Attach(tx *rsm.Tx, id ID, ref []byte) error

	// Detach takes a reference of tx's service off a lease, so that it is not handed
	// back. If it is not there, or the lease has ended, Detach does nothing.
	Detach(tx *rsm.Tx, id ID, ref []byte) error

	// Attachments yields what is attached to a lease: an observer's name first, then the
	// keys in order, then the machine's references. Caller decides which are Own. It
	// reads only view, which may be any service's, so it may run on any goroutine.
	Attachments(view *rsm.View, id ID, caller []byte) iter.Seq[Attachment]

	// AllAttachedBy reports whether caller itself made every attachment of a lease. It
	// may run wherever Attachments may, and takes constant time.
	AllAttachedBy(view *rsm.View, id ID, caller []byte) bool

	// Deadline returns the cluster time from which a lease is overdue, or zero if it
	// has ended.
	Deadline(tx *rsm.Tx, id ID) (rsm.Time, error)

	// Grant creates a lease within another service's command, so that the lease and
	// what hangs on it come about together. Past a limit, the error is a rejection.
	Grant(tx *rsm.Tx, ttl time.Duration) (ID, error)

	// Renew starts a lease's TTL again within another service's command, and returns
	// that TTL, or zero if the lease is not live.
	Renew(tx *rsm.Tx, id ID) (time.Duration, error)

	// Revoke ends a lease within another service's command, unless it has ended.
	Revoke(tx *rsm.Tx, id ID) error
}

// Attachment is a reference on a lease.
type Attachment struct {
	rsm.Reference
	// ByObserver says that the observer process that held the lease attached it.
	ByObserver bool
}

// OwnObserver reports whether a is the name of an observer that the caller itself runs.
func (a Attachment) OwnObserver() bool { return a.Service == rsm.Membership && a.Own }

// LeaseCounts is how the leases stand on one replica, as of one commit.
type LeaseCounts struct {
	// These are in the state, so all replicas agree on them. Reaped counts the
	// leases that have ever ended by running out, and Revoked the others.
	Total           int
	Reaped, Revoked uint64

	// Overdue is how many of Total this replica has found past their deadline,
	// and Unloaded how many it has yet to read into memory.
	Overdue, Unloaded int
}
