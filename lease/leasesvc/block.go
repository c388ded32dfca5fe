package leasesvc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// From protocol 2, leases with neighbouring IDs share a record, so that a command which grants or ends hundreds
// of them makes a few writes. A lease that was granted earlier, or imported, keeps a record of its own until it ends.

// blockProtocol is the protocol from which new leases are stored in blocks.
const blockProtocol = 2

// blockSize is how many consecutive IDs share a block. It divides pageSize.
const blockSize = 64

// blockNumber identifies a block. It is any of its IDs divided by blockSize.
type blockNumber uint64

func blockOf(id lease.ID) blockNumber { return blockNumber(id / blockSize) }
func (n blockNumber) first() lease.ID { return lease.ID(n) * blockSize }

// blockKey returns the key of the block that has id.
func blockKey(id lease.ID) []byte { return idKey(blockSpace, blockOf(id).first()) }

// block holds a record for each of a block's IDs, in order.
type block [blockSize]record

// A stored block begins with the eight bytes of [block.present]. Each lease follows, in order of ID:
//
//	uvarint    its number of attachments, above these flags
//	uvarint    with ttlFollows, its TTL in milliseconds
//	varint     with deadlineFollows, its deadline less the previous lease's, in nanoseconds
//
// What does not follow is the same as for the previous lease, or zero. So most leases that were granted
// together take one byte.
const (
	isOwned = 1 << iota
	isAliased
	ttlFollows
	deadlineFollows
	flagBits = iota

	presentBytes = blockSize / 8
)

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

// present returns a bit for each lease that exists. The lowest is for the first ID.
func (b *block) present() (mask uint64) {
	for i := range b {
		if b[i].exists() {
			mask |= 1 << i
		}
	}
	return mask
}

// appendTo appends the block as it is stored.
func (b *block) appendTo(value []byte) []byte {
	value = binary.BigEndian.AppendUint64(value, b.present())
	last := &record{}
	for i := range b {
		r := &b[i]
		if !r.exists() {
			continue
		}
		flags := flagIf(r.owned, isOwned) | flagIf(r.aliased, isAliased) |
			flagIf(r.ttl != last.ttl, ttlFollows) | flagIf(r.deadline != last.deadline, deadlineFollows)
		value = binary.AppendUvarint(value, uint64(r.attachments)<<flagBits|flags)
		if flags&ttlFollows != 0 {
			value = binary.AppendUvarint(value, leaseproto.ToMillis(r.ttl))
		}
		if flags&deadlineFollows != 0 {
			value = binary.AppendVarint(value, int64(r.deadline-last.deadline))
		}
		last = r
	}
	return value
}

// decode replaces b with a stored block, and reports whether that is sound.
func (b *block) decode(value []byte) bool {
	if len(value) <= presentBytes {
		return false
	}
	*b = block{}
	present, rest := binary.BigEndian.Uint64(value), value[presentBytes:]
	var millis uint64
	var deadline, step int64
	for ; present != 0; present &= present - 1 {
		head, n := binary.Uvarint(rest)
		if n > 0 && head&ttlFollows != 0 {
			rest = rest[n:]
			millis, n = binary.Uvarint(rest)
		}
		if n > 0 && head&deadlineFollows != 0 {
			rest = rest[n:]
			step, n = binary.Varint(rest)
			deadline += step
		}
		if n <= 0 || !isSound(millis, head>>flagBits) {
			return false
		}
		rest = rest[n:]
		b[bits.TrailingZeros64(present)] = record{
			rsm.Time(deadline), leaseproto.FromMillis(millis), int(head >> flagBits), head&isOwned != 0, head&isAliased != 0,
		}
	}
	return len(rest) == 0
}

// read replaces b with a stored block, and returns its first ID. It reports damage as [codec] describes.
func (b *block) read(view *rsm.View, key, value []byte) (first lease.ID, ok bool) {
	if len(key) != idKeyBytes || idIn(key)%blockSize != 0 || !b.decode(value) {
		view.Fail(fmt.Errorf("a stored block of leases is damaged: %.64x, %.64x", key, value))
		return 0, false
	}
	return idIn(key), true
}

// scanBlocks is [codec.scanRecords] for the leases that are in blocks. It reports whether visit wants more.
func scanBlocks(view *rsm.View, newest, oldest lease.ID, visit func(lease.ID, record) bool) bool {
	var b block
	for key, value := range view.Range(blockKey(newest), rsm.PrefixEnd(blockKey(oldest))) {
		first, ok := b.read(view, key, value)
		if !ok {
			return false
		}
		for i := blockSize - 1; i >= 0; i-- {
			if id := first + lease.ID(i); b[i].exists() && oldest <= id && id <= newest && !visit(id, b[i]) {
				return false
			}
		}
	}
	return true
}

// beginBlocks comes before a grant. The first at blockProtocol decides which IDs are stored in blocks.
func (s *Service) beginBlocks(tx *rsm.Tx) {
	if n := &s.overlay.counters; n.blocksFrom == 0 && tx.Versions().GetProtocol() >= blockProtocol {
		s.beginChange(tx)
		n.blocksFrom = n.lastID + 1
	}
}

// writeBlocks stores each block that the running command has marked, as it now is in memory.
func (s *Service) writeBlocks(tx *rsm.Tx) {
	n := &s.overlay.counters
	for _, at := range s.overlay.marked {
		changed := &s.overlay.blocks[at]
		first := changed.number.first()
		var b block
		s.index.ensureLoaded(&tx.View, pageOf(first))
		s.index.table.readBlock(changed.number, &b)
		s.overlay.lay(changed, &b)
		if first < n.blocksFrom { // The leases below it have records of their own.
			clear(b[:n.blocksFrom-first])
		}

		present := b.present()
		if present^changed.toggled != 0 { // It was stored before this command.
			n.blocks--
		}
		if present == 0 {
			tx.Delete(blockKey(first))
			continue
		}
		n.blocks++
		s.blockBuffer = b.appendTo(s.blockBuffer[:0])
		tx.Set(blockKey(first), bytes.Clone(s.blockBuffer))
	}
}

// Held returns how many leases are in a record of this service in the state. A damaged block has none.
func Held(storedKey, value []byte) int {
	var b block
	switch {
	case len(storedKey) != idKeyBytes:
	case storedKey[0] == recordSpace:
		return 1
	case storedKey[0] == blockSpace && b.decode(value):
		return bits.OnesCount64(b.present())
	}
	return 0
}
