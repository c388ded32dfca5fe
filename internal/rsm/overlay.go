package rsm

import (
	"bytes"
	"cmp"
	"slices"
)

// overlay is a Reader that shows a transaction's writes on top of the state.
//
// Most writes are never read back, so a write is only appended to a list. The map that Get
// needs and the sorted order that Scan needs are updated lazily.
type overlay struct {
	base   Reader
	keys   []byte // Holds the key of every write.
	writes []Write
	size   int
	// kept is the number of writes made before the running command. A rollback keeps those.
	kept int

	// latest maps each key in writes[:indexed] to the index in writes of its last write.
	latest  map[string]int
	indexed int
	// order holds the indexes of writes[:len(order)], sorted by key and then by index.
	order []int
}

// Write is one change that a command made to the state.
type Write struct {
	// Key starts with the service's ID.
	Key, Value []byte
	Deleted    bool
}

const (
	// maxUnindexed is the most writes that a read searches linearly. With more, it first
	// updates latest or order.
	maxUnindexed = 64
	// maxKeptWrites is the size of the largest overlay whose memory is reused for the next
	// transaction.
	maxKeptWrites = 8192
)

func newOverlay(base Reader) overlay { return overlay{base: base, latest: map[string]int{}} }

func (o *overlay) reset() {
	if len(o.writes) > maxKeptWrites {
		*o = newOverlay(o.base)
		return
	}
	clear(o.writes)
	clear(o.latest)
	*o = overlay{base: o.base, keys: o.keys[:0], writes: o.writes[:0], latest: o.latest, order: o.order[:0]}
}

func (o *overlay) put(service ServiceID, suffix []byte, w Write) {
	start := len(o.keys)
	o.keys = append(append(o.keys, byte(service)), suffix...)
	w.Key = slices.Clip(o.keys[start:])
	o.writes = append(o.writes, w)
	o.size += len(w.Key) + len(w.Value)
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
	clear(o.writes[o.kept:])
	o.writes = o.writes[:o.kept]
}

func (o *overlay) Get(key []byte) ([]byte, bool, error) {
	if len(o.writes)-o.indexed > maxUnindexed {
		for ; o.indexed < len(o.writes); o.indexed++ {
			o.latest[string(o.writes[o.indexed].Key)] = o.indexed
		}
	}
	for _, w := range slices.Backward(o.writes[o.indexed:]) {
		if bytes.Equal(w.Key, key) {
			return w.Value, !w.Deleted, nil
		}
	}
	if at, ok := o.latest[string(key)]; ok {
		return o.writes[at].Value, !o.writes[at].Deleted, nil
	}
	return o.base.Get(key)
}

func (o *overlay) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	own := o.between(lower, upper)
	more := true
	// next visits the first of the overlay's remaining writes, and removes it from own.
	next := func() {
		if w := own[0]; !w.Deleted {
			more = visit(w.Key, w.Value)
		}
		own = own[1:]
	}
	err := o.base.Scan(lower, upper, func(key, value []byte) bool {
		for more && len(own) > 0 && bytes.Compare(own[0].Key, key) < 0 {
			next()
		}
		switch {
		case !more:
		case len(own) > 0 && bytes.Equal(own[0].Key, key):
			next()
		default:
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

// superseded reports whether ordered[i] is followed by a later write to the same key.
func (o *overlay) superseded(ordered []int, i int) bool {
	return i+1 < len(ordered) && bytes.Equal(o.writes[ordered[i]].Key, o.writes[ordered[i+1]].Key)
}

// sort extends o.order to cover every write. It sorts the writes that o.order lacks, and merges
// them in from the end.
func (o *overlay) sort() {
	i := len(o.order) - 1
	for at := len(o.order); at < len(o.writes); at++ {
		o.order = append(o.order, at)
	}
	slices.SortFunc(o.order[i+1:], o.compare)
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

func (o *overlay) flush(to Writer) error {
	o.sort()
	for i, at := range o.order {
		var err error
		switch w := o.writes[at]; {
		case o.superseded(o.order, i):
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
