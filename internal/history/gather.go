package history

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
)

// This file has one step of a [Mux]: it gathers whole revisions for a cursor, and hands them to its watches.

// gathering is the changes that one step has found for the watches of a cursor.
type gathering struct {
	mux    *Mux
	cursor *cursor
	// The step reads no further than the revision until, and its changes weigh no more than room.
	until uint64
	room  int

	changes   []Change
	concerned []*RangeWatch
	// The changes are complete through this revision. Those from the index whole on are of the next.
	through       uint64
	whole         int
	size, scanned int
	// stopped says that the step ends before until. Needs is then the room to try again with, if
	// not even one revision fits.
	stopped bool
	needs   int
	// floor, if not zero, is that of a history which lacks the cursor's next changes.
	floor uint64
}

// advance moves a cursor some way towards the revision until.
func (m *Mux) advance(ctx context.Context, turn *quota.Turn, r Receiver, c *cursor, until uint64) error {
	if len(c.watches) == 0 {
		c.through = until
		return nil
	}
	defer turn.End()
	var g *gathering
	for room := 2 * readBytes; room > 0; room = g.needs {
		if err := turn.Await(ctx, room); err != nil {
			return err
		}
		g = &gathering{mux: m, cursor: c, until: until, room: room, through: c.through}
		if err := g.gather(); err != nil {
			return err
		}
	}
	turn.Shrink(g.size)
	c.through = g.through
	if g.floor != 0 {
		return g.dropGone(r)
	}
	return g.deliver(r)
}

func (g *gathering) gather() (err error) {
	c := g.cursor
	kept := g.mux.recent.scan(c.through, g.until, func(change Change) bool {
		if g.wants(change.Revision, change.Key, changeOverhead) {
			g.add(change)
		}
		return !g.stopped
	})
	switch {
	case kept:
		c.decode = nil
	case g.scanned > 0: // The ring has moved on. The next step reads the history.
		g.stopped, g.changes = true, g.changes[:g.whole]
	default:
		err = g.mux.read(g.replay)
	}
	if !g.stopped {
		g.through = g.until
	}
	for _, w := range g.concerned {
		w.concerned = false
	}
	return err
}

// replay gathers from the history.
func (g *gathering) replay(view *rsm.View) error {
	log, c := g.mux.log, g.cursor
	switch floor, latest := log.Bounds(view); {
	case latest < g.until:
		return errReset
	case floor > c.through:
		g.stopped, g.floor, g.through = true, floor, min(floor, g.until)
		return nil
	case c.decode == nil:
		c.decode = log.NewDecoder()
	}
	for storedKey, stored := range view.Range(ChangeKey(nil, log.Space, c.through+1, nil), ChangeKey(nil, log.Space, g.until+1, nil)) {
		if revision, key := splitChangeKey(storedKey); g.wants(revision, key, changeOverhead+len(storedKey)+len(stored)) {
			g.add(c.decode(view, revision, bytes.Clone(key), stored))
		}
		if g.stopped {
			break
		}
	}
	// The history has a revision's changes in the order of their keys.
	slices.SortStableFunc(g.changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Order, b.Order))
	})
	return nil
}

// wants is called for each change in turn, with the cost of reading it, and reports whether to add it.
func (g *gathering) wants(revision uint64, key []byte, cost int) (wanted bool) {
	if g.scanned == 0 || revision-1 > g.through {
		g.through, g.whole = revision-1, len(g.changes)
		if g.stopped = g.size >= readBytes || g.scanned > replayWeight; g.stopped {
			return false
		}
	}
	g.scanned += cost
	g.mux.index.visit(key, func(w *RangeWatch) {
		if w.cursor != g.cursor || revision <= w.after {
			return
		}
		if wanted = true; !w.concerned {
			w.concerned, g.concerned = true, append(g.concerned, w)
		}
	})
	return wanted
}

// add keeps a change, or gives up its revision for lack of room. A caller's whole share is room for any revision.
func (g *gathering) add(c Change) {
	if g.size += c.weight(); g.size <= g.room || g.room >= quota.ShareBytes {
		g.changes = append(g.changes, c)
		return
	}
	g.stopped, g.changes = true, slices.Delete(g.changes, g.whole, len(g.changes))
	if g.whole == 0 {
		g.needs = 4 * g.size
	}
}

// deliver gives each watch its changes. It lists them for one watch at a time, so that the memory does not
// grow with the number of watches that share a change.
func (g *gathering) deliver(r Receiver) error {
	byKey := make([]int, len(g.changes))
	for i := range byKey {
		byKey[i] = i
	}
	slices.SortFunc(byKey, func(a, b int) int { return bytes.Compare(g.changes[a].Key, g.changes[b].Key) })
	var places []int
	var own []*Change
	for _, w := range g.concerned {
		from := sort.Search(len(byKey), func(i int) bool { return string(g.changes[byKey[i]].Key) >= w.own.start })
		to := sort.Search(len(byKey), func(i int) bool { return !isBelow(g.changes[byKey[i]].Key, w.own.end) })
		places, own = append(places[:0], byKey[from:to]...), own[:0]
		slices.Sort(places)
		for _, i := range places {
			if c := &g.changes[i]; c.Revision > w.after {
				own = append(own, c)
			}
		}
		if len(own) == 0 {
			continue
		}
		if err := r.Changes(w.id, own); err != nil {
			return err
		}
	}
	return nil
}

// dropGone removes the cursor's watches that need changes from below the floor.
func (g *gathering) dropGone(r Receiver) error {
	for w := range g.cursor.watches {
		if w.after >= g.floor {
			continue
		}
		g.mux.Remove(w)
		if err := r.Gone(w.id, g.floor); err != nil {
			return err
		}
	}
	return nil
}
