package membersvc

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
)

// service is the replicated side of membership. The methods that a node calls are
// described at [wiring.Members].
//
// The applier builds each state from the one before it, in working, and
// publishes it once its transaction has committed. Everyone else reads only
// published states, which never change, so mu is held only to pick one up.
type Service struct {
	health rsm.HealthSource
	leases *leasesvc.Service
	log    *slog.Logger
	// maxObservers is the limit of that name, which tests lower.
	maxObservers uint64

	// working includes the open transaction. It belongs to the applier.
	working *state
	// unpublished counts that transaction's changes of each observer, by its name's
	// key, and belongs to the applier too.
	unpublished map[string]int
	// leading is set while Lead runs.
	leading atomic.Bool

	// changed is notified when the servers' state changes, and anyChanged when
	// that does or there is news of an observer.
	changed, anyChanged rsm.Signal

	mu sync.Mutex // Guards the rest.
	// history holds the latest published states, of consecutive revisions, for
	// watchers. It is never empty.
	history  []*state
	outcomes map[string]*operation
	census   census
}

var _ interface {
	rsm.BlockingLeader
	rsm.Watcher
} = (*Service)(nil)

// maxHistory is how many commands a watcher may fall behind before it is sent
// the whole roster again.
const maxHistory = 256

// newService returns a service with an empty state, whose observers hang on the
// given leases.
func New(health rsm.HealthSource, leases *leasesvc.Service, log *slog.Logger) *Service {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	empty := &state{}
	s := &Service{
		health: health, leases: leases, log: log, maxObservers: maxObservers,
		working: empty, unpublished: map[string]int{}, history: []*state{empty}, outcomes: map[string]*operation{},
		census: census{byKey: map[string]observer{}, down: map[string]observer{}, lines: map[string][]chan struct{}{}},
	}
	leases.OnEnd(rsm.Membership, s.leaseEnded)
	return s
}

// Load replaces the service's memory by what view holds, be it older or empty.
func (s *Service) Load(view *rsm.View) error {
	loaded, outcomes, err := load(view)
	if err != nil {
		return err
	}
	counted, err := loadCensus(view)
	if err != nil {
		return err
	}
	s.working = loaded
	clear(s.unpublished)
	s.mu.Lock()
	counted.lines = s.census.lines
	s.history, s.outcomes, s.census = []*state{loaded}, outcomes, counted
	for key := range counted.lines {
		counted.ring(key)
	}
	s.mu.Unlock()
	s.changed.Notify()
	s.anyChanged.Notify()
	return nil
}

func (s *Service) Found(tx *rsm.Tx, f *wire.Founding) error {
	empty := &state{}
	e := empty.edit(max(tx.Stamp().Index, 1))
	if err := e.found(proto.CloneOf(f).GetFounders()); err != nil {
		return err
	}
	return s.commit(tx, empty, e)
}

func (s *Service) Roster() (RosterView, <-chan struct{}) {
	applied, changed := s.applied()
	return RosterView{applied}, changed
}

func (s *Service) Applying() RosterView { return RosterView{s.working} }

// commit stores the edit that follows old, and has it published with the
// transaction.
func (s *Service) commit(tx *rsm.Tx, old *state, e *edit) error {
	forgotten, err := save(tx, old, e)
	if err != nil {
		return err
	}
	if target := e.configuration(); !target.Equal(old.configuration()) {
		if err := tx.Reconfigure(target); err != nil {
			return err
		}
	}
	previous := s.working
	s.working = e.state
	tx.OnUndo(func() { s.working = previous })
	tx.AfterCommit(func() {
		s.publish(old, e, forgotten)
		s.report(old, e)
	})
	return nil
}

func (s *Service) publish(old *state, e *edit, forgotten []string) {
	s.mu.Lock()
	if s.history[len(s.history)-1] != old {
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
	}
	s.mu.Unlock()
	s.changed.Notify()
	s.anyChanged.Notify()
}

// applied returns the latest published state, and a channel that is closed
// when there is a newer one.
func (s *Service) applied() (*state, <-chan struct{}) {
	changed := s.changed.Changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history[len(s.history)-1], changed
}

// operation returns the latest published state, and as of that state the
// operation with the given key, or nil.
func (s *Service) operation(key string) (*state, *operation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	applied := s.history[len(s.history)-1]
	if op := applied.runningKey(key); op != nil {
		return applied, op
	}
	return applied, s.outcomes[key]
}
