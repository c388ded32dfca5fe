package kvsvc

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// The index of deletions has an empty record for each deletion in the history, ordered by key and then
// by revision. A read of the past finds there the keys that have no record now.

const revisionSize = 8

// In the index, a key is followed by endOfKey, and its zero bytes are escaped. That
// keeps the order of the keys.
var zero, escapedZero, endOfKey = []byte{0}, []byte{0, 0xff}, []byte{0, 0}

// deletionBound returns the least stored key of any deletion of key, or of a greater one.
func deletionBound(key []byte) []byte {
	return slices.Concat([]byte{deletionSpace}, bytes.ReplaceAll(key, zero, escapedZero))
}

func deletionKey(key []byte, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(append(deletionBound(key), endOfKey...), revision)
}

func splitDeletionKey(stored []byte) (key []byte, revision uint64) {
	end := len(stored) - revisionSize
	return bytes.ReplaceAll(stored[1:end-len(endOfKey)], escapedZero, zero), binary.BigEndian.Uint64(stored[end:])
}

// deletionCursor walks a range of the index of deletions, beside a scan of the keys that exist now.
// The zero value is at the end.
type deletionCursor struct {
	moment  moment
	reverse bool
	pull    func() (storedKey, value []byte, ok bool)

	// key and revision are those of the deletion at the cursor. Key is nil at the end.
	key      []byte
	revision uint64
	// rewound is the last key whose past was read. A key may have many deletions, and is read once.
	rewound []byte
}

func (c *deletionCursor) advance() {
	c.key = nil
	if c.moment.view.Err() != nil {
		return
	}
	if storedKey, _, ok := c.pull(); ok {
		c.key, c.revision = splitDeletionKey(storedKey)
	}
}

// yieldThrough moves the cursor past existing, which is the scan's next key, or to the end if that is
// nil. It yields each deletion on the way, as [moment.scan] describes, and reports whether to go on.
// The past of existing itself is left to the scan.
func (c *deletionCursor) yieldThrough(existing []byte, yield func(key, stored []byte) bool) bool {
	for ; c.key != nil && !c.isPast(existing); c.advance() {
		var stored []byte
		if c.revision > c.moment.past && !bytes.Equal(c.key, existing) && !bytes.Equal(c.key, c.rewound) {
			stored, c.rewound = c.moment.rewind(c.key, nil), c.key
		}
		if !yield(c.key, stored) {
			return false
		}
	}
	return true
}

// isPast reports whether the cursor comes after key, in the order of the scan. Nothing comes after nil.
func (c *deletionCursor) isPast(key []byte) bool {
	switch {
	case key == nil:
		return false
	case c.reverse:
		return bytes.Compare(c.key, key) < 0
	default:
		return bytes.Compare(c.key, key) > 0
	}
}
