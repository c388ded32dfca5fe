// Package recorder is the service [rsm.MachineHistory], which records the changes to the keys of the user's
// machine so that they can be watched.
//
// It stores nothing until a command, which the first watch proposes, begins the history. What it records
// depends only on the log, so every node runs it alike, whatever its build lets clients watch.
//
// Its keys in the state are these. Numbers are big-endian.
//
//	'r'                wire.KVHead
//	'h' position key   the wire.KVRecord that the command left, or empty if it deleted the key
//	't'                wire.KVTrimming
package recorder

import (
	"fmt"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	headSpace     = 'r'
	changeSpace   = 'h'
	trimmingSpace = 't'
)

// protocol is the first at which the history can begin.
const protocol = 2

// Series returns the prefix in the state under which keys are added and deleted in order.
func Series() [][]byte { return [][]byte{{byte(rsm.MachineHistory), changeSpace}} }

// Config configures a [Service].
type Config struct {
	// Retention returns the key service's rule, as of the open transaction. This history is trimmed by the
	// same rule, and its size is counted separately.
	Retention func() *wire.KVRetention
	// Watchable has the prefixes that a caller may watch with only the permission to query.
	Watchable []string
	// Refusal, if set, is why this node's machine has no keys to watch.
	Refusal error
}

// Service keeps the history on one replica.
type Service struct {
	config Config
	recent history.Recent
	// begun says that the history has begun, and that recent has been told so.
	begun atomic.Bool

	// The rest belongs to the applier goroutine, and is as in the open transaction.
	head     *wire.KVHead
	trimming *wire.KVTrimming
	running  runningCommand
	// changes have yet to be published. If resetTo is not zero, they follow that position, and the changes
	// before it were not all recorded.
	changes []history.Change
	resetTo uint64
}

var _ interface {
	rsm.Service
	rsm.Committer
	rsm.EpochBeginner
	rsm.Leader
	rsm.Watcher
} = (*Service)(nil)

// New returns a service that has yet to be loaded.
func New(config Config) *Service { return &Service{config: config} }

// Load implements [rsm.Service].
func (s *Service) Load(view *rsm.View) error {
	s.head, s.trimming = readHead(view), read(view, trimmingSpace, &wire.KVTrimming{})
	s.running, s.changes, s.resetTo = runningCommand{}, nil, 0
	s.recent.Reset(s.head.GetRevision())
	s.begun.Store(s.head.GetHasHistory())
	return view.Err()
}

// Committed publishes a transaction's changes to the watchers.
func (s *Service) Committed(rsm.Time) {
	if s.resetTo != 0 {
		s.recent.Reset(s.resetTo)
		s.resetTo = 0
		s.begun.Store(true)
	}
	if len(s.changes) == 0 {
		return
	}
	s.recent.Publish(len(s.changes), func(i int) history.Change { return s.changes[i] })
	clear(s.changes)
	if s.changes = s.changes[:0]; cap(s.changes) > maxReused {
		s.changes = nil
	}
}

// BeginEpoch ends every watch of the old epoch, whose reader may have seen changes that the new one lacks.
func (s *Service) BeginEpoch(tx *rsm.Tx) error {
	if s.head.GetHasHistory() {
		s.startOver(tx)
	}
	return nil
}

// startOver makes the history begin after the running command.
func (s *Service) startOver(tx *rsm.Tx) {
	position := tx.Stamp().Position
	s.head.HasHistory, s.head.Floor, s.head.Revision = true, position, position
	s.changes, s.resetTo = nil, position
	tx.Set([]byte{headSpace}, rsm.Encode(s.head))
}

func readHead(view *rsm.View) *wire.KVHead { return read(view, headSpace, &wire.KVHead{}) }

func read[M proto.Message](view *rsm.View, space byte, m M) M {
	stored, _ := view.Get([]byte{space})
	if err := proto.Unmarshal(stored, m); err != nil {
		view.Fail(fmt.Errorf("the record %q of the machine's history is damaged: %w", space, err))
	}
	return m
}
