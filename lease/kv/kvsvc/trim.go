package kvsvc

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// deletionCost is the work of removing a deletion from its index, which is a random write.
const deletionCost = 2 << 10

// Lead returns the trimmer for one term.
func (s *Service) Lead(rsm.Leadership) []rsm.Task {
	state := func() (*wire.KVTrimming, *wire.KVHead) { return s.trimming, s.head }
	return []rsm.Task{history.NewTrimmer(state, func(now int64) []byte {
		return rsm.Encode(&wire.KVCommand{Kind: wire.KVCommand_KIND_TRIM, Trim: &wire.KVTrim{Time: now}})
	})}
}

// Retention returns the rule that was last set, as of the open transaction, or nil. It is only for the
// applier's goroutine.
func (s *Service) Retention() *wire.KVRetention { return s.trimming.GetRetention() }

// applyTrim sets the retention or raises the floor, if the command asks for that, and then runs one step
// of trimming.
func (s *Service) applyTrim(tx *rsm.Tx, c *wire.KVTrim) error {
	if to := max(c.GetFloor(), c.GetCompact()); to > s.head.GetRevision() {
		return rsm.Rejectf(kvproto.ErrFutureRevision, "revision %d is past the latest, which is %d", to, s.head.GetRevision())
	}
	if to := c.GetCompact(); to != 0 && (to <= s.head.GetCompacted() || to < floor(s.head)) {
		return rsm.Rejectf(kvproto.ErrHistoryGone, "the history before revision %d has been trimmed already", to)
	}
	s.beginChange(tx) // This may be the command that begins the history.
	if !s.head.GetHasHistory() {
		return rsm.Rejectf(rsm.ErrIncompatible, "the history begins at protocol %d", historyProtocol)
	}
	t := proto.CloneOf(s.trimming)
	t.Retention = cmp.Or(c.GetRetention(), t.GetRetention())
	s.head.Floor = max(s.head.GetFloor(), c.GetFloor())
	if to := c.GetCompact(); to != 0 {
		s.head.Compacted, s.head.Floor = to, max(s.head.GetFloor(), to-1)
	}
	if c.GetBegin() {
		s.head.Etcd, s.head.Revision = true, cmp.Or(s.head.GetRevision(), tx.Stamp().Position)
	}
	changeLog.Trim(tx, t, s.head, c.GetTime())
	s.trimming = t
	tx.Set([]byte{trimmingSpace}, rsm.Encode(t))
	return nil
}

// dropChange is the Drop of the keys' [history.Log].
func dropChange(tx *rsm.Tx, revision uint64, key, stored []byte) (weight, cost int) {
	c := decodeInto(&wire.KVChange{}, &tx.View, key, stored)
	if c.GetDeleted() {
		tx.Delete(deletionKey(key, revision))
		cost = deletionCost
	}
	return storedWeight(key, c.GetPrevious(), c.GetDeleted()), cost
}
