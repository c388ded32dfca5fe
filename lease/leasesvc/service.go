package leasesvc

import (
	"fmt"
	"sync/atomic"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/suspend"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// After a transaction the applier deals with this many of the IDs that have
// fired, and with some more for each lease that the transaction wrote. The first
// bounds what a write can wait for; the second keeps the wheel abreast of any
// load, since a lease fires once a level at most and is swept a few times.
const (
	firedPerCommit = 2048
	firedPerChange = 8
)

// Service keeps the leases on one replica.
type Service struct {
	// The truth is in the state, and queries read only that. Apply reads the
	// overlay, and behind it the index, which mirrors the state as of the last
	// commit. All three belong to the applier goroutine, with the buffers below,
	// and nothing here has a lock: the leader's goroutines get their work
	// through the reaper's channels, and other callers read atomics.
	index   index
	overlay overlay

	undo    func() // The overlay's, bound once so that a write allocates no closure.
	codec   codec
	command wire.LeaseCommand
	result  wire.LeaseResult

	onEnd map[rsm.ServiceID]func(*rsm.Tx, lease.ID, []byte) error // Fixed before the replica starts.

	counts atomic.Pointer[Counts]
	reaper *reaper
	gate   gate
}

var _ interface {
	rsm.EpochBeginner
	rsm.Warmer
	rsm.BlockingLeader
} = (*Service)(nil)

// New returns a service that has yet to be loaded.
func New() *Service {
	s := &Service{onEnd: map[rsm.ServiceID]func(*rsm.Tx, lease.ID, []byte) error{}, reaper: newReaper()}
	s.undo = s.overlay.undo
	s.counts.Store(&Counts{})
	return s
}

func (s *Service) Counts() Counts { return *s.counts.Load() }

// Load starts over from a state. It takes the same short time however many
// leases there are, and leaves the reading of them to Warm.
func (s *Service) Load(view *rsm.View) error {
	n, err := s.codec.readCounters(view)
	if err == nil {
		err = s.index.load(view, n)
	}
	if err != nil {
		return fmt.Errorf("load leases: %w", err)
	}
	s.overlay = overlay{counters: n}
	s.reaper.forget()
	s.announce(0, 0)
	return nil
}

// Warm reads a few more leases into memory, newest first.
func (s *Service) Warm(view *rsm.View) (more bool, err error) {
	if more, err = s.index.fill(view, s.overlay.counters.count); err != nil {
		return false, fmt.Errorf("load leases: %w", err)
	}
	s.announce(0, 0)
	return more, nil
}

// Committed brings memory up to date with a transaction, and finds the leases
// that are due by its time.
func (s *Service) Committed(now rsm.Time) {
	budget := firedPerCommit + firedPerChange*len(s.overlay.changes)
	granted, ended := s.overlay.publish(&s.index)
	s.index.advance(now, budget)
	s.announce(granted, ended)
}

// announce tells the other goroutines how things stand.
func (s *Service) announce(granted, ended int) {
	n, table := s.overlay.counters, &s.index.table
	counts := Counts{Total: n.count, Reaped: n.reaped, Revoked: n.revoked, Overdue: table.overdue, Unloaded: n.count - table.len}
	if counts != s.Counts() {
		s.counts.Store(new(counts))
	}
	s.gate.update(table.overdue, granted, ended)
	s.reaper.supply(&s.index, n.count)
}

// NewManager returns a manager that reaches the service through conn.
func NewManager(conn rsm.Conn) *lease.Manager {
	return (*lease.Manager)(leaseproto.NewClient(conn, suspend.System()))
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
