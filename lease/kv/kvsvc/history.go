package kvsvc

import (
	"sort"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

const (
	// historyBytes bounds the history, apart from its latest transaction. That
	// is kept whole, so that no transaction is too large to be watched.
	historyBytes = 8 << 20
	// changeOverhead is a change's place in a ring that may be half empty.
	changeOverhead = 128

	// A read stops after this many changes or bytes. The first bounds how long the
	// applier can wait for it, and the second what a stalled watcher holds.
	readChanges = 1024
	readBytes   = 128 << 10
)

// change is one put or delete. Its slices are allocations of their own that the
// write made anyway, so keeping them copies nothing and pins no log entry. They are
// never modified.
type change struct {
	revision   uint64
	key        []byte
	record     []byte // Nil for a delete.
	endedLease lease.ID
}

func (c *change) weight() int { return changeOverhead + cap(c.key) + cap(c.record) }

// history holds the latest changes, once, for all watchers.
//
// The applier appends, and each watcher reads on its own goroutine, at its own
// pace, from its own cursor. Nothing is queued for a watcher, so one that stalls
// costs nothing, and finds that its cursor has dropped out of the ring. A watcher
// that has read all that concerns it is parked, with no cursor, until the applier
// meets a change under its prefix. So other keys' traffic neither wakes it nor
// leaves it behind.
type history struct {
	mu sync.Mutex // Guards what follows, with the topics and watchers. Nobody waits while holding it.

	// Changes are numbered as they come. Those in [first, end) are in the ring,
	// whose length is a power of two.
	ring       []change
	first, end uint64
	bytes      int

	// The ring has every change with a revision in (floor, latest].
	floor, latest uint64
	// restarts counts the states that have been loaded. A watcher lasts for one.
	restarts int

	topics topics
}

func (h *history) at(n uint64) *change { return &h.ring[n&uint64(len(h.ring)-1)] }

// restart forgets everything before a state whose latest change has the given revision.
func (h *history) restart(revision uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ring, h.first, h.bytes = nil, h.end, 0
	h.floor, h.latest = revision, revision
	h.restarts++
	for _, t := range h.topics.byPrefix {
		t.rouse(h.end)
	}
}

// publish appends the changes of one transaction.
func (h *history) publish(changes []change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range changes {
		h.bytes += changes[i].weight()
	}
	for ; h.bytes > historyBytes && h.first < h.end; h.first++ {
		oldest := h.at(h.first)
		h.bytes, h.floor = h.bytes-oldest.weight(), oldest.revision
		*oldest = change{}
	}
	for _, c := range changes {
		if h.end-h.first == uint64(len(h.ring)) {
			h.grow()
		}
		*h.at(h.end), h.latest = c, c.revision
		h.topics.announce(c.key, h.end)
		h.end++
	}
}

func (h *history) grow() {
	ring := make([]change, max(16, 2*len(h.ring)))
	for n := h.first; n < h.end; n++ {
		ring[n&uint64(len(ring)-1)] = *h.at(n)
	}
	h.ring = ring
}

// join adds a watcher of the changes after a revision, or with nil of those to
// come, and returns the revision that it starts after.
func (h *history) join(prefix string, after *uint64) (*watcher, uint64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	start := h.latest
	if after != nil {
		start = *after
	}
	switch {
	case start < h.floor:
		return nil, 0, rsm.Errorf(kv.ErrHistoryGone,
			"the changes after revision %d are no longer kept, only those after %d: list the keys again", start, h.floor)
	case start > h.latest:
		// The replica has caught up, so this is not a revision of its past.
		return nil, 0, rsm.Errorf(kv.ErrHistoryGone,
			"revision %d is unknown to this cluster, whose latest is %d: list the keys again", start, h.latest)
	}
	seen := sort.Search(int(h.end-h.first), func(i int) bool { return h.at(h.first+uint64(i)).revision > start })
	w := &watcher{next: h.first + uint64(seen), restarts: h.restarts, roused: make(chan struct{}, 1)}
	h.topics.add(prefix, w, h.end)
	if w.next >= w.topic.end {
		w.park()
	}
	return w, start, nil
}

func (h *history) leave(w *watcher) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.topics.remove(w)
}

var (
	errRestarted = rsm.Errorf(rsm.ErrInterrupted, "this node has loaded another state, as from a snapshot")
	errTooSlow   = rsm.Errorf(kv.ErrHistoryGone, "the watcher fell more than 8 MiB of changes behind: list the keys again")
)

// read returns w's next changes, and the revision through which it has now had
// them all. Unless it says that there may be more, w is roused when there are.
func (h *history) read(w *watcher) (changes []change, through uint64, more bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case w.restarts != h.restarts:
		return nil, 0, false, errRestarted
	case w.parked():
		return nil, h.latest, false, nil
	case w.next < h.first:
		return nil, 0, false, errTooSlow
	}
	for size, stop := 0, min(w.topic.end, w.next+readChanges); w.next < stop && size < readBytes; w.next++ {
		if c := h.at(w.next); w.topic.covers(c.key) {
			changes, size = append(changes, *c), size+c.weight()
		}
	}
	if w.next < w.topic.end {
		return changes, h.at(w.next).revision - 1, true, nil
	}
	w.park()
	return changes, h.latest, false, nil
}
