package kvsvc

import (
	"fmt"
	"iter"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The history is an undo log: each change is stored under its revision, with the record that it
// replaced. So a read of the present never meets an old version, a put adds one sequential write, and
// the oldest history is deleted as a range.
//
// A key's past is found by following its revisions back from its present record. Skip pointers keep
// that to a few dozen reads however often the key has changed. A key that has been deleted has no
// record to start from, so deletions are also indexed by key: see deletions.go.

// historyProtocol is the protocol from which changes are recorded, and transactions allowed.
const historyProtocol = 2

const (
	// changeFraming is what a stored change weighs besides its key and the record that it replaced.
	changeFraming = 32
	// skipFactor is how many times further each of a record's skips goes than the last.
	skipFactor = 16
)

// storedWeight returns what a change counts for against the retention. A deletion is stored twice: as a
// change, and in the index.
func storedWeight(key, previous []byte, deleted bool) int {
	if deleted {
		return 2*(changeFraming+len(key)) + len(previous)
	}
	return changeFraming + len(key) + len(previous)
}

func changeKey(to []byte, revision uint64, key []byte) []byte {
	return history.ChangeKey(to, changeSpace, revision, key)
}

// succeed makes next the version that follows old. It inherits old's skips, except that skip i points
// at old itself if old's count of rewrites is a multiple of skipFactor^(i+1).
func succeed(next, old *wire.KVRecord) {
	next.Created, next.Rewrites = created(old), old.GetRewrites()+1
	next.Skips = append(next.Skips[:0], old.GetSkips()...)
	for i, n := 0, old.GetRewrites(); n > 0 && n%skipFactor == 0; i, n = i+1, n/skipFactor {
		if i == len(next.GetSkips()) {
			next.Skips = append(next.Skips, 0)
		}
		next.Skips[i] = old.GetRevision()
	}
}

// moment reads the keys as they were at a revision. Its methods return encoded records, and nil for
// a key that was absent.
type moment struct {
	view *rsm.View
	// past is the revision, or zero for the present.
	past uint64
	// passOver, if set, is called with each version that is read and is later than the moment.
	passOver func(key, stored []byte)
	// trail, if set, is given the revision of each change that is followed back, so the earliest is last.
	trail *[]uint64
}

// momentAt returns the keys at a revision, of which zero is the present.
func momentAt(view *rsm.View, revision uint64) (moment, error) {
	if revision == 0 {
		return moment{view: view}, nil
	}
	switch head := readHead(view); {
	case revision > head.GetRevision():
		return moment{}, rsm.Errorf(kvproto.ErrFutureRevision, "revision %d is past the latest, which is %d", revision, head.GetRevision())
	case revision < oldestReadable(head):
		return moment{}, rsm.Errorf(kvproto.ErrHistoryGone, "revision %d is no longer kept, only those from %d on", revision, oldestReadable(head))
	case revision == head.GetRevision():
		return moment{view: view}, nil
	}
	return moment{view: view, past: revision}, nil
}

func (m moment) get(key []byte) []byte {
	stored, _ := m.view.Get(recordKey(key))
	return m.rewind(key, stored)
}

// rewind returns what key held at the moment, given what it holds now.
func (m moment) rewind(key, stored []byte) []byte {
	if m.past == 0 {
		return stored
	}
	record := m.decode(key, stored)
	if stored == nil || created(record) > m.past {
		if stored = m.firstDeleted(key); stored == nil {
			return nil
		}
		if record = m.decode(key, stored); created(record) > m.past {
			return nil
		}
	}
	return m.followBack(key, stored, record)
}

// followBack returns what key held at the moment, given a version that it has had since, with no deletion
// between the two. Record is stored, decoded.
func (m moment) followBack(key, stored []byte, record *wire.KVRecord) []byte {
	for record.GetRevision() > m.past && m.view.Err() == nil {
		earliest := record.GetRevision()
		for _, skip := range record.GetSkips() {
			if skip > m.past {
				earliest = min(earliest, skip)
			}
		}
		if m.trail != nil {
			*m.trail = append(*m.trail, earliest)
		}
		stored = m.replacedAt(earliest, key)
		record = m.decode(key, stored)
	}
	return stored
}

func (m moment) decode(key, stored []byte) *wire.KVRecord {
	record := decodeRecord(m.view, key, stored)
	if m.passOver != nil && record.GetRevision() > m.past {
		m.passOver(key, stored)
	}
	return record
}

// firstDeleted returns the record that the first deletion of key after the moment removed.
func (m moment) firstDeleted(key []byte) []byte {
	for stored := range m.view.Range(deletionKey(key, m.past+1), deletionKey(key, 1<<64-1)) {
		_, revision := splitDeletionKey(stored)
		return m.replacedAt(revision, key)
	}
	return nil
}

// replacedAt returns the record that a change replaced. There must be one.
func (m moment) replacedAt(revision uint64, key []byte) []byte {
	stored, _ := m.view.Get(changeKey(nil, revision, key))
	previous := decodeInto(&wire.KVChange{}, m.view, key, stored).GetPrevious()
	if len(previous) == 0 {
		m.view.Fail(fmt.Errorf("the history is damaged: it lacks what key %s held before revision %d", kvproto.Quote(string(key)), revision))
	}
	return previous
}

// scan yields the keys in a range with their records, which are valid only until the next iteration.
// It also yields, with a nil record, each stored item that it passes over, so that the caller can
// limit the work. For the past, it merges the keys that exist now with the index of deletions.
func (m moment) scan(keys *wire.KVRange, reverse bool) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, stored []byte) bool) {
		if kvproto.IsSingle(keys) {
			yield(keys.GetStart(), m.get(keys.GetStart()))
			return
		}
		var deleted deletionCursor // The present needs no deleted key, so this starts at its end.
		if m.past != 0 {
			pull, stop := iter.Pull2(m.stored(keys, reverse, deletionBound))
			defer stop()
			deleted = deletionCursor{moment: m, reverse: reverse, pull: pull}
			deleted.advance()
		}
		for storedKey, stored := range m.stored(keys, reverse, recordKey) {
			key := storedKey[1:]
			if !deleted.yieldThrough(key, yield) || !yield(key, m.rewind(key, stored)) {
				return
			}
		}
		deleted.yieldThrough(nil, yield)
	}
}

// stored yields what the state has for a range of keys, in the space that bound maps keys to.
func (m moment) stored(keys *wire.KVRange, reverse bool, bound func(key []byte) []byte) iter.Seq2[[]byte, []byte] {
	lower, upper := bound(keys.GetStart()), rsm.PrefixEnd(bound(nil))
	if keys.End != nil {
		upper = bound(keys.GetEnd())
	}
	if reverse {
		return m.view.Backward(lower, upper)
	}
	return m.view.Range(lower, upper)
}
