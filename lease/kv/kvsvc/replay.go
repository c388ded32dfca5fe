package kvsvc

import (
	"bytes"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// replayWeight is about how much of the history one read looks at.
const replayWeight = 1 << 20

// replay is a watcher's cursor in the history.
type replay struct {
	prefix []byte
	// Every change up to and including the revision through has been read. Next is the stored key to
	// go on from, which may be in the middle of the next revision.
	through uint64
	next    []byte
}

func newReplay(prefix []byte, after uint64) replay {
	return replay{prefix, after, changeKey(nil, after+1, nil)}
}

// check returns an error if the history lacks changes that are still to be read.
func (r *replay) check(head *wire.KVHead) error {
	if r.through < floor(head) {
		return rsm.Errorf(kv.ErrHistoryGone, "the changes after revision %d are no longer kept, only those after %d: list the keys again", r.through, floor(head))
	}
	return nil
}

// read is like [recent.read]. If the batch has neither more nor needs, it reaches the latest revision.
func (r *replay) read(view *rsm.View, room int) (b batch, _ error) {
	head := readHead(view)
	if err := r.check(head); err != nil {
		return b, err
	}
	size, scanned := 0, 0
	for storedKey, stored := range view.Range(r.next, changesEnd) {
		revision, key := splitChangeKey(storedKey)
		b.more = scanned > replayWeight
		if scanned += changeOverhead + len(storedKey) + len(stored); !b.more && bytes.HasPrefix(key, r.prefix) {
			c := storedChange(view, revision, bytes.Clone(key), stored)
			switch size += c.weight(); {
			case len(b.changes) > 0 && size > readBytes:
				b.more = true
			case size > room:
				b.needs = size
			default:
				b.changes = append(b.changes, c)
			}
		}
		if b.more || b.needs > 0 {
			r.through, r.next, b.through = revision-1, bytes.Clone(storedKey), revision-1
			return b, nil
		}
	}
	*r, b.through = newReplay(r.prefix, head.GetRevision()), head.GetRevision()
	return b, nil
}

// storedChange decodes a change. The history has only what it replaced, so what it wrote is read
// like any past version.
func storedChange(view *rsm.View, revision uint64, key, stored []byte) change {
	decoded := decodeInto(&wire.KVChange{}, view, key, stored)
	c := change{revision: revision, order: decoded.GetOrder(), key: key, previous: decoded.GetPrevious(), endedLease: lease.ID(decoded.GetEndedLease())}
	if !decoded.GetDeleted() {
		c.record = moment{view, revision}.get(key)
	}
	return c
}
