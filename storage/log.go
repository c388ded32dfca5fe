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

	"github.com/quorate/quorate/internal/logmeta"
)

// Log is the Raft log and hard state. Its read methods follow the contract of [raft.Storage],
// including its unwrapped sentinel errors, and never wait for a write.
//
// One writer runs at a time. It first removes from meta and cache the entries that it will
// delete or overwrite, then writes to the database, and only then adds the new entries to meta
// and cache. So the database always has every entry that meta lists, and an iterator that is
// opened with mu held sees them all, whatever is written later.
type Log struct {
	db    *pebble.DB
	guard *closeGuard
	fault *stickyError
	state *State
	disk  *failStopFS

	// writing is held for the whole of a write. It guards stored, which is the hard state as
	// it is in the database, and mark and markFile.
	writing  chanMutex
	stored   logmeta.HardState
	mark     syncedMark
	markFile *markFile
	// unnumbered is true if, when the log was opened, a WAL held a write with no write number (see
	// writeNumberKey), as v0.1.0 made them.
	unnumbered bool

	// mu guards the fields below, and is never held during disk I/O. Only the writer changes
	// these fields, so it may read them without mu.
	mu    sync.Mutex
	hard  logmeta.HardState
	meta  logmeta.Meta
	cache entryCache
}

// load reads the whole log, which also verifies its checksums.
func (l *Log) load() error {
	m, h := &l.meta, &l.stored
	err := cmp.Or(
		getNumbers(l.db, baseKey, &m.Base, &m.BaseTerm),
		getNumbers(l.db, hardStateKey, &h.Term, &h.Vote, &h.Commit),
		getNumbers(l.db, writeNumberKey, &l.mark.writes, new(uint64)))
	if err != nil {
		return err
	}
	l.hard = l.stored
	it, err := l.db.NewIter(&pebble.IterOptions{LowerBound: entryKey(m.Base + 1), UpperBound: []byte(entriesEnd)})
	if err != nil {
		return err
	}
	err = visitEntries(it, m.Base+1, func(term uint64, entry []byte) error {
		m.Add(term, len(entry))
		return nil
	})
	return errors.Join(err, it.Close())
}

// HardState returns the latest hard state, which is empty for a new log.
func (l *Log) HardState() *raftpb.HardState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hard.Proto()
}

// FirstIndex returns the index of the first entry, or of the next if there is none.
func (l *Log) FirstIndex() (uint64, error) {
	return l.readMeta(func() (uint64, error) { return l.meta.Base + 1, nil })
}

// LastIndex returns the index of the last entry, or FirstIndex-1 if there is none.
func (l *Log) LastIndex() (uint64, error) {
	return l.readMeta(func() (uint64, error) { return l.meta.Last(), nil })
}

// Term returns the term of entry i, for i from FirstIndex-1 to LastIndex.
func (l *Log) Term(i uint64) (uint64, error) {
	return l.readMeta(func() (uint64, error) { return l.meta.Term(i) })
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

// Tail returns the first index of the longest suffix of the log that has at most the given numbers
// of entries and bytes. It returns LastIndex+1 if that suffix is empty. It does not read the disk.
func (l *Log) Tail(entries int, bytes int64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.meta.Suffix(entries, bytes)
}

// Entries returns as many of the entries in [lo, hi) as fit in maxSize, and at least one. The
// caller owns the slice, and must not change the entries.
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

// find splits the entries that Entries must return. The first n are read from the iterator
// older, which is nil if n is 0. The rest, recent, come from the cache.
func (l *Log) find(lo, hi, maxSize uint64) (older *pebble.Iterator, n uint64, recent []*raftpb.Entry, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case lo <= l.meta.Base:
		return nil, 0, nil, raft.ErrCompacted
	case lo > hi || hi > l.meta.Last()+1:
		return nil, 0, nil, raft.ErrUnavailable
	case lo == hi:
		return nil, 0, nil, nil
	}
	hi = l.meta.Fit(lo, hi, maxSize)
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

// publish runs change with mu held, which makes the change visible to readers.
func (l *Log) publish(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// Append durably and atomically stores entries and hs. A nil or empty hs leaves the hard state
// as it is. The entries must be consecutive and leave no gap; they replace any at or after
// their first index. The log keeps a reference to them, and never changes them. An Append that
// changes nothing is synced too, so that it tests the disk.
//
// The commit index may be past the end of the log. The stored commit index is then lowered, so
// that after a restart it covers only entries that are known to be committed.
func (l *Log) Append(hs *raftpb.HardState, entries []*raftpb.Entry) error {
	return l.write(func(b *pebble.Batch) error {
		entries, err := l.meta.CheckAppend(entries)
		if err != nil {
			return err
		}
		last, lastTerm := l.meta.Last(), l.meta.LastTerm()
		sizes := make([]int, len(entries))
		for i, e := range entries {
			if sizes[i], err = putEntry(b, e); err != nil {
				return fmt.Errorf("encode entry %d: %w", e.GetIndex(), err)
			}
			last, lastTerm = e.GetIndex(), e.GetTerm()
		}
		if last < l.meta.Last() {
			err = b.DeleteRange(entryKey(last+1), entryKey(l.meta.Last()+1), nil)
		}
		hard := l.nextHardState(hs)
		if len(entries) > 0 && entries[0].GetIndex() <= l.meta.Last() {
			l.publish(func() {
				l.meta.DropAfter(entries[0].GetIndex() - 1)
				l.cache.dropAfter(entries[0].GetIndex() - 1)
			})
		}
		if err := l.fault.check(errors.Join(err, l.sync(b, hard, last, lastTerm))); err != nil {
			return err
		}
		l.publish(func() {
			l.hard = hard
			for i, e := range entries {
				l.meta.Add(e.GetTerm(), sizes[i])
			}
			l.cache.add(entries)
		})
		return nil
	})
}

// Reset durably drops the whole log, which then starts after the entry with the
// given index and term, and stores hs unless it is nil or empty.
//
// The state must have applied the entry at index already, or after a crash the entries between the
// state and the start of the log would be missing. Reset flushes the state if need be.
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
			l.meta = logmeta.Meta{Base: index, BaseTerm: term}
			l.cache = entryCache{limit: l.cache.limit}
		})
		if err := l.fault.check(errors.Join(err, l.sync(b, hard, index, term))); err != nil {
			return err
		}
		l.publish(func() { l.hard = hard })
		return nil
	})
}

func (l *Log) nextHardState(hs *raftpb.HardState) logmeta.HardState {
	if raft.IsEmptyHardState(hs) {
		return l.hard
	}
	return logmeta.FromProto(hs)
}

// sync adds the hard state h to b, and commits b durably. last and lastTerm describe the log's
// last entry after b.
func (l *Log) sync(b *pebble.Batch, h logmeta.HardState, last, lastTerm uint64) error {
	h = h.ToStore(l.stored, last, lastTerm)
	if h != l.stored {
		if err := b.Set([]byte(hardStateKey), appendNumbers(nil, h.Term, h.Vote, h.Commit), nil); err != nil {
			return err
		}
		l.stored = h
	}
	return l.commitNumbered(b, last)
}

// commitNumbered adds the next write number to b (see writeNumberKey), and commits b with a sync.
// It then records that number in the SYNCED file, so that a later start can detect the loss of this
// write. last is the log's last index after b.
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

// startNumbering opens the SYNCED file at path, which records the number of the log's last synced
// write. The log must have just been opened and loaded, at which point pebble has flushed every
// write to a table.
//
// If the log may hold writes with no number, as v0.1.0 made them, startNumbering adds a
// numbered write and flushes it. The loss of those writes' table can then be detected.
func (l *Log) startNumbering(path string) error {
	l.mark.flushed, l.mark.lastIndex = l.mark.writes, l.meta.Last()
	l.markFile = openMarkFile(l.disk, path, l.mark)
	blank := l.stored == logmeta.HardState{} && l.meta.Last() == 0
	if blank || l.mark.writes > 0 && !l.unnumbered {
		return l.fault.err()
	}
	defer l.state.pacer.suspend()()
	return l.write(func(b *pebble.Batch) error {
		if err := l.commitNumbered(b, l.meta.Last()); err != nil {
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
	// Flush before taking the write lock, so that appends continue meanwhile.
	if err := l.state.ensureDurable(ctx, index); err != nil {
		return err
	}
	return l.write(func(b *pebble.Batch) error {
		base, index := l.meta.Base, l.meta.TruncationPoint(index, applied.Index, applied.Term)
		if index == base {
			return nil
		}
		l.publish(func() {
			l.meta.DropThrough(index)
			l.cache.dropThrough(index)
		})
		// A truncation needs no sync: a crash that undoes it only leaves a longer log. Package
		// logaudit relies on this being the only unsynced write, and walRemnants on its size
		// being truncationSize.
		return l.fault.check(errors.Join(
			b.DeleteRange(entryKey(base+1), entryKey(index+1), nil),
			b.Set([]byte(baseKey), appendNumbers(nil, index, l.meta.BaseTerm), nil),
			b.Commit(pebble.NoSync)))
	})
}
