package rsm

import (
	"slices"
	"strings"
)

// overlay is a Reader that shows a transaction's writes on top of the state.
//
// Most transactions never scan, so a write costs one map entry, and keys are
// put in order only when a scan or the flush needs them to be.
type overlay struct {
	base   Reader
	writes map[string]write
	// sorted and fresh together hold every key ever written. A key may be in
	// them twice, or be gone from writes, after a rollback.
	sorted, fresh []string
	journal       []change
	size          int
}

type write struct {
	value   []byte
	deleted bool
}

// change is what a key held before the running command wrote it.
type change struct {
	key     string
	old     write
	existed bool
}

// maxFresh is how many unsorted keys a scan looks through before it sorts them.
const maxFresh = 64

func newOverlay(base Reader) overlay {
	return overlay{base: base, writes: map[string]write{}}
}

// maxKeptWrites is the largest overlay whose memory is kept for the next
// transaction. Clearing a map takes as long as the map was ever large.
const maxKeptWrites = 4096

func (o *overlay) reset() {
	if len(o.writes) > maxKeptWrites {
		*o = newOverlay(o.base)
		return
	}
	clear(o.writes)
	clear(o.journal[:cap(o.journal)])
	o.sorted, o.fresh, o.journal, o.size = o.sorted[:0], o.fresh[:0], o.journal[:0], 0
}

func (o *overlay) put(service ServiceID, suffix []byte, w write) {
	var b strings.Builder
	b.Grow(1 + len(suffix))
	b.WriteByte(byte(service))
	b.Write(suffix)
	key := b.String()

	old, existed := o.writes[key]
	o.journal = append(o.journal, change{key, old, existed})
	if !existed {
		o.fresh = append(o.fresh, key)
	}
	o.writes[key] = w
	o.size += len(key) + len(w.value)
}

func (o *overlay) checkpoint() { o.journal = o.journal[:0] }

// rollback returns to the last checkpoint.
func (o *overlay) rollback() {
	for _, c := range slices.Backward(o.journal) {
		if c.existed {
			o.writes[c.key] = c.old
		} else {
			delete(o.writes, c.key)
		}
	}
	o.checkpoint()
}

func (o *overlay) Get(key []byte) ([]byte, bool, error) {
	if w, ok := o.writes[string(key)]; ok {
		return w.value, !w.deleted, nil
	}
	return o.base.Get(key)
}

func (o *overlay) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	own := o.between(string(lower), string(upper))
	more := true
	// next passes on the first of the overlay's own writes.
	next := func() {
		if w := own[0]; !w.deleted {
			more = visit([]byte(w.key), w.value)
		}
		own = own[1:]
	}
	err := o.base.Scan(lower, upper, func(key, value []byte) bool {
		for more && len(own) > 0 && own[0].key < string(key) {
			next()
		}
		switch {
		case !more:
		case len(own) > 0 && own[0].key == string(key):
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

type keyedWrite struct {
	key string
	write
}

// between returns a copy of the writes in [lower, upper), in order.
func (o *overlay) between(lower, upper string) []keyedWrite {
	if len(o.fresh) > maxFresh {
		o.sort()
	}
	from, _ := slices.BinarySearch(o.sorted, lower)
	to, _ := slices.BinarySearch(o.sorted, upper)
	keys := slices.Clone(o.sorted[from:to])
	for _, key := range o.fresh {
		if lower <= key && key < upper {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)

	var found []keyedWrite
	for _, key := range slices.Compact(keys) {
		if w, ok := o.writes[key]; ok {
			found = append(found, keyedWrite{key, w})
		}
	}
	return found
}

// sort merges fresh into sorted, from the back, in place.
func (o *overlay) sort() {
	slices.Sort(o.fresh)
	i, j := len(o.sorted)-1, len(o.fresh)-1
	o.sorted = append(o.sorted, o.fresh...)
	for k := len(o.sorted) - 1; j >= 0; k-- {
		if i >= 0 && o.sorted[i] > o.fresh[j] {
			o.sorted[k] = o.sorted[i]
			i--
		} else {
			o.sorted[k] = o.fresh[j]
			j--
		}
	}
	o.sorted, o.fresh = slices.Compact(o.sorted), o.fresh[:0]
}

func (o *overlay) flush(to Writer) error {
	o.sort()
	var buf []byte
	for _, key := range o.sorted {
		buf = append(buf[:0], key...)
		var err error
		switch w, ok := o.writes[key]; {
		case !ok:
		case w.deleted:
			err = to.Delete(buf)
		default:
			err = to.Set(buf, w.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
