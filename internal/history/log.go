package history

import (
	"encoding/binary"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Change is one put or delete. Its slices are never modified.
type Change struct {
	Revision uint64
	// Order is its place among the changes of its revision.
	Order uint32
	Key   []byte
	// These are encoded [wire.KVRecord] messages. Record is nil for a delete, and Previous if the key
	// was absent or the service does not keep that.
	Record, Previous []byte
	EndedLease       uint64
}

func (c *Change) weight() int { return changeOverhead + cap(c.Key) + cap(c.Record) + cap(c.Previous) }

func (c *Change) event(withPrevious bool) *wire.KVEvent {
	e := &wire.KVEvent{Key: c.Key, Revision: c.Revision, Record: c.Record, EndedLease: c.EndedLease, Order: c.Order}
	if withPrevious {
		e.Previous = c.Previous
	}
	return e
}

// Log describes how a service stores its changes: each under its [ChangeKey], with a value of the
// service's own.
type Log struct {
	// Space is the first byte of those keys.
	Space byte
	// Unit is what an error calls a revision.
	Unit string
	// Bounds says that the log has every change with a revision in (floor, latest].
	Bounds func(view *rsm.View) (floor, latest uint64)
	// NewDecoder returns the decoder for one watch, which gives it changes in the order of their revisions.
	NewDecoder func() Decoder
	// Drop is called for a change that is being trimmed, to delete whatever refers to it. It returns what
	// the change counted for against the retention, and the work that it did, in the same unit.
	Drop func(tx *rsm.Tx, revision uint64, key, stored []byte) (weight, cost int)
}

// Decoder returns a stored change. It may keep key, but not stored.
type Decoder func(view *rsm.View, revision uint64, key, stored []byte) Change

const revisionSize = 8

// ChangeKey appends the stored key of a change to to.
func ChangeKey(to []byte, space byte, revision uint64, key []byte) []byte {
	return append(binary.BigEndian.AppendUint64(append(to, space), revision), key...)
}

func splitChangeKey(stored []byte) (revision uint64, key []byte) {
	return binary.BigEndian.Uint64(stored[1:]), stored[1+revisionSize:]
}

func (l *Log) end() []byte { return []byte{l.Space + 1} }
