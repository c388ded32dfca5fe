package kvsvc

import (
	"slices"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// maxCommandWeight is the most that one command adds to the history, all of which it holds in memory.
// A transaction is refused before it gets there. The end of a lease cannot be refused, so it raises
// the history's floor to its own revision instead.
const maxCommandWeight = kvproto.MaxScannedBytes

// change is one put or delete. Its slices are the ones that Apply allocated, and do not point into
// the log entry. So keeping a change needs no copy, and keeps no log entry in memory. The slices are
// never modified.
type change struct {
	revision uint64
	order    uint32
	key      []byte
	// These are encoded records. Record is nil for a delete, and previous if the key was absent.
	record, previous []byte
	endedLease       lease.ID
}

// runningCommand gathers the changes of one command, which may be another service's.
type runningCommand struct {
	tx *rsm.Tx
	// first is the index of its first change among those of the open transaction.
	first  int
	weight int
	// hadHistory is as in the head before the command.
	hadHistory bool
}

// beginChange comes before each change. The first of a command may begin the history.
func (s *Service) beginChange(tx *rsm.Tx) {
	if s.running.tx != nil {
		return
	}
	s.running = runningCommand{tx: tx, first: len(s.changes), hadHistory: s.head.GetHasHistory()}
	tx.OnUndo(s.undoCommand)
	tx.AtEnd(s.endCommand)
	if !s.head.GetHasHistory() && tx.Versions().GetProtocol() >= historyProtocol {
		s.head.HasHistory, s.head.Floor = true, s.head.GetRevision()
		deleteLinks(tx)
		s.trimming.ErasedThrough = s.head.GetFloor()
		tx.Set([]byte{trimmingSpace}, rsm.Encode(s.trimming))
	}
}

func (s *Service) addChange(c change) {
	c.revision, c.order = s.running.tx.Stamp().Position, uint32(len(s.changes)-s.running.first)
	s.running.weight += storedWeight(c.key, c.previous, c.record == nil)
	s.changes = append(s.changes, c)
}

// undo forgets the changes of a command that has been rejected.
func (s *Service) undo() {
	if !s.running.hadHistory {
		s.head.HasHistory, s.head.Floor, s.trimming.ErasedThrough = false, 0, 0
	}
	s.changes, s.running.tx = slices.Delete(s.changes, s.running.first, len(s.changes)), nil
}

// end stores the changes of a command that has succeeded in the history, and then the head.
func (s *Service) end() {
	tx, changes := s.running.tx, s.changes[s.running.first:]
	s.running.tx = nil
	if len(changes) > 0 {
		s.head.Revision = tx.Stamp().Position
	}
	switch {
	case s.running.weight > maxCommandWeight:
		for i := range changes {
			changes[i].previous = nil
		}
		if s.head.GetHasHistory() {
			s.head.Floor = s.head.GetRevision()
		}
	case s.head.GetHasHistory():
		for i := range changes {
			s.store(tx, &changes[i])
		}
		s.head.Bytes += uint64(s.running.weight)
	}
	tx.Set(s.stateKey(headSpace, nil), rsm.Encode(s.head))
}

func (s *Service) store(tx *rsm.Tx, c *change) {
	s.stored.Previous, s.stored.Deleted, s.stored.EndedLease, s.stored.Order = c.previous, c.record == nil, uint64(c.endedLease), c.order
	s.key = changeKey(s.key[:0], c.revision, c.key)
	tx.Set(s.key, rsm.Encode(&s.stored))
	if c.record == nil {
		tx.Set(deletionKey(c.key, c.revision), nil)
	}
}
