package history

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// topics is an index of the watchers by prefix. Finding a key's watchers takes one map look-up for
// each distinct length of a watched prefix, however many watchers there are. The mutex of [Recent]
// guards everything in this file.
type topics struct {
	byPrefix map[string]*topic
	lengths  []int       // Sorted, and distinct.
	ofLength map[int]int // How many prefixes have each length.
}

// topic is a prefix that is being watched.
type topic struct {
	prefix   string
	watchers int
	// end is an upper bound on the numbers of the changes under prefix: every such change in the
	// ring is numbered below it.
	end uint64
	// parked holds the watchers that have read every change under prefix, and wait to be woken by
	// the next. The applier does no work for the other watchers.
	parked map[*watcher]struct{}
}

// watcher is one reader's cursor in the recent changes.
type watcher struct {
	topic  *topic
	next   uint64 // The number of the next change to read. It is unused while the watcher is parked.
	after  uint64 // The revision that it starts after.
	resets int
	woken  chan struct{}
}

// add registers w under prefix. End is the number that the next change will get.
func (ts *topics) add(prefix string, w *watcher, end uint64) {
	if ts.byPrefix == nil {
		ts.byPrefix, ts.ofLength = map[string]*topic{}, map[int]int{}
	}
	if w.topic = ts.byPrefix[prefix]; w.topic == nil {
		w.topic = &topic{prefix: prefix, end: end, parked: map[*watcher]struct{}{}}
		ts.byPrefix[prefix] = w.topic
		ts.ofLength[len(prefix)]++
		if i, found := slices.BinarySearch(ts.lengths, len(prefix)); !found {
			ts.lengths = slices.Insert(ts.lengths, i, len(prefix))
		}
	}
	w.topic.watchers++
}

func (ts *topics) remove(w *watcher) {
	t := w.topic
	delete(t.parked, w)
	if t.watchers--; t.watchers > 0 {
		return
	}
	delete(ts.byPrefix, t.prefix)
	length := len(t.prefix)
	if ts.ofLength[length]--; ts.ofLength[length] == 0 {
		delete(ts.ofLength, length)
		ts.lengths = slices.DeleteFunc(ts.lengths, func(n int) bool { return n == length })
	}
}

// announce records that change number n affected key. It wakes the parked watchers of every prefix
// of key.
func (ts *topics) announce(key []byte, n uint64) {
	for _, length := range ts.lengths {
		if length > len(key) {
			return
		}
		if t := ts.byPrefix[string(key[:length])]; t != nil {
			t.end = n + 1
			t.wake(n)
		}
	}
}

func (t *topic) covers(key []byte) bool {
	return len(key) >= len(t.prefix) && string(key[:len(t.prefix)]) == t.prefix
}

// wake wakes the watchers that wait for a change under t's prefix, and sets each to read next the
// change numbered n.
func (t *topic) wake(n uint64) {
	for w := range t.parked {
		w.next = n
		rsm.Poke(w.woken)
	}
	clear(t.parked)
}

func (w *watcher) park() { w.topic.parked[w] = struct{}{} }

func (w *watcher) parked() bool {
	_, parked := w.topic.parked[w]
	return parked
}
