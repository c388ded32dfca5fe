package history

import (
	"bytes"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
)

// replayWeight is about how much of the history one read looks at.
const replayWeight = 1 << 20

// replay is a watcher's cursor in the history.
type replay struct {
	log    *Log
	decode Decoder
	prefix []byte
	// Every change up to and including the revision through has been read. Next is the stored key to
	// go on from, which may be in the middle of the next revision.
	through uint64
	next    []byte
}

func newReplay(log *Log, prefix []byte, after uint64) replay {
	return replay{log, log.NewDecoder(), prefix, after, ChangeKey(nil, log.Space, after+1, nil)}
}

// check returns the latest revision, or an error if the history lacks changes that are still to be read.
func (r *replay) check(view *rsm.View) (latest uint64, _ error) {
	floor, latest := r.log.Bounds(view)
	if r.through < floor {
		return 0, rsm.Errorf(kvproto.ErrHistoryGone, "the changes after %s %d are no longer kept, only those after %d: list the keys again", r.log.Unit, r.through, floor)
	}
	return latest, nil
}

// read is like [Recent.read]. If the batch has neither more nor needs, it reaches the latest revision.
func (r *replay) read(view *rsm.View, room int) (b batch, _ error) {
	latest, err := r.check(view)
	if err != nil {
		return b, err
	}
	size, scanned := 0, 0
	for storedKey, stored := range view.Range(r.next, r.log.end()) {
		revision, key := splitChangeKey(storedKey)
		b.more = scanned > replayWeight
		if scanned += changeOverhead + len(storedKey) + len(stored); !b.more && bytes.HasPrefix(key, r.prefix) {
			c := r.decode(view, revision, bytes.Clone(key), stored)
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
	*r, b.through = newReplay(r.log, r.prefix, latest), latest
	return b, nil
}
