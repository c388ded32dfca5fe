package history

import (
	"context"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// catchUpSteps is how many steps go to the watches that started in the past, for each that goes to the
// others. It is more than one so that they catch up even if the reader is slower than the writes.
const catchUpSteps = 3

// Mux serves many watches of ranges to one reader, on one goroutine. Unlike a [Feed], it never splits a
// revision, and it goes on from the history after a snapshot or after falling behind the recent changes.
//
// Watches share cursors, so a change is read once however many of them there are, and nothing is queued for
// any. Most are on the live cursor, which skips the changes that the applier has not announced to this mux.
// A watch that starts before that cursor is put on a second one, until that catches up. If it starts before
// the second too, it waits for that one's next pass.
type Mux struct {
	recent *Recent
	log    *Log
	read   rsm.ReadState
	woken  chan struct{}

	// The mutex of recent guards these. They are the first and last revision of the changes that have been
	// announced since the last call of settle. First is zero if there are none.
	first, last uint64

	index                 spans[*RangeWatch]
	live, behind, waiting *cursor
	// due is the revision through which the live cursor has to read before it can skip.
	due uint64
	// ahead has every watch that starts after the live cursor, and some that it has since reached.
	ahead map[*RangeWatch]struct{}
	steps int
}

// cursor is a place in the changes. Its watches have been sent every change up to and including through.
type cursor struct {
	through uint64
	watches map[*RangeWatch]struct{}
	// decode is set while the cursor reads the history.
	decode Decoder
}

func newCursor() *cursor { return &cursor{watches: map[*RangeWatch]struct{}{}} }

func (c *cursor) add(w *RangeWatch) { w.cursor, c.watches[w] = c, struct{}{} }

// RangeWatch is one watch of a [Mux].
type RangeWatch struct {
	id     int64
	after  uint64
	cursor *cursor
	// concerned says that the step under way has found a change for it.
	concerned bool
	// It is in the index of its mux, and in that of all muxes.
	own    span[*RangeWatch]
	shared span[*Mux]
}

// Receiver is given what a [Mux] reads. Its methods may remove the watch that they are called for.
type Receiver interface {
	// Changes is given all the changes that a watch has in one or more revisions, in the order in which they were
	// made. It must not keep the slice.
	Changes(id int64, changes []*Change) error
	// Gone says that a watch has been removed, because the history has only the changes after floor.
	Gone(id int64, floor uint64) error
}

// NewMux returns a mux with no watch, whose changes come from h and, before those, from log. The caller
// must close it.
func (h *Recent) NewMux(log *Log, read rsm.ReadState) *Mux {
	m := &Mux{
		recent: h, log: log, read: read, woken: make(chan struct{}, 1),
		live: newCursor(), behind: newCursor(), waiting: newCursor(), ahead: map[*RangeWatch]struct{}{},
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.muxes.open(m)
	return m
}

// Close removes every watch.
func (m *Mux) Close() {
	for _, c := range []*cursor{m.live, m.behind, m.waiting} {
		for w := range c.watches {
			m.Remove(w)
		}
	}
	m.recent.mu.Lock()
	defer m.recent.mu.Unlock()
	m.recent.muxes.close(m)
}

// Add starts a watch of the changes after a revision, which may be in the future. The [Receiver] knows it by id.
func (m *Mux) Add(id int64, keys *wire.KVRange, after uint64) *RangeWatch {
	start, end := string(keys.GetStart()), string(keys.GetEnd())
	w := &RangeWatch{id: id, after: after, shared: span[*Mux]{start: start, end: end, value: m}}
	w.own = span[*RangeWatch]{start: start, end: end, value: w}
	m.index.add(&w.own)

	m.recent.mu.Lock()
	m.settle()
	m.recent.muxes.index.add(&w.shared)
	m.due = m.recent.latest // The changes so far were announced without regard to w.
	m.recent.mu.Unlock()

	switch {
	case after > m.live.through:
		m.ahead[w] = struct{}{}
		m.live.add(w)
	case after == m.live.through:
		m.live.add(w)
	case after >= m.behind.through && len(m.behind.watches) > 0:
		m.behind.add(w)
	default:
		if after < m.waiting.through || len(m.waiting.watches) == 0 {
			m.waiting.through, m.waiting.decode = after, nil
		}
		m.waiting.add(w)
	}
	return w
}

// Remove ends a watch. It may be repeated.
func (m *Mux) Remove(w *RangeWatch) {
	if w.cursor == nil {
		return
	}
	delete(w.cursor.watches, w)
	delete(m.ahead, w)
	w.cursor = nil
	m.index.remove(&w.own)
	m.recent.mu.Lock()
	defer m.recent.mu.Unlock()
	m.recent.muxes.index.remove(&w.shared)
}

// Settle moves the watches past the changes that concern none of them, which do not wake the mux.
func (m *Mux) Settle() {
	m.recent.mu.Lock()
	defer m.recent.mu.Unlock()
	m.settle()
}

// settle takes the announcements, and skips what precedes them. The caller holds the mutex of recent.
func (m *Mux) settle() {
	quiet := m.recent.latest
	if m.first != 0 {
		quiet = m.first - 1
	}
	if m.live.through >= m.due {
		m.live.through = max(m.live.through, quiet)
	}
	if m.first != 0 {
		m.due, m.first = m.last, 0
	}
}

// Step reads some changes and gives them to r. If more is false, there are none until [Mux.Woken] says so.
//
// The changes count against turn until Step returns. It waits for the turn only while it holds none of them.
func (m *Mux) Step(ctx context.Context, turn *quota.Turn, r Receiver) (more bool, _ error) {
	m.Settle()
	if len(m.behind.watches) == 0 {
		m.behind, m.waiting = m.waiting, m.behind
	}
	m.steps++
	switch isDue, isBehind := m.live.through < m.due, len(m.behind.watches) > 0; {
	case isDue && (!isBehind || m.steps%(catchUpSteps+1) == 0):
		return true, m.advance(ctx, turn, r, m.live, m.due)
	case !isBehind:
		return false, nil
	}
	err := m.advance(ctx, turn, r, m.behind, m.live.through)
	if m.behind.through == m.live.through {
		for w := range m.behind.watches {
			m.live.add(w)
		}
		m.behind = newCursor()
	}
	return true, err
}

// Woken returns a channel that has a value when [Mux.Step] may have more to do.
func (m *Mux) Woken() <-chan struct{} { return m.woken }

// Progress returns a revision through which every watch has been sent its changes, if there is one of at
// least atLeast. If not, further steps lead there once that revision has been published.
func (m *Mux) Progress(atLeast uint64) (through uint64, ok bool) {
	if m.live.through >= atLeast {
		return m.live.through, len(m.behind.watches)+len(m.waiting.watches) == 0
	}
	m.recent.mu.Lock()
	defer m.recent.mu.Unlock()
	if m.recent.latest > m.live.through {
		rsm.Poke(m.woken)
	} else {
		m.recent.muxes.eager[m] = struct{}{}
	}
	return 0, false
}

// HasFuture reports whether some watch starts after the revision that [Mux.Progress] returns.
func (m *Mux) HasFuture() bool {
	for w := range m.ahead {
		if w.after > m.live.through {
			return true
		}
		delete(m.ahead, w)
	}
	return false
}

// ProgressOf returns the revision through which a watch has been sent its changes, unless it is still catching
// up or starts in the future.
func (m *Mux) ProgressOf(w *RangeWatch) (through uint64, ok bool) {
	return m.live.through, w.cursor == m.live && w.after <= m.live.through
}

// muxes is the applier's side of every [Mux]. The mutex of [Recent] guards it.
type muxes struct {
	index spans[*Mux]
	// eager has those that are to be woken by the next revision, whatever its keys.
	all, eager map[*Mux]struct{}
}

func (ms *muxes) open(m *Mux) {
	if ms.all == nil {
		ms.all, ms.eager = map[*Mux]struct{}{}, map[*Mux]struct{}{}
	}
	ms.all[m] = struct{}{}
}

func (ms *muxes) close(m *Mux) {
	delete(ms.all, m)
	delete(ms.eager, m)
}

// announce tells of a change the muxes that watch its key.
func (ms *muxes) announce(key []byte, revision uint64) {
	ms.index.visit(key, func(m *Mux) { m.announce(revision, revision) })
}

// announceUnknown tells every mux that any key may have changed in a span of revisions.
func (ms *muxes) announceUnknown(first, last uint64) {
	for m := range ms.all {
		m.announce(first, last)
	}
}

func (ms *muxes) wakeEager() {
	for m := range ms.eager {
		rsm.Poke(m.woken)
	}
	clear(ms.eager)
}

func (m *Mux) announce(first, last uint64) {
	if m.last = last; m.first == 0 {
		m.first = first
		rsm.Poke(m.woken)
	}
}
