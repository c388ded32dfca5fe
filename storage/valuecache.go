package storage

import (
	"bytes"
	"encoding/binary"
	"math/big"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	cacheChunk = 64 << 10
	// maxCachedSize is the largest key and value, together, that are cached.
	maxCachedSize = 4 << 10
	// maxMissed bounds the keys that are remembered between two commits.
	maxMissed = 8192
	// indexCost is about what an entry takes in the index.
	indexCost = 32
)

// valueCache holds the latest values of keys that are read and then written, as most commands do.
// Finding a key in pebble costs more than all the rest of a put. It belongs to the goroutine that
// commits.
//
// Entries are appended to chunks, which have no pointers for the garbage collector to follow. A
// value is replaced in place if it fits. The oldest chunk is evicted first.
type valueCache struct {
	limit int64
	hash  func(key []byte) uint64

	// index maps the hash of a key to its entry's position: the number of the chunk, times
	// cacheChunk, plus the offset in it. Every entry that it leads to is up to date.
	index      map[uint64]uint64
	chunks     [][]byte
	firstChunk uint64 // The number of chunks[0].
	// missed has the hashes of the keys that get has not found since the last commit.
	missed map[uint64]struct{}
	// spaces has a bit set for the [spaceOf] each key in index or missed. Other writes are passed over.
	spaces big.Int
}

func newValueCache(limit int64) *valueCache {
	return &valueCache{limit: limit, hash: xxhash.Sum64, index: map[uint64]uint64{}, missed: map[uint64]struct{}{}}
}

// spaceOf returns the first two bytes of key. A greater key never has a lesser space.
func spaceOf(key []byte) int {
	var first [2]byte
	copy(first[:], key)
	return int(binary.BigEndian.Uint16(first[:]))
}

// outcomeSpace has the outcomes of idempotency keys. Each is looked for and then written, but is hardly ever
// read again, so they would only evict other values.
var outcomeSpace = spaceOf(rsm.StoredKey(rsm.Core, []byte(rsm.OutcomePrefix)))

// cachedEntry begins with three 2-byte lengths: of the whole entry, the key and the value. Those two follow,
// and then some room for the value to grow.
type cachedEntry []byte

const cachedHeader, cachedAlignment = 6, 16

func (e cachedEntry) length(i int) int { return int(binary.LittleEndian.Uint16(e[2*i:])) }
func (e cachedEntry) key() []byte      { return e[cachedHeader:][:e.length(1)] }
func (e cachedEntry) value() []byte    { return e[cachedHeader+e.length(1):][:e.length(2)] }

// setValue reports whether the value fits.
func (e cachedEntry) setValue(value []byte) bool {
	room := e[cachedHeader+e.length(1) : e.length(0)]
	if len(value) > len(room) {
		return false
	}
	binary.LittleEndian.PutUint16(e[4:], uint16(copy(room, value)))
	return true
}

// find returns the entry of key, or nil.
func (c *valueCache) find(hash uint64, key []byte) cachedEntry {
	if at, ok := c.index[hash]; ok {
		if e := cachedEntry(c.chunks[at/cacheChunk-c.firstChunk][at%cacheChunk:]); bytes.Equal(e.key(), key) {
			return e
		}
	}
	return nil
}

// get returns a copy of key's value. If it has none, it will keep the one that the next commit writes.
func (c *valueCache) get(key []byte) (value []byte, found bool) {
	if spaceOf(key) == outcomeSpace {
		return nil, false
	}
	hash := c.hash(key)
	if e := c.find(hash, key); e != nil {
		return bytes.Clone(e.value()), true
	}
	if len(c.missed) < maxMissed {
		c.missed[hash] = struct{}{}
		c.spaces.SetBit(&c.spaces, spaceOf(key), 1)
	}
	return nil, false
}

// update applies a batch that is being committed.
func (c *valueCache) update(b *pebble.Batch) error {
	defer clear(c.missed)
	for r := b.Reader(); len(c.index)+len(c.missed) > 0; {
		kind, key, value, more, err := r.Next()
		switch {
		case !more:
			return err
		case kind == pebble.InternalKeyKindRangeDelete:
			c.deleteRange(key, value)
		case c.spaces.Bit(spaceOf(key)) == 0:
		case kind == pebble.InternalKeyKindSet:
			c.set(key, value)
		default:
			delete(c.index, c.hash(key))
		}
	}
	return nil
}

// deleteRange empties the cache, unless it can have no key in the range.
func (c *valueCache) deleteRange(lower, upper []byte) {
	for space := spaceOf(lower); space <= spaceOf(upper); space++ {
		if c.spaces.Bit(space) == 1 {
			c.reset()
			return
		}
	}
}

func (c *valueCache) reset() {
	*c = valueCache{limit: c.limit, hash: c.hash, index: map[uint64]uint64{}, missed: map[uint64]struct{}{}}
}

func (c *valueCache) set(key, value []byte) {
	hash := c.hash(key)
	if e := c.find(hash, key); e == nil {
		if _, missed := c.missed[hash]; !missed {
			return
		}
	} else if e.setValue(value) {
		return
	}
	if len(key)+len(value) > maxCachedSize {
		delete(c.index, hash)
		return
	}
	// At least half of the alignment is spare, since a record's counters grow by a few bytes.
	size := (cachedHeader + len(key) + len(value) + cachedAlignment*3/2 - 1) / cachedAlignment * cachedAlignment
	if len(c.chunks) == 0 || len(c.chunks[len(c.chunks)-1])+size > cacheChunk {
		c.addChunk()
	}
	last := len(c.chunks) - 1
	offset := len(c.chunks[last])
	c.chunks[last] = c.chunks[last][:offset+size]
	e := cachedEntry(c.chunks[last][offset:])
	binary.LittleEndian.PutUint16(e, uint16(size))
	binary.LittleEndian.PutUint16(e[2:], uint16(copy(e[cachedHeader:], key)))
	e.setValue(value)
	c.index[hash] = (c.firstChunk+uint64(last))*cacheChunk + uint64(offset)
}

// addChunk evicts the oldest chunks until there is room for another.
func (c *valueCache) addChunk() {
	var reused []byte
	for len(c.chunks) > 0 && int64((len(c.chunks)+1)*cacheChunk+len(c.index)*indexCost) > c.limit {
		reused = c.chunks[0]
		for offset := 0; offset < len(reused); {
			e := cachedEntry(reused[offset:])
			if hash := c.hash(e.key()); c.index[hash] == c.firstChunk*cacheChunk+uint64(offset) {
				delete(c.index, hash)
			}
			offset += e.length(0)
		}
		c.chunks, c.firstChunk = slices.Delete(c.chunks, 0, 1), c.firstChunk+1
	}
	c.chunks = append(c.chunks, slices.Grow(reused[:0], cacheChunk))
}
