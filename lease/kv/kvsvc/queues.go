package kvsvc

import (
	"cmp"
	"slices"
	"sync"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// queues is an index, in memory, of the keys of every lock and election, in the order of their
// revisions. The state is in key order, so finding a key's place there would mean reading its whole
// queue, and stepping over every deleted key that is not yet compacted away.
//
// The index is derived from the keys, so it is not replicated, and it covers those of any client.
// The applier updates it after each commit, and after the recent changes. So a watch can always start at a
// revision that the index reports.
type queues struct {
	mu       sync.RWMutex // Guards what follows, and every queue and place.
	revision uint64       // Of the latest change to any key.
	byPrefix map[string]*queue
	byKey    map[string]*place
}

// queue is a doubly linked list that is never empty.
type queue struct {
	first, last *place
	length      int
}

// place is one key in a queue.
type place struct {
	key           string
	revision      uint64
	ahead, behind *place
}

func (p *place) entry() *wire.KVEntry {
	return &wire.KVEntry{Key: []byte(p.key), Record: &wire.KVRecord{Revision: p.revision}}
}

// load rebuilds the index from a state.
func (qs *queues) load(view *rsm.View) {
	var places []*place
	for _, root := range kvproto.QueueRoots {
		for key, stored := range view.Prefix(recordKey([]byte(root))) {
			if key = key[1:]; kvproto.QueueOf(key) != nil {
				places = append(places, &place{key: string(key), revision: decodeRecord(view, key, stored).GetRevision()})
			}
		}
	}
	slices.SortStableFunc(places, func(a, b *place) int { return cmp.Compare(a.revision, b.revision) })

	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.revision, qs.byPrefix, qs.byKey = readHead(view).GetRevision(), map[string]*queue{}, map[string]*place{}
	for _, p := range places {
		qs.push(kvproto.QueueOf([]byte(p.key)), p)
	}
}

// update applies the changes of one transaction. A key that is put again goes to the back.
func (qs *queues) update(changes []change) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, c := range changes {
		qs.revision = c.revision
		prefix := kvproto.QueueOf(c.key)
		if prefix == nil {
			continue
		}
		if old := qs.byKey[string(c.key)]; old != nil {
			qs.remove(prefix, old)
		}
		if c.record != nil {
			qs.push(prefix, &place{key: string(c.key), revision: c.revision})
		}
	}
}

func (qs *queues) push(prefix []byte, p *place) {
	q := qs.byPrefix[string(prefix)]
	if q == nil {
		q = &queue{first: p}
		qs.byPrefix[string(prefix)] = q
	} else {
		p.ahead, q.last.behind = q.last, p
	}
	q.last, qs.byKey[p.key] = p, p
	q.length++
}

func (qs *queues) remove(prefix []byte, p *place) {
	q := qs.byPrefix[string(prefix)]
	if p.ahead == nil {
		q.first = p.behind
	} else {
		p.ahead.behind = p.behind
	}
	if p.behind == nil {
		q.last = p.ahead
	} else {
		p.behind.ahead = p.ahead
	}
	delete(qs.byKey, p.key)
	if q.length--; q.length == 0 {
		delete(qs.byPrefix, string(prefix))
	}
}

// placeOf answers [wire.KVQuery.PlaceOf].
func (qs *queues) placeOf(key []byte, page *wire.KVPage) {
	qs.mu.RLock()
	defer qs.mu.RUnlock()
	page.Revision = qs.revision
	for p := qs.byKey[string(key)]; p != nil && len(page.GetEntries()) < 2; p = p.ahead {
		page.Entries = append(page.Entries, p.entry())
	}
}

// front answers [wire.KVQuery.Front]. The values come from view, which may be a commit ahead of
// the index or behind it.
func (qs *queues) front(view *rsm.View, prefix []byte, limit int, page *wire.KVPage) error {
	qs.frontKeys(prefix, limit, page)
	size := 0
	for i, e := range page.GetEntries() {
		stored, _ := view.Get(recordKey(e.GetKey()))
		if size += len(e.GetKey()) + len(stored); i > 0 && size > kvproto.MaxAnswerBytes {
			page.Entries, page.More = page.GetEntries()[:1], true
			break
		}
		record := decodeRecord(view, e.GetKey(), stored)
		if record.GetRevision() != e.GetRecord().GetRevision() {
			return cmp.Or(view.Err(), kvproto.ErrQueueMoved)
		}
		e.Record = record
	}
	return nil
}

func (qs *queues) frontKeys(prefix []byte, limit int, page *wire.KVPage) {
	qs.mu.RLock()
	defer qs.mu.RUnlock()
	page.Revision = qs.revision
	q := qs.byPrefix[string(prefix)]
	if q == nil {
		return
	}
	page.Entries, page.More = []*wire.KVEntry{q.first.entry()}, q.length > limit
	for p := q.first.behind; p != nil && !page.GetMore(); p = p.behind {
		page.Entries = append(page.Entries, p.entry())
	}
}

// unchangedThrough returns the latest revision through which key is known not to have changed
// since the revision after.
func (qs *queues) unchangedThrough(key []byte, after uint64) uint64 {
	qs.mu.RLock()
	defer qs.mu.RUnlock()
	if p := qs.byKey[string(key)]; p != nil && p.revision <= after {
		return max(qs.revision, after)
	}
	return after
}
