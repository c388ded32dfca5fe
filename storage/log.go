package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Log is the Raft log and hard state. Its reading methods keep the contract of
// [raft.Storage], bare sentinels included, and never wait for a write.
//
// Writers take turns. Each first removes from memory what it will delete or
// overwrite, then writes, and only then adds to memory what it wrote. So the
// database always has every entry that memory lists, and an iterator that is
// opened under mu finds them, whatever is written meanwhile.
type Log struct {
	db    *pebble.DB
	guard *closeGuard
	fault *stickyError
	state *State
	disk  *failStopFS

	// writing is held for the whole of a write. It guards stored, the hard
	// state as the database has it, and mark with its file.
	writing  chanMutex
	stored   hardState
	mark     syncedMark
	markFile *markFile
	// unnumbered is true if the log was opened with a WAL that had an unnumbered batch.
	unnumbered bool

	// mu guards the rest, and is never held while the disk works. Only the
	// writer changes these fields, so it may read them without mu.
	mu    sync.Mutex
	hard  hardState
	meta  logMeta
	cache entryCache
}

// load reads the whole log, which also verifies its checksums.
func (l *Log) load() error {
	m, h := &l.meta, &l.stored
	err := cmp.Or(
		getNumbers(l.db, baseKey, &m.base, &m.baseTerm),
		getNumbers(l.db, hardStateKey, &h.term, &h.vote, &h.commit),
		getNumbers(l.db, writeNumberKey, &l.mark.writes, new(uint64)))
	if err != nil {
		return err
	}
	l.hard = l.stored
	it, err := l.db.NewIter(&pebble.IterOptions{LowerBound: entryKey(m.base + 1), UpperBound: []byte(entriesEnd)})
	if err != nil {
		return err
	}
	err = visitEntries(it, m.base+1, func(term uint64, entry []byte) error {
		m.add(term, len(entry))
		return nil
	})
	return errors.Join(err, it.Close())
}

// HardState returns the latest hard state, which is empty for a blank log.
func (l *Log) HardState() *raftpb.HardState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hard.proto()
}

// FirstIndex returns the index of the first entry, or of the next if there is none.
func (l *Log) FirstIndex() (uint64, error) {
	return l.readMeta(func() (uint64, error) { return l.meta.base + 1, nil })
}

// LastIndex returns the index of the last entry, or FirstIndex-1 if there is none.
func (l *Log) LastIndex() (uint64, error) {
	return l.readMeta(func() (uint64, error) { return l.meta.last(), nil })
}

// Term returns the term of entry i, for i from FirstIndex-1 to LastIndex.
func (l *Log) Term(i uint64) (uint64, error) {
	return l.readMeta(func() (uint64, error) { return l.meta.term(i) })
}

// readMeta calls read with mu held, unless the log is closed.
func (l *Log) readMeta(read func() (uint64, error)) (uint64, error) {
	if l.guard.isClosed() {
		return 0, errClosed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return read()
}

// Tail returns the first index of the longest suffix of the log that is within
// both limits, or LastIndex+1 if none is. It answers from memory.
func (l *Log) Tail(entries int, bytes int64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.meta.suffix(entries, bytes)
}

// Entries returns as many of the entries in [lo, hi) as fit in maxSize, and at
// least one. The slice is the caller's; the entries must not be changed.
func (l *Log) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	if !l.guard.enterIfOpen() {
		return nil, errClosed
	}
	defer l.guard.leave()
	older, n, recent, err := l.find(lo, hi, maxSize)
	if older == nil {
		return recent, err
	}
	entries, err := readEntries(older, lo, n)
	if err := l.fault.check(errors.Join(err, older.Close())); err != nil {
		return nil, err
	}
	return append(entries, recent...), nil
}

// find returns the wanted entries that are in memory and, if n more come
// before those, an iterator over them.
func (l *Log) find(lo, hi, maxSize uint64) (older *pebble.Iterator, n uint64, recent []*raftpb.Entry, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case lo <= l.meta.base:
		return nil, 0, nil, raft.ErrCompacted
	case lo > hi || hi > l.meta.last()+1:
		return nil, 0, nil, raft.ErrUnavailable
	case lo == hi:
		return nil, 0, nil, nil
	}
	hi = l.meta.fit(lo, hi, maxSize)
	recent = l.cache.slice(lo, hi)
	if n = hi - lo - uint64(len(recent)); n > 0 {
		older, err = l.db.NewIter(&pebble.IterOptions{LowerBound: entryKey(lo), UpperBound: entryKey(lo + n)})
	}
	return older, n, recent, err
}

// write runs op as the log's only writer.
func (l *Log) write(op func(*pebble.Batch) error) error {
	if err := l.guard.enter(); err != nil {
		return err
	}
	defer l.guard.leave()
	l.writing.lock()
	defer l.writing.unlock()
	if err := l.fault.err(); err != nil {
		return err
	}
	b := l.db.NewBatch()
	defer func() { _ = b.Close() }()
	return op(b)
}

// publish changes what readers see.
func (l *Log) publish(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// Append durably stores hs, unless it is nil or empty, and entries, in one
// step. The entries must be consecutive and leave no gap; they replace any at
// or after their first index. The log keeps them, and never changes them.
//
// The commit index may be past the end of the log. What a restart then finds is
// the part of it that is sure to describe entries in the log.
func (l *Log) Append(hs *raftpb.HardState, entries []*raftpb.Entry) error {
	return l.write(func(b *pebble.Batch) error {
		entries, err := l.meta.checkAppend(entries)
		if err != nil {
			return err
		}
		last, lastTerm := l.meta.last(), l.meta.lastTerm()
		sizes := make([]int, len(entries))
		for i, e := range entries {
			if sizes[i], err = putEntry(b, e); err != nil {
				return fmt.Errorf("encode entry %d: %w", e.GetIndex(), err)
			}
			last, lastTerm = e.GetIndex(), e.GetTerm()
		}
		if last < l.meta.last() {
			err = b.DeleteRange(entryKey(last+1), entryKey(l.meta.last()+1), nil)
		}
		hard := l.nextHardState(hs)
		if len(entries) > 0 && entries[0].GetIndex() <= l.meta.last() {
			l.publish(func() {
				l.meta.dropAfter(entries[0].GetIndex() - 1)
				l.cache.dropAfter(entries[0].GetIndex() - 1)
			})
		}
		if err := l.fault.check(errors.Join(err, l.sync(b, hard, last, lastTerm))); err != nil {
			return err
		}
		l.publish(func() {
			l.hard = hard
			for i, e := range entries {
				l.meta.add(e.GetTerm(), sizes[i])
			}
			l.cache.add(entries)
		})
		return nil
	})
}

// Reset durably drops the whole log, which then starts after the entry with the
// given index and term, and stores hs unless it is nil or empty.
//
// The state must have reached index already, or a crash would leave a gap
// between the two. Reset flushes it if need be.
func (l *Log) Reset(index, term uint64, hs *raftpb.HardState) error {
	defer l.state.pacer.suspend()()
	if err := l.state.ensureDurable(context.Background(), index); err != nil {
		return err
	}
	return l.write(func(b *pebble.Batch) error {
		err := errors.Join(
			b.DeleteRange([]byte(entryPrefix), []byte(entriesEnd), nil),
			b.Set([]byte(baseKey), appendNumbers(nil, index, term), nil))
		hard := l.nextHardState(hs)
		l.publish(func() {
			l.meta = logMeta{base: index, baseTerm: term}
			l.cache = entryCache{limit: l.cache.limit}
		})
		if err := l.fault.check(errors.Join(err, l.sync(b, hard, index, term))); err != nil {
			return err
		}
		l.publish(func() { l.hard = hard })
		return nil
	})
}

func (l *Log) nextHardState(hs *raftpb.HardState) hardState {
	if raft.IsEmptyHardState(hs) {
		return l.hard
	}
	return toHardState(hs)
}

// sync commits b with the hard state, for a log that then ends at last.
func (l *Log) sync(b *pebble.Batch, h hardState, last, lastTerm uint64) error {
	if h.commit > last {
		// Entries of the current term are the leader's own, so all that lead
		// up to one are committed. Older ones may be about to be overwritten.
		if h.commit = last; lastTerm != h.term {
			h.commit = min(l.stored.commit, last)
		}
	}
	if h != l.stored {
		if err := b.Set([]byte(hardStateKey), appendNumbers(nil, h.term, h.vote, h.commit), nil); err != nil {
			return err
		}
		l.stored = h
	}
	if b.Empty() {
		return nil
	}
	return l.commitNumbered(b, last)
}

// commitCounted syncs b as the log's next write, and then advances the mark.
func (l *Log) commitNumbered(b *pebble.Batch, last uint64) error {
	if err := b.Set([]byte(writeNumberKey), appendNumbers(make([]byte, 0, 2*numberSize), l.mark.writes+1, l.mark.wal), nil); err != nil {
		return err
	}
	l.state.pacer.appended(b.Len())
	if err := b.Commit(pebble.Sync); err != nil {
		return err
	}
	l.mark.writes++
	l.mark.wal, l.mark.lastIndex = l.disk.writingWAL.Load(), last
	l.markFile.write(l.mark)
	return nil
}

// startCounting opens the mark's file, for a log that has just been opened and
// loaded. Pebble has then flushed every write to a table.
//
// If the log may hold writes with no number, it flushes a numbered one after them,
// so that the loss of their table would be noticed.
func (l *Log) startNumbering(path string) error {
	l.mark.flushed, l.mark.lastIndex = l.mark.writes, l.meta.last()
	l.markFile = openMarkFile(l.disk, path, l.mark)
	blank := l.stored == hardState{} && l.meta.last() == 0
	if blank || l.mark.writes > 0 && !l.unnumbered {
		return l.fault.err()
	}
	defer l.state.pacer.suspend()()
	return l.write(func(b *pebble.Batch) error {
		if err := l.commitNumbered(b, l.meta.last()); err != nil {
			return err
		}
		if err := awaitFlush(context.Background(), l.db, l.fault); err != nil {
			return err
		}
		l.mark.flushed, l.mark.wal = l.mark.writes, 0
		l.markFile.write(l.mark)
		return l.fault.err()
	})
}

func (l *Log) truncate(ctx context.Context, index uint64) error {
	applied := l.state.Applied()
	index = min(index, applied.Index)
	// The flush comes before the writer's turn, so that appends go on.
	if err := l.state.ensureDurable(ctx, index); err != nil {
		return err
	}
	return l.write(func(b *pebble.Batch) error {
		base, index := l.meta.base, min(index, l.meta.last())
		if index <= base || !l.meta.matchesHistory(applied.Index, applied.Term) {
			return nil
		}
		l.publish(func() {
			l.meta.dropThrough(index)
			l.cache.dropThrough(index)
		})
		// It needs no sync: a crash that undoes it only leaves a longer log.
		// walSyncedPast relies on this being the only such write, and on truncationSize.
		return l.fault.check(errors.Join(
			b.DeleteRange(entryKey(base+1), entryKey(index+1), nil),
			b.Set([]byte(baseKey), appendNumbers(nil, index, l.meta.baseTerm), nil),
			b.Commit(pebble.NoSync)))
	})
}
