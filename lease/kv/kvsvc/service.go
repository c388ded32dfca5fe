package kvsvc

import (
	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/leasesvc"
)

// Service keeps the keys on one replica.
type Service struct {
	leases *leasesvc.Service
	recent history.Recent
	queues queues

	// The rest belongs to the applier goroutine. Head and trimming are as in the open transaction.
	head     *wire.KVHead
	trimming *wire.KVTrimming
	changes  []change // Of the open transaction.
	running  runningCommand

	// These are made once or reused, so that a put allocates little besides what it stores.
	undoCommand, endCommand func()
	key                     []byte
	command                 wire.KVCommand
	old, next               wire.KVRecord
	stored                  wire.KVChange
	result                  wire.KVResult
}

var _ interface {
	rsm.AffectedChecker
	rsm.Committer
	rsm.EpochBeginner
	rsm.Leader
	rsm.Watcher
} = (*Service)(nil)

// New returns a service that has yet to be loaded. Leases is the lease service of the same replica.
func New(leases *leasesvc.Service) *Service {
	s := &Service{leases: leases}
	s.undoCommand, s.endCommand = s.undo, s.end
	leases.OnEnd(rsm.KV, s.leaseEnded)
	return s
}

// NewManager returns a manager that reaches the service through conn.
func NewManager(conn rsm.Conn) *kv.Manager { return (*kv.Manager)(kvproto.NewClient(conn)) }

// Revision returns that of the latest change that has been committed. Any goroutine may call it.
func (s *Service) Revision() uint64 { return s.recent.Latest() }

// Load resets the service to a state.
func (s *Service) Load(view *rsm.View) error {
	s.head, s.trimming = readHead(view), readSingleton(view, trimmingSpace, &wire.KVTrimming{})
	s.changes, s.running = nil, runningCommand{}
	s.recent.Reset(s.head.GetRevision())
	s.queues.load(view)
	return view.Err()
}

// Committed publishes a transaction's changes to the watchers.
func (s *Service) Committed(rsm.Time) {
	if len(s.changes) > 0 {
		s.publish(s.changes)
		s.queues.update(s.changes)
		clear(s.changes)
		s.changes = s.changes[:0]
	} else {
		s.recent.Advance(s.head.GetRevision())
	}
}

// BeginEpoch raises the latest revision and the floor above every revision of the old epoch. A watch
// that resumes from an old revision then fails with [kv.ErrHistoryGone], since its reader may have seen changes
// that the new epoch lacks. An imported etcd has lost no change, so its floor stays.
func (s *Service) BeginEpoch(tx *rsm.Tx) error {
	head := readHead(&tx.View)
	if head.Revision = tx.Stamp().Position; isImported(head) {
		head.HasHistory = true
	} else if head.GetHasHistory() {
		// No change has this revision, so a watch of etcd's may start at it.
		head.Floor, head.Compacted = head.GetRevision()-1, head.GetRevision()
	}
	s.head = head
	tx.Set([]byte{headSpace}, rsm.Encode(head))
	return nil
}
