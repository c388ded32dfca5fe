package lease

import "github.com/quorate/quorate/internal/rsm"

// BeginEpoch skips the IDs that the old epoch may have given out. Whoever holds
// one of them is told that the lease has ended.
func (s *Service) BeginEpoch(tx *rsm.Tx) error {
	// The overlay must know, since a lease that ends in the same transaction
	// writes the counters again.
	n := &s.overlay.counters
	n.lastID = max(n.lastID+1, ID(tx.Stamp().Position))
	return s.codec.writeCounters(tx, *n)
}

// Holds reports whether one of the service's keys in the state is a lease's.
func (*Service) Holds(storedKey []byte) bool {
	return len(storedKey) > 0 && storedKey[0] == recordSpace
}
