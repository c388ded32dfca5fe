package kvsvc

import (
	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxTrails is how many keys one replay remembers its way through.
const maxTrails = 128

// replayer decodes the stored changes for one watch, in the order of their revisions. The history has only
// what a change replaced, so what it wrote is read like any past version.
//
// From the present, that takes dozens of reads for each change of a busy key. So the replayer keeps the trail of
// such a key: the revisions of the later changes that it has followed back. The key's next change is read from
// the nearest of those, which takes two reads on average.
type replayer struct{ trails map[string][]uint64 }

func newReplayer() history.Decoder { return new(replayer).decode }

func (r *replayer) decode(view *rsm.View, revision uint64, key, stored []byte) history.Change {
	decoded := decodeInto(&wire.KVChange{}, view, key, stored)
	c := history.Change{Revision: revision, Order: decoded.GetOrder(), Key: key, Previous: decoded.GetPrevious(), EndedLease: decoded.GetEndedLease()}
	if !decoded.GetDeleted() {
		c.Record = r.written(view, revision, key)
	}
	return c
}

// written returns the record that the put at a revision wrote.
func (r *replayer) written(view *rsm.View, revision uint64, key []byte) (stored []byte) {
	trail, kept := r.trails[string(key)]
	for len(trail) > 0 && trail[len(trail)-1] <= revision {
		trail = trail[:len(trail)-1]
	}
	m := moment{view: view, past: revision, trail: &trail}
	if len(trail) == 0 {
		stored = m.get(key)
	} else {
		stored = m.replacedAt(trail[len(trail)-1], key)
		stored = m.followBack(key, stored, m.decode(key, stored))
	}
	switch {
	case len(trail) <= 1: // The next change is no nearer by it.
		delete(r.trails, string(key))
	case r.trails == nil:
		r.trails = map[string][]uint64{string(key): trail}
	case kept || len(r.trails) < maxTrails:
		r.trails[string(key)] = trail
	}
	return stored
}
