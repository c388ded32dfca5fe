package kvsvc

import (
	"encoding/binary"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// A build of protocol 1 finds a key's lease in a link, and not in the key's record. It reads no link
// while the count of them is zero. So both are kept up to date for as long as such a build could run
// on the state, and deleted when the history begins.

// writeLink records that key has moved between two leases, one of which may be zero.
func (s *Service) writeLink(tx *rsm.Tx, key []byte, from, to lease.ID) {
	if s.head.GetHasHistory() {
		return
	}
	counters := readSingleton(&tx.View, counterSpace, &wire.KVCounters{})
	if to == 0 {
		tx.Delete(s.stateKey(linkSpace, key))
		counters.Leased--
	} else {
		tx.Set(s.stateKey(linkSpace, key), binary.BigEndian.AppendUint64(nil, uint64(to)))
		if from == 0 {
			counters.Leased++
		}
	}
	tx.Set([]byte{counterSpace}, rsm.Encode(counters))
}

func deleteLinks(tx *rsm.Tx) {
	if _, found := tx.Get([]byte{counterSpace}); found {
		tx.DeletePrefix([]byte{linkSpace})
		tx.Delete([]byte{counterSpace})
	}
}
