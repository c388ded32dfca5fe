package history

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
)

// weights are the records of a trial's changes. Only their capacity matters, which fills a step or the ring.
var weights = [][]byte{nil, nil, make([]byte, 0, readBytes/2), make([]byte, 0, 3*readBytes), make([]byte, 0, recentBytes/3)}

// muxTrial is a service with a mux, and a model of what each watch is owed.
type muxTrial struct {
	t             *rapid.T
	recent        Recent
	state         rsmtest.State
	mux           *Mux
	changes       []Change
	floor, latest uint64
	watches       map[int64]*modelWatch
	nextID        int64
	// awake says that the reader has a reason to step, other than the mux's channel.
	awake bool
}

type modelWatch struct {
	source *RangeWatch
	keys   *wire.KVRange
	// after is the revision of its last change, or else its start.
	after uint64
}

func newMuxTrial(t *rapid.T) *muxTrial {
	m := &muxTrial{t: t, watches: map[int64]*modelWatch{}}
	decode := func(_ *rsm.View, revision uint64, key, stored []byte) Change {
		return Change{Revision: revision, Key: key, Order: uint32(stored[0]), Record: weights[stored[1]]}
	}
	log := &Log{Space: 'c', Bounds: func(*rsm.View) (uint64, uint64) { return m.floor, m.latest }, NewDecoder: func() Decoder { return decode }}
	m.mux = m.recent.NewMux(log, func(read func(*rsm.View) error) error { return read(rsm.NewView(&m.state, rsm.KV, 0)) })
	return m
}

var trialKeys = rapid.SliceOfN(rapid.ByteRange('a', 'c'), 1, 2)

// store commits a revision, and returns its changes.
func (m *muxTrial) store() []Change {
	m.latest += rapid.Uint64Range(1, 2).Draw(m.t, "gap")
	first := len(m.changes)
	for i, key := range rapid.SliceOfNDistinct(trialKeys, 1, 4, func(key []byte) string { return string(key) }).Draw(m.t, "keys") {
		weight := rapid.IntRange(0, len(weights)-1).Draw(m.t, "weight")
		m.changes = append(m.changes, Change{Revision: m.latest, Order: uint32(i), Key: key, Record: weights[weight]})
		_ = m.state.Set(ChangeKey([]byte{byte(rsm.KV)}, 'c', m.latest, key), []byte{byte(i), byte(weight)})
	}
	return m.changes[first:]
}

func (m *muxTrial) add() {
	w := &modelWatch{keys: &wire.KVRange{Start: trialKeys.Draw(m.t, "start")}, after: rapid.Uint64Range(m.floor, m.latest+2).Draw(m.t, "after")}
	if end := trialKeys.Draw(m.t, "end"); string(end) > string(w.keys.GetStart()) {
		w.keys.End = end
	} else if rapid.Bool().Draw(m.t, "single") {
		w.keys.End = slices.Concat(w.keys.GetStart(), []byte{0})
	}
	m.nextID++
	w.source, m.watches[m.nextID], m.awake = m.mux.Add(m.nextID, w.keys, w.after), w, true
}

// owed describes the changes that a watch has yet to get, up to and including a revision.
func (m *muxTrial) owed(w *modelWatch, through uint64) (all string) {
	for _, c := range m.changes {
		if w.after < c.Revision && c.Revision <= through && kvproto.Contains(w.keys, c.Key) {
			all += fmt.Sprintf("%s@%d ", c.Key, c.Revision)
		}
	}
	return all
}

func (m *muxTrial) Changes(id int64, changes []*Change) error {
	w, got, last := m.watches[id], "", changes[len(changes)-1].Revision
	for _, c := range changes {
		got += fmt.Sprintf("%s@%d ", c.Key, c.Revision)
	}
	if want := m.owed(w, last); got != want {
		m.t.Fatalf("watch %d got %q, want %q", id, got, want)
	}
	w.after = last
	return nil
}

func (m *muxTrial) Gone(id int64, floor uint64) error {
	if floor != m.floor || m.watches[id].after >= floor {
		m.t.Fatalf("watch %d, which is at %d, is told of the floor %d, which is %d", id, m.watches[id].after, floor, m.floor)
	}
	delete(m.watches, id)
	return nil
}

// step takes a step if the reader has a reason to, and checks what the mux then says of its progress.
func (m *muxTrial) step() (stepped bool) {
	select {
	case <-m.mux.Woken():
	default:
		if !m.awake {
			return false
		}
	}
	var err error
	if m.awake, err = m.mux.Step(m.t.Context(), nil, m); err != nil {
		m.t.Fatal(err)
	}
	through, ok := m.mux.Progress(0)
	for id, w := range m.watches {
		own, live := m.mux.ProgressOf(w.source)
		if ok && (m.owed(w, through) != "" || w.after > through && !m.mux.HasFuture()) || live && (m.owed(w, own) != "" || w.after > own) {
			m.t.Fatalf("progress is %d, while watch %d is at %d and is owed %q", through, id, w.after, m.owed(w, through))
		}
	}
	return true
}

func (m *muxTrial) drain() {
	for m.step() {
	}
	for id, w := range m.watches {
		if owed := m.owed(w, m.latest); owed != "" {
			m.t.Fatalf("the mux sleeps, and watch %d is owed %q", id, owed)
		}
	}
}

func TestMuxGivesEachWatchItsChangesOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMuxTrial(t)
		for _, action := range rapid.SliceOfN(rapid.SampledFrom([]byte("wwwwWaaarsssssdTS")), 40, 120).Draw(t, "actions") {
			switch action {
			case 'w', 'W':
				changes := m.store()
				if action == 'W' { // The disk has a revision before the ring does.
					m.add()
					m.step()
				}
				m.recent.Publish(len(changes), func(i int) Change { return changes[i] })
			case 'a':
				m.add()
			case 'r':
				if ids := slices.Sorted(maps.Keys(m.watches)); len(ids) > 0 {
					id := rapid.SampledFrom(ids).Draw(t, "removed")
					m.mux.Remove(m.watches[id].source)
					delete(m.watches, id)
				}
			case 's':
				m.step()
			case 'd':
				m.drain()
			case 'T':
				m.floor = rapid.Uint64Range(m.floor, m.latest).Draw(t, "floor")
			case 'S': // A snapshot brings a revision that is never published.
				m.store()
				m.recent.Reset(m.latest)
			}
		}
		m.drain()
		m.mux.Settle()
		if through, ok := m.mux.Progress(m.latest); !ok || through != m.latest {
			t.Fatalf("at revision %d, an idle mux has reached %d: %v", m.latest, through, ok)
		}
		if m.mux.Close(); m.recent.muxes.index.root != nil || len(m.recent.muxes.all) > 0 {
			t.Fatal("a closed mux is still known to the applier")
		}
	})
}

func (n *span[V]) depth() int {
	if n == nil {
		return 0
	}
	return 1 + max(n.left.depth(), n.right.depth())
}

func TestChangeWakesOnlyTheMuxesThatWatchItOrAwaitProgress(t *testing.T) {
	var h Recent
	muxes := make([]*Mux, 2000)
	for i := range muxes {
		muxes[i] = h.NewMux(nil, nil)
		muxes[i].Add(0, &wire.KVRange{Start: fmt.Appendf(nil, "%04d", i), End: fmt.Appendf(nil, "%04d", i+2)}, 0)
	}
	if depth := h.muxes.index.root.depth(); depth > 60 {
		t.Errorf("ranges that were added in order make a tree of depth %d", depth)
	}
	if _, ok := muxes[5].Progress(1); ok {
		t.Error("there is progress to a revision that has not been published")
	}
	h.Publish(1, func(int) Change { return Change{Revision: 1, Key: []byte("1000")} })
	var woken []int
	for i, m := range muxes {
		if len(m.Woken()) > 0 {
			woken = append(woken, i)
		}
	}
	if want := []int{5, 999, 1000}; !slices.Equal(woken, want) {
		t.Errorf("woken %v, want %v", woken, want)
	}
}

func TestScanReportsThatTheRingMovedOnBeneathIt(t *testing.T) {
	var h Recent
	const n = 100
	h.Publish(n, func(int) Change { return Change{Revision: 1} })
	visited := 0
	kept := h.scan(0, 1, func(c Change) bool {
		if visited++; c.Revision != 1 {
			t.Fatalf("change %d is of revision %d", visited, c.Revision)
		}
		h.Publish(1, func(int) Change { return Change{Revision: h.latest + 1, Record: weights[len(weights)-1]} })
		return true
	})
	if kept || visited == n {
		t.Errorf("the scan visited %d of %d changes, and reports that all were kept: %v", visited, n, kept)
	}
}
