package rsm

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// overlay is a Reader that shows a transaction's writes on top of the state.
//
// Most writes are never read back, so a write is only appended to a list. The map that Get
// needs and the sorted order that Scan needs are updated lazily.
type overlay struct {
	base   Reader
	keys   []byte // The chunk that holds the keys of the latest writes.
	writes []Write
	size   int
	// kept is the number of writes made before the running command. A rollback keeps those.
	kept int

	// ranges holds the indexes of the writes that delete a range. There are few.
	ranges []int

	// latest maps a hash to the index of the last write in writes[:indexed] whose key has it. The
	// keys themselves would take as much memory again.
	latest  map[uint64]int
	indexed int
	// order holds the indexes of writes[:len(order)], sorted by key and then by index.
	order []int
	// packed is reused by sortIndexes.
	packed []uint64
}

// Write is one change that a command made to the state.
type Write struct {
	// Key starts with the service's ID.
	Key, Value []byte
	Deleted    bool
	// End, if it is set with Deleted, says that every key in [Key, End) is deleted.
	End []byte
}

const (
	// maxUnindexed is the most writes that a read searches linearly. With more, it first
	// updates latest or order.
	maxUnindexed = 64
	// maxKeptWrites is the size of the largest overlay whose memory is reused for the next
	// transaction.
	maxKeptWrites = 8192
	// Chunks of keys double in size up to maxChunk. A full chunk is never copied into a larger one,
	// since its writes would keep both in memory.
	maxChunk = 256 << 10
)

func newOverlay(base Reader) overlay { return overlay{base: base, latest: map[uint64]int{}} }

func (o *overlay) reset() {
	if len(o.writes) > maxKeptWrites {
		*o = newOverlay(o.base)
		return
	}
	clear(o.writes)
	clear(o.latest)
	*o = overlay{base: o.base, keys: o.keys[:0], writes: o.writes[:0], latest: o.latest, order: o.order[:0], packed: o.packed}
}

// copyKey returns a service's key as it is stored, in memory that lasts until the next reset.
func (o *overlay) copyKey(service ServiceID, key []byte) []byte {
	if cap(o.keys)-len(o.keys) <= len(key) {
		o.keys = make([]byte, 0, max(1+len(key), min(2*cap(o.keys), maxChunk)))
	}
	start := len(o.keys)
	o.keys = append(append(o.keys, byte(service)), key...)
	return slices.Clip(o.keys[start:])
}

func (o *overlay) put(w Write) {
	if w.End != nil {
		o.ranges = append(o.ranges, len(o.writes))
	}
	o.writes = append(o.writes, w)
	o.size += len(w.Key) + len(w.Value) + len(w.End)
}

// hidden reports whether a range that has key was deleted after the write at the given index, which is
// -1 for a key of the base.
func (o *overlay) hidden(key []byte, at int) bool {
	return slices.ContainsFunc(o.ranges, func(p int) bool {
		return p > at && bytes.Compare(o.writes[p].Key, key) <= 0 && bytes.Compare(key, o.writes[p].End) < 0
	})
}

func (o *overlay) checkpoint() { o.kept = len(o.writes) }

// rollback discards the writes made since the last checkpoint, which are the running command's.
func (o *overlay) rollback() {
	if o.indexed > o.kept {
		clear(o.latest)
		o.indexed = 0
	}
	if len(o.order) > o.kept {
		o.order = slices.DeleteFunc(o.order, func(at int) bool { return at >= o.kept })
	}
	o.ranges = slices.DeleteFunc(o.ranges, func(at int) bool { return at >= o.kept })
	clear(o.writes[o.kept:])
	o.writes = o.writes[:o.kept]
}

func (o *overlay) Get(key []byte) ([]byte, bool, error) {
	switch at := o.lastWrite(key); {
	case o.hidden(key, at):
		return nil, false, nil
	case at >= 0:
		return o.writes[at].Value, !o.writes[at].Deleted, nil
	}
	return o.base.Get(key)
}

// lastWrite returns the index of the last write to key, or -1.
func (o *overlay) lastWrite(key []byte) int {
	if len(o.writes)-o.indexed > maxUnindexed {
		for ; o.indexed < len(o.writes); o.indexed++ {
			o.latest[xxhash.Sum64(o.writes[o.indexed].Key)] = o.indexed
		}
	}
	if at := lastIndex(o.writes[o.indexed:], key); at >= 0 {
		return o.indexed + at
	}
	if at, ok := o.latest[xxhash.Sum64(key)]; ok {
		return lastIndex(o.writes[:at+1], key) // That is at, unless two keys have one hash.
	}
	return -1
}

func lastIndex(writes []Write, key []byte) int {
	for at := len(writes) - 1; at >= 0; at-- {
		if bytes.Equal(writes[at].Key, key) {
			return at
		}
	}
	return -1
}

func (o *overlay) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	return o.merge(o.between(lower, upper), Reader.Scan, +1, lower, upper, visit)
}

func (o *overlay) ScanBack(lower, upper []byte, visit func(key, value []byte) bool) error {
	own := o.between(lower, upper)
	slices.Reverse(own)
	return o.merge(own, Reader.ScanBack, -1, lower, upper, visit)
}

// merge visits a scan of the base together with own, the overlay's writes in the same range and order.
// Direction is -1 if that order is the reverse.
func (o *overlay) merge(own []Write, scan scanMethod, direction int, lower, upper []byte, visit func(key, value []byte) bool) error {
	before := overlay{writes: o.writes, ranges: o.ranges} // Like own, it leaves out what visit writes.
	more := true
	// next visits the first of the overlay's remaining writes, and removes it from own.
	next := func() {
		if w := own[0]; !w.Deleted {
			more = visit(w.Key, w.Value)
		}
		own = own[1:]
	}
	err := scan(o.base, lower, upper, func(key, value []byte) bool {
		for more && len(own) > 0 && direction*bytes.Compare(own[0].Key, key) < 0 {
			next()
		}
		switch {
		case !more:
		case len(own) > 0 && bytes.Equal(own[0].Key, key):
			next()
		case !before.hidden(key, -1):
			more = visit(key, value)
		}
		return more
	})
	for err == nil && more && len(own) > 0 {
		next()
	}
	return err
}

// between returns a copy of the last write to each key in [lower, upper), in order.
func (o *overlay) between(lower, upper []byte) []Write {
	if len(o.writes)-len(o.order) > maxUnindexed {
		o.sort()
	}
	seek := func(key []byte) int {
		i, _ := slices.BinarySearchFunc(o.order, key, func(at int, key []byte) int { return bytes.Compare(o.writes[at].Key, key) })
		return i
	}
	indexes := slices.Clone(o.order[seek(lower):seek(upper)])
	for at := len(o.order); at < len(o.writes); at++ {
		if key := o.writes[at].Key; bytes.Compare(lower, key) <= 0 && bytes.Compare(key, upper) < 0 {
			indexes = append(indexes, at)
		}
	}
	slices.SortFunc(indexes, o.compare)

	var found []Write
	for i, at := range indexes {
		if !o.superseded(indexes, i) {
			found = append(found, o.writes[at])
		}
	}
	return found
}

func (o *overlay) compare(a, b int) int {
	return cmp.Or(bytes.Compare(o.writes[a].Key, o.writes[b].Key), cmp.Compare(a, b))
}

// superseded reports whether ordered[i] is followed by a later write to the same key, or by the
// deletion of a range that has it.
func (o *overlay) superseded(ordered []int, i int) bool {
	key := o.writes[ordered[i]].Key
	return i+1 < len(ordered) && bytes.Equal(key, o.writes[ordered[i+1]].Key) || o.hidden(key, ordered[i])
}

// sort extends o.order to cover every write. It sorts the writes that o.order lacks, and merges
// them in from the end.
func (o *overlay) sort() {
	i := len(o.order) - 1
	for at := len(o.order); at < len(o.writes); at++ {
		o.order = append(o.order, at)
	}
	o.sortIndexes(o.order[i+1:])
	if i < 0 {
		return
	}
	fresh := slices.Clone(o.order[i+1:])
	for k, j := len(o.order)-1, len(fresh)-1; j >= 0; k-- {
		if i >= 0 && o.compare(o.order[i], fresh[j]) > 0 {
			o.order[k] = o.order[i]
			i--
		} else {
			o.order[k] = fresh[j]
			j--
		}
	}
}

// sortIndexes sorts ascending indexes of writes. It first groups them by their keys' service and first byte. Most
// such groups, like a history's, are then in order already, and sorting those takes one pass.
func (o *overlay) sortIndexes(indexes []int) {
	packed := o.packed[:0]
	for _, at := range indexes {
		var first [2]byte
		copy(first[:], o.writes[at].Key)
		packed = append(packed, uint64(binary.BigEndian.Uint16(first[:]))<<32|uint64(at))
	}
	slices.Sort(packed)
	start := 0
	for i, p := range packed {
		indexes[i] = int(uint32(p))
		if i+1 == len(packed) || packed[i+1]>>32 != p>>32 {
			slices.SortFunc(indexes[start:i+1], o.compare)
			start = i + 1
		}
	}
	o.packed = packed
}

func (o *overlay) flush(to Writer) error {
	for _, at := range o.ranges {
		if err := to.DeleteRange(o.writes[at].Key, o.writes[at].End); err != nil {
			return err
		}
	}
	o.sort()
	for i, at := range o.order {
		var err error
		switch w := o.writes[at]; {
		case w.End != nil, o.superseded(o.order, i):
		case w.Deleted:
			err = to.Delete(w.Key)
		default:
			err = to.Set(w.Key, w.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
