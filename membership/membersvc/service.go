package membersvc

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// Service is the replicated side of membership. A node keeps one for as long as it runs.
//
// The applier builds each state from the one before it, in working, and publishes it once its
// transaction has committed. Other goroutines read only published states, which never change, so
// they hold mu only to fetch one.
type Service struct {
	health rsm.HealthSource
	leases *leasesvc.Service
	log    *slog.Logger

	// working is the latest state, with the open transaction's changes. Only the applier uses
	// working, grace, unpublished, leading and transfers.
	working *state
	grace   grace
	// unpublished has the name keys of the observers that the open transaction may have changed.
	unpublished map[string]bool
	// leading is set while the leader's tasks run.
	leading   bool
	transfers transfers

	// changed is notified when a new state of the servers is published. anyChanged is notified then
	// too, and also when a change of an observer has an event for watchers.
	changed, anyChanged rsm.Signal

	// versions is a copy of the cluster's, which another service owns.
	versions atomic.Pointer[wire.Versions]

	mu sync.Mutex // Guards the rest. Only the applier writes them, so it may read without the lock.
	// history has the latest published states, with consecutive revisions. It is never empty.
	history []*state
	// outcomes has the operations that have ended, by key.
	outcomes map[string]*operation
	// recent has the last few of them, in the order in which they ended. Its elements never change.
	recent    []*operation
	observers observerIndex
}

var _ interface {
	rsm.Leader
	rsm.Watcher
	rsm.Affecter
	rsm.HolderChecker
} = (*Service)(nil)

// maxHistory is how many commands a watcher may fall behind before it is sent
// the whole roster again.
const maxHistory = 256

// New returns a service with an empty state. Leases is the same replica's lease service, which
// keeps the observers' leases. Log may be nil.
func New(health rsm.HealthSource, leases *leasesvc.Service, log *slog.Logger) *Service {
	empty := &state{}
	s := &Service{
		health: health, leases: leases, log: cmp.Or(log, slog.New(slog.DiscardHandler)),
		working: empty, unpublished: map[string]bool{}, history: []*state{empty}, outcomes: map[string]*operation{}, observers: newObserverIndex(nil),
	}
	leases.OnEnd(rsm.Membership, s.leaseEnded)
	leases.OnOverdue(s.leaseOverdue)
	return s
}

// Load implements [rsm.Service]. The state in view may be older than the service's, or empty.
func (s *Service) Load(view *rsm.View) error {
	loaded, outcomes := load(view)
	index, recent := loadObserverIndex(view), loadRecent(view, loaded.lastOutcome, outcomes)
	g := loadGrace(view)
	if err := view.Err(); err != nil {
		return err
	}
	s.working, s.grace, s.leading = loaded, g, false
	clear(s.unpublished)
	s.mu.Lock()
	for _, changed := range s.observers.changed {
		changed.Notify()
	}
	s.history, s.outcomes, s.recent, s.observers = []*state{loaded}, outcomes, recent, index
	s.mu.Unlock()
	s.changed.Notify()
	s.anyChanged.Notify()
	return nil
}

// Lead implements [rsm.Leader].
func (s *Service) Lead(l rsm.Leadership) []rsm.Task {
	s.leading = true
	return []rsm.Task{&leader{Leadership: l, service: s, silent: silentSeats{}}, &pruner{Leadership: l, service: s}}
}

// Roster returns the roster as of the last commit, and a channel that is closed at its next change.
func (s *Service) Roster() (RosterView, <-chan struct{}) {
	changed := s.changed.Changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	return RosterView{s.history[len(s.history)-1]}, changed
}

// ShowVersions sets the cluster's versions, as rosters and summaries report them.
func (s *Service) ShowVersions(versions *wire.Versions) { s.versions.Store(versions) }

// Applying returns the roster as the command being applied sees it, with the changes of the open
// transaction. Only the applier may call it.
func (s *Service) Applying() RosterView { return RosterView{s.working} }

// commit stores the state that e built from old, and updates Raft's configuration to match. The new
// state is published when the transaction commits.
func (s *Service) commit(tx *rsm.Tx, old *state, e *edit) error {
	forgotten := save(tx, old, e)
	if target := e.configuration(); !target.Equal(old.configuration()) {
		if err := tx.Reconfigure(target); err != nil {
			return err
		}
	}
	previous := s.working
	s.working = e.state
	tx.OnUndo(func() { s.working = previous })
	tx.AfterCommit(func() { s.publish(old, e, forgotten) })
	return nil
}

func (s *Service) publish(old *state, e *edit, forgotten []string) {
	s.mu.Lock()
	if s.history[len(s.history)-1] != old { // Service.Found starts from an empty state, not the published one.
		s.history = nil
	} else if len(s.history) == maxHistory {
		s.history = slices.Delete(s.history, 0, 1)
	}
	s.history = append(s.history, e.state)
	for _, key := range forgotten {
		delete(s.outcomes, key)
	}
	for _, op := range e.ended {
		s.outcomes[op.key] = op
		s.recent = append(s.recent[max(len(s.recent)+1-maxRecent, 0):], op)
	}
	s.mu.Unlock()
	s.changed.Notify()
	s.anyChanged.Notify()
	s.logEdit(old, e)
}

// NewManager returns a Manager that calls the service through conn.
func NewManager(conn rsm.Conn) *membership.Manager {
	return (*membership.Manager)(protocol.NewClient(conn))
}
