package client

import (
	"encoding/binary"
	"sync/atomic"
)

// keySource makes the idempotency keys of writes whose callers gave none. They ascend, so the replicas look up,
// store and later delete them side by side, which costs far less than at random places.
//
// Each connection has its own random prefix. So a process that was copied, as from the snapshot of a virtual
// machine, does not repeat the original's keys.
type keySource struct {
	prefix [16]byte
	last   atomic.Uint64
}

func (s *keySource) next() string {
	var key [24]byte
	binary.BigEndian.PutUint64(key[copy(key[:], s.prefix[:]):], s.last.Add(1))
	return string(key[:])
}
