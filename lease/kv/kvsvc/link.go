package kvsvc

import (
	"encoding/binary"
	"fmt"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// A put must detach its key from the key's old lease, and reading the old record to find that lease
// would double a put's cost. So a key's lease is also stored in a link, in a small range of its own.
// Neither is read while no key has a lease.
//
// From unlinkedProtocol, a key of over maxLinkedKey bytes gets no link. A second copy of such a key
// costs more to write and to delete than its record does to read.
const (
	maxLinkedKey     = 512
	unlinkedProtocol = 2
)

// leaseOf returns the lease that key is attached to, or zero.
func (s *Service) leaseOf(tx *rsm.Tx, key []byte) lease.ID {
	if s.leased == 0 {
		return 0
	}
	if len(key) > maxLinkedKey {
		stored, _ := tx.Get(s.stateKey(recordSpace, key))
		return lease.ID(decodeRecord(&tx.View, key, stored).GetLease())
	}
	link, found := tx.Get(s.stateKey(linkSpace, key))
	if len(link) == 8 {
		return lease.ID(binary.BigEndian.Uint64(link))
	} else if found {
		tx.Fail(fmt.Errorf("the stored lease of key %s is damaged: %.64x", kvproto.Quote(string(key)), link))
	}
	return 0
}

// relink detaches key from one lease and attaches it to another. Either may be zero.
func (s *Service) relink(tx *rsm.Tx, key []byte, from, to lease.ID) error {
	// Attach is called even if the key keeps its lease, because it checks that the lease is live.
	if to != 0 {
		if err := s.leases.Attach(tx, to, key); err != nil {
			return err
		}
	}
	if from == to {
		return nil
	}
	if s.writeLink(tx, key, from, to); from == 0 {
		return nil
	}
	return s.leases.Detach(tx, from, key)
}

// writeLink records that key has moved between two leases, one of which may be zero.
func (s *Service) writeLink(tx *rsm.Tx, key []byte, from, to lease.ID) {
	long := len(key) > maxLinkedKey
	switch {
	case to != 0 && (!long || tx.Versions().GetProtocol() < unlinkedProtocol):
		tx.Set(s.stateKey(linkSpace, key), binary.BigEndian.AppendUint64(nil, uint64(to)))
	case from != 0 && (!long || s.hasLink(tx, key)):
		tx.Delete(s.stateKey(linkSpace, key))
	}
	if to == 0 {
		s.setLeased(tx, s.leased-1)
	} else if from == 0 {
		s.setLeased(tx, s.leased+1)
	}
}

func (s *Service) hasLink(tx *rsm.Tx, key []byte) bool {
	_, found := tx.Get(s.stateKey(linkSpace, key))
	return found
}

func (s *Service) setLeased(tx *rsm.Tx, leased uint64) {
	old := s.leased
	s.leased = leased
	tx.OnUndo(func() { s.leased = old })
	tx.Set([]byte{counterSpace}, rsm.Encode(&wire.KVCounters{Leased: leased}))
}
