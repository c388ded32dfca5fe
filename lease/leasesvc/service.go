package leasesvc

import (
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/suspend"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// After a transaction, the applier processes a limited number of the lease IDs that the timer wheel
// has fired: firedPerCommit, plus firedPerChange for each lease that the transaction wrote.
// firedPerCommit bounds how long the next write can wait. firedPerChange lets the wheel keep up
// under any load, since an ID fires at most once on each level, and a few more times in sweeps.
const (
	firedPerCommit = 512
	firedPerChange = 8
)

// Service keeps the leases on one replica.
//
// The state is the source of truth. Apply reads the overlay, and then the index, which mirrors the state
// as of the last commit. Queries read the state, and take only deadlines from the index, which saves them
// reading the renewal journal. Other goroutines also read counts and throttle, which are atomic. The rest
// belongs to the applier's goroutine.
type Service struct {
	index   index
	overlay overlay
	tx      *rsm.Tx // The handle of the command that last changed a lease.

	// These are reused, so that a command allocates little besides what it stores.
	undoCommand, endCommand func()
	journaled               []uint64
	blockBuffer             []byte
	codec                   codec
	command                 wire.LeaseCommand
	result                  wire.LeaseResult

	// These are fixed before the replica starts.
	onEnd     map[rsm.ServiceID]func(*rsm.Tx, lease.ID, []byte) error
	onOverdue OverdueHook

	counts   atomic.Pointer[Counts]
	throttle throttle
}

var _ interface {
	rsm.Affecter
	rsm.Committer
	rsm.EpochBeginner
	rsm.Leader
	rsm.Warmer
} = (*Service)(nil)

// New returns a service that has yet to be loaded.
func New() *Service {
	s := &Service{onEnd: map[rsm.ServiceID]func(*rsm.Tx, lease.ID, []byte) error{}}
	s.undoCommand, s.endCommand = s.overlay.undoCommand, s.storeCommand
	s.counts.Store(&Counts{})
	return s
}

// NewManager returns a manager that reaches the service through conn.
func NewManager(conn rsm.Conn) *lease.Manager {
	return (*lease.Manager)(leaseproto.NewClient(conn, time.Now, suspend.System()))
}

// Load resets the service to a state. It reads the renewal journal, whose length is bounded,
// and leaves reading the leases to Warm.
func (s *Service) Load(view *rsm.View) error {
	s.overlay = overlay{counters: readCounters(view)}
	s.index.load(view, s.overlay.counters)
	s.publishCounts(0, 0)
	return view.Err()
}

// Warm reads a few more leases into memory, newest first.
func (s *Service) Warm(view *rsm.View) (more bool, err error) {
	more = s.index.loadMore(view, s.overlay.counters.count)
	s.publishCounts(0, 0)
	return more, view.Err()
}

// Committed applies a committed transaction to the index, and finds the leases that
// are overdue at its time.
func (s *Service) Committed(now rsm.Time) {
	budget := firedPerCommit + firedPerChange*len(s.overlay.changes)
	s.index.mu.Lock()
	granted, ended := s.overlay.publish(&s.index)
	s.index.advance(now, budget)
	s.index.mu.Unlock()
	s.publishCounts(granted, ended)
}

// Counts describes the leases on one replica, as of one commit.
type Counts struct {
	// These are in the state, so all replicas agree on them. Reaped counts the
	// leases that have ever expired, and Revoked those that were revoked.
	Total           int
	Reaped, Revoked uint64

	// Overdue is how many of Total this replica has found past their deadline,
	// and Unloaded how many it has yet to read into memory.
	Overdue, Unloaded int
}

// Counts returns this replica's counts of leases as of the last commit. It may be called from any
// goroutine, and never blocks.
func (s *Service) Counts() Counts { return *s.counts.Load() }

// publishCounts updates what other goroutines read, given how many leases were just granted and ended.
func (s *Service) publishCounts(granted, ended int) {
	n, table := &s.overlay.counters, &s.index.table
	counts := Counts{Total: n.count, Reaped: n.reaped, Revoked: n.revoked, Overdue: table.overdue, Unloaded: n.count - table.len}
	if counts != s.Counts() {
		s.counts.Store(new(counts))
	}
	s.throttle.update(table.overdue, granted, ended)
}
