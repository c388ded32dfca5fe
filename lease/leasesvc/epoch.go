package leasesvc

import (
	"encoding/binary"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// jump is a range of lease IDs that were skipped, when a new epoch began or to pass aliases: those in (from, to].
type jump struct{ from, to lease.ID }

// BeginEpoch skips the IDs that the old epoch may have given out. A caller that holds
// one of them is told that the lease has ended.
func (s *Service) BeginEpoch(tx *rsm.Tx) error { return s.skipTo(tx, lease.ID(tx.Stamp().Position)) }

func (s *Service) skipTo(tx *rsm.Tx, floor lease.ID) error {
	// This updates the overlay's counters too, since a lease that ends in the same
	// transaction writes them again.
	n := &s.overlay.counters
	j := jump{n.lastID, max(n.lastID+1, floor)}
	writeJump(tx, j)
	n.lastID = j.to
	s.writeCounters(tx)
	return tx.Err()
}

func writeJump(tx *rsm.Tx, j jump) {
	tx.Set(idKey(jumpSpace, j.to), binary.BigEndian.AppendUint64(nil, uint64(j.from)))
}

// readJumps returns the wide ranges of lease IDs that were skipped, newest first.
func readJumps(view *rsm.View) (jumps []jump) {
	for key, value := range view.Prefix([]byte{jumpSpace}) {
		if len(key) != idKeyBytes || len(value) != 8 {
			view.Fail(fmt.Errorf("the stored record of a jump in the IDs is damaged: %.64x, %.64x", key, value))
			break
		}
		jumps = append(jumps, jump{lease.ID(binary.BigEndian.Uint64(value)), idIn(key)})
	}
	return jumps
}
