package history

import (
	"sort"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// recentBytes limits the memory of the recent changes that are kept for watchers. The latest
	// transaction is kept whole even if it exceeds the limit, so that no transaction is too large
	// to be watched.
	recentBytes = 8 << 20
	// changeOverhead is the memory of one change's slot in the ring, which may be half empty.
	changeOverhead = 192

	// One call of Recent.read looks at up to readChanges changes, and returns up to readBytes or
	// a single larger change. readChanges bounds how long the applier can wait for the mutex, and
	// readBytes the memory that a stalled watcher holds.
	readChanges = 1024
	readBytes   = 32 << 10
)

// Recent is a ring buffer of the latest changes, which all watchers share. A watcher that needs
// older ones first reads them from the history, on disk.
//
// The applier appends to it. Each watcher reads from its own cursor, on its own goroutine.
// Nothing is queued for a watcher, so one that stalls costs nothing, and later finds that its
// cursor has dropped out of the ring. A watcher that has read every change under its prefix
// is parked, with no cursor, until the applier appends another such change. So changes to
// other keys neither wake it nor make it fall behind.
type Recent struct {
	mu sync.Mutex // Guards what follows, with the topics and watchers. Nobody blocks while holding it.

	// Changes are numbered as they come. Those in [first, end) are in the ring,
	// whose length is a power of two.
	ring       []Change
	first, end uint64
	bytes      int

	// The ring has every change with a revision in (floor, latest].
	floor, latest uint64
	// resets counts the calls of Reset, one for each time that the service loads a state. A watch
	// ends when the count changes.
	resets int

	topics topics
	muxes  muxes
}

func (h *Recent) at(n uint64) *Change { return &h.ring[n&uint64(len(h.ring)-1)] }

// Reset empties the ring and wakes the watchers, after the state has been loaded. Revision is
// that of the state's latest change.
func (h *Recent) Reset(revision uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.muxes.announceUnknown(h.latest+1, revision)
	h.ring, h.first, h.bytes = nil, h.end, 0
	h.floor, h.latest = revision, revision
	h.resets++
	for _, t := range h.topics.byPrefix {
		t.wake(h.end)
	}
}

// Publish appends the n changes of one transaction, which it gets from change.
func (h *Recent) Publish(n int, change func(i int) Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range n {
		c := change(i)
		h.bytes += c.weight()
	}
	for ; h.bytes > recentBytes && h.first < h.end; h.first++ {
		oldest := h.at(h.first)
		h.bytes, h.floor = h.bytes-oldest.weight(), oldest.Revision
		*oldest = Change{}
	}
	for i := range n {
		c := change(i)
		if h.end-h.first == uint64(len(h.ring)) {
			h.grow()
		}
		*h.at(h.end), h.latest = c, c.Revision
		h.topics.announce(c.Key, h.end)
		h.muxes.announce(c.Key, c.Revision)
		h.end++
	}
	h.muxes.wakeEager()
}

// Advance records that no change is to come at or before a revision.
func (h *Recent) Advance(revision uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest = max(h.latest, revision)
	h.muxes.wakeEager()
}

func (h *Recent) grow() {
	ring := make([]Change, max(16, 2*len(h.ring)))
	for n := h.first; n < h.end; n++ {
		ring[n&uint64(len(ring)-1)] = *h.at(n)
	}
	h.ring = ring
}

// Latest returns the revision of the latest change.
func (h *Recent) Latest() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latest
}

// subscribe adds a watcher of the changes after a revision, which may have yet to be published. It
// returns nil if the ring lacks some of them.
func (h *Recent) subscribe(prefix string, start uint64) *watcher {
	h.mu.Lock()
	defer h.mu.Unlock()
	if start < h.floor {
		return nil
	}
	w := &watcher{next: h.firstAfter(start), after: start, resets: h.resets, woken: make(chan struct{}, 1)}
	h.topics.add(prefix, w, h.end)
	if w.next >= w.topic.end {
		w.park()
	}
	return w
}

// firstAfter returns the number of the first change in the ring that is after a revision, or else the end.
func (h *Recent) firstAfter(revision uint64) uint64 {
	return h.first + uint64(sort.Search(int(h.end-h.first), func(i int) bool { return h.at(h.first+uint64(i)).Revision > revision }))
}

// scan calls visit, without the mutex, for the changes with a revision in (after, until], until it returns
// false. It reports false if the ring lacks some of them, which it may find only midway.
func (h *Recent) scan(after, until uint64, visit func(Change) bool) (kept bool) {
	h.mu.Lock()
	next, end := h.firstAfter(after), h.firstAfter(until)
	kept = after >= h.floor && until <= h.latest
	h.mu.Unlock()
	var buffer [32]Change
	for kept && next < end {
		copied := buffer[:0]
		h.mu.Lock()
		for kept = next >= h.first; kept && next < end && len(copied) < len(buffer); next++ {
			copied = append(copied, *h.at(next))
		}
		h.mu.Unlock()
		for _, c := range copied {
			if !visit(c) {
				return true
			}
		}
	}
	return kept
}

func (h *Recent) unsubscribe(w *watcher) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.topics.remove(w)
}

var errReset = rsm.Errorf(rsm.ErrInterrupted, "this node has loaded another state, as from a snapshot")

// batch is what one read of the ring or of the history found.
type batch struct {
	changes []Change
	// through is the revision through which the watcher now has every change.
	through uint64
	// If more is false, the watcher is woken when there are further changes.
	more bool
	// needs, if not zero, is the size of the next change, for which there was no room.
	needs int
}

// read returns w's next changes. Room, which is at least readBytes, is the most that a single change
// may weigh.
func (h *Recent) read(w *watcher, room int) (b batch, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case w.resets != h.resets:
		return b, errReset
	case w.parked():
		return batch{through: h.latest}, nil
	case w.next < h.first:
		return b, rsm.ErrFellBehind // The reader starts again, from the history.
	}
	for size, stop := 0, min(w.topic.end, w.next+readChanges); w.next < stop; w.next++ {
		c := h.at(w.next)
		if c.Revision <= w.after || !w.topic.covers(c.Key) {
			continue
		}
		if size += c.weight(); len(b.changes) > 0 && size > readBytes {
			break
		} else if size > room {
			return batch{needs: size}, nil
		}
		b.changes = append(b.changes, *c)
	}
	if b.more = w.next < w.topic.end; b.more {
		b.through = h.at(w.next).Revision - 1
		return b, nil
	}
	w.park()
	b.through = h.latest
	return b, nil
}
