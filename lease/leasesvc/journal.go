package leasesvc

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// A command that renews leases in many blocks does not rewrite those. It appends one record to the renewal
// journal. So a lease's deadline is the later of that in its block, and a TTL after its last renewal in the
// journal. Deadlines never move back and IDs are never reused, so replaying a record again does no harm.
//
// A checkpoint keeps the journal short. It rewrites every block from memory, newest first, a few with each
// record that is appended. Once it is complete, the records from before it began are obsolete.
//
// Replicas must agree on the constants here, since they decide what is written.
const (
	// A checkpoint rewrites a block for every renewalsPerBlock renewals, or more if it would otherwise last for over
	// renewalsPerCheckpoint. Twice that bounds the renewals that a start has to read.
	renewalsPerBlock      = 16
	renewalsPerCheckpoint = 1 << 20

	// appendCost is the cost of a record of the journal, in blocks. It is written and later deleted.
	appendCost = 2
	// deletesPerBlock obsolete records are deleted for each block of a checkpoint's step. A checkpoint lasts for at most
	// one record a block, so the next deletes them all, in however few steps.
	deletesPerBlock = 2
)

// journal says which records of the renewal journal exist. They are numbered in order, and
// first <= needed <= checkpoint <= next.
type journal struct {
	first, next uint64 // The records in [first, next) are stored.
	needed      uint64 // Those below this one are obsolete.
	checkpoint  uint64 // Those below this one will be, once the running checkpoint is complete.
	// resume is an ID in the next block that the running checkpoint will rewrite, or zero if none is running.
	resume lease.ID
}

func journalKey(number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, idKeyBytes), journalSpace), number)
}

// checkpointStep returns how many blocks are rewritten with a record of so many renewals.
func (n *counters) checkpointStep(renewals int) int {
	const most = renewalsPerCheckpoint
	return max((renewals+renewalsPerBlock-1)/renewalsPerBlock, int((int64(renewals)*int64(n.blocks)+most-1)/most))
}

// prefersJournal reports whether renewing these leases takes fewer writes with the journal than without.
func (n *counters) prefersJournal(ids []uint64) bool {
	runs := 0
	for i, id := range ids {
		if n.inBlock(lease.ID(id)) && (i == 0 || blockOf(lease.ID(id)) != blockOf(lease.ID(ids[i-1]))) {
			runs++
		}
	}
	return min(runs, n.blocks) > n.checkpointStep(len(ids))+appendCost
}

// appendToJournal records that leases were renewed just now, and takes a step of the checkpoint.
func (s *Service) appendToJournal(tx *rsm.Tx, ids []uint64) {
	j := &s.overlay.counters.journal
	tx.Set(journalKey(j.next), rsm.Encode(&wire.LeaseRenewals{Time: int64(tx.Now()), Ids: ids}))
	j.next++
	step := s.overlay.counters.checkpointStep(len(ids))
	s.stepCheckpoint(tx, step)
	for end := min(j.first+deletesPerBlock*uint64(step), j.needed); j.first < end; j.first++ {
		tx.Delete(journalKey(j.first))
	}
}

// stepCheckpoint marks the next few blocks, so that the running command rewrites them at its end.
func (s *Service) stepCheckpoint(tx *rsm.Tx, blocks int) {
	j := &s.overlay.counters.journal
	if j.resume == 0 {
		j.checkpoint, j.resume = j.next, s.overlay.counters.lastID
	}
	for key := range tx.Range(blockKey(j.resume), []byte{blockSpace + 1}) {
		if len(key) != idKeyBytes {
			tx.Fail(fmt.Errorf("the stored key of a block of leases is damaged: %.64x", key))
			return
		}
		first := idIn(key)
		if blocks--; blocks < 0 {
			j.resume = first + blockSize - 1
			return
		}
		s.overlay.mark(blockOf(first))
	}
	j.needed, j.resume = j.checkpoint, 0
}

// dropJournal deletes the journal once no block is left, since no renewal may come to shorten it.
func (s *Service) dropJournal(tx *rsm.Tx) {
	if n := &s.overlay.counters; n.blocks == 0 && n.journal.first < n.journal.next {
		tx.DeletePrefix([]byte{journalSpace})
		next := n.journal.next
		n.journal = journal{first: next, needed: next, checkpoint: next, next: next}
	}
}

// renewals has the time of each lease's last renewal in the journal.
type renewals map[lease.ID]rsm.Time

func readRenewals(view *rsm.View, j journal) renewals {
	all, missing := renewals{}, j.next-j.needed
	var m wire.LeaseRenewals
	for _, value := range view.Range(journalKey(j.needed), journalKey(j.next)) {
		if proto.Unmarshal(value, &m) != nil || len(m.GetIds()) == 0 {
			break
		}
		for _, id := range m.GetIds() {
			all[lease.ID(id)] = rsm.Time(m.GetTime())
		}
		missing--
	}
	if missing != 0 {
		view.Fail(fmt.Errorf("%d of the %d stored records of renewals are missing or damaged", missing, j.next-j.needed))
	}
	return all
}

// deadline returns the deadline of the lease whose stored record is r.
func (all renewals) deadline(id lease.ID, r record) rsm.Time {
	if at, ok := all[id]; ok {
		return max(r.deadline, deadlineAfter(at, r.ttl))
	}
	return r.deadline
}
