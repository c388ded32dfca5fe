package kvsvc

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/leasesvc"
)

// Service keeps the keys on one replica.
type Service struct {
	leases  *leasesvc.Service
	history history
	queues  queues

	// The rest belongs to the applier goroutine.
	leased  uint64   // How many keys have a lease, as of the running command.
	changes []change // The changes of the open transaction.
	undo    func()   // New creates it once,

	// These are reused, so that a put allocates little besides what it stores.
	key     []byte
	command wire.KVCommand
	record  wire.KVRecord
	result  wire.KVResult
}

var _ interface {
	rsm.Affecter
	rsm.Committer
	rsm.EpochBeginner
	rsm.Watcher
} = (*Service)(nil)

// New returns a service that has yet to be loaded. Leases is the lease service of the same replica.
func New(leases *leasesvc.Service) *Service {
	s := &Service{leases: leases}
	s.undo = func() { s.changes = slices.Delete(s.changes, len(s.changes)-1, len(s.changes)) }
	leases.OnEnd(rsm.KV, s.leaseEnded)
	return s
}

// NewManager returns a manager that reaches the service through conn.
func NewManager(conn rsm.Conn) *kv.Manager { return (*kv.Manager)(kvproto.NewClient(conn)) }

// Load resets the service to a state.
func (s *Service) Load(view *rsm.View) error {
	value, _ := view.Get([]byte{counterSpace})
	var counters wire.KVCounters
	if err := proto.Unmarshal(value, &counters); err != nil {
		return fmt.Errorf("the stored count of leased keys is damaged: %w", err)
	}
	s.leased, s.changes = counters.GetLeased(), nil
	s.history.reset(latestRevision(view))
	s.queues.load(view)
	return view.Err()
}

// Committed publishes a transaction's changes to the watchers.
func (s *Service) Committed(rsm.Time) {
	if len(s.changes) > 0 {
		s.history.publish(s.changes)
		s.queues.update(s.changes)
		clear(s.changes)
		s.changes = s.changes[:0]
	}
}

// BeginEpoch raises the latest revision above every revision of the old epoch. A watch that resumes
// from an old revision then fails with [kv.ErrHistoryGone], since its reader may have seen changes
// that the new epoch lacks.
func (s *Service) BeginEpoch(tx *rsm.Tx) error {
	s.writeRevision(tx)
	return nil
}
