package storage

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// Applied describes the last log entry that was applied to a state.
type Applied struct {
	// Index and Term are those of the last entry applied.
	Index, Term uint64
	// Conf is Raft's configuration as of that entry. In an Applied that this
	// package returns it is never nil, and must not be changed.
	Conf *raftpb.ConfState
}

const (
	// appliedKey is the key under which the state stores its [Applied]: the index, the term and
	// then the encoded Raft configuration.
	appliedKey = "\x00applied"
	// firstServiceKey is the smallest key that is not reserved for this package.
	firstServiceKey = "\x01"
)

func isServiceKey(key []byte) bool { return len(key) > 0 && key[0] != 0 }

func (a Applied) encode() ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(appendNumbers(make([]byte, 0, 64), a.Index, a.Term), a.Conf)
}

func decodeApplied(record []byte) (Applied, error) {
	if len(record) < 2*numberSize {
		return Applied{}, errors.New("the applied record is cut short")
	}
	a := Applied{binary.BigEndian.Uint64(record), binary.BigEndian.Uint64(record[numberSize:]), new(raftpb.ConfState)}
	if err := proto.Unmarshal(record[2*numberSize:], a.Conf); err != nil {
		return Applied{}, fmt.Errorf("the applied record: %w", err)
	}
	return a, nil
}

// readApplied reads the state's stored [Applied] through the iterator.
func readApplied(it *pebble.Iterator) (Applied, error) {
	record, found, err := seek(it, []byte(appliedKey))
	if !found {
		return Applied{Conf: new(raftpb.ConfState)}, err
	}
	a, err := decodeApplied(record)
	if err != nil {
		return Applied{}, damaged("%w", err)
	}
	return a, nil
}

// State is the replicated state machine's data: the ordered keys and values that the log has
// been applied to. Only one goroutine at a time may commit or install; the other methods are
// safe for concurrent use. Keys that start with a zero byte are reserved for this package, and
// reads never return them.
//
// The state has no WAL, because the Raft log serves as one. Each batch stores its [Applied],
// and after a crash the later entries are applied again.
type State struct {
	db        *pebble.DB
	guard     *closeGuard
	fault     *stickyError
	pacer     *pacer
	compactor *compactor
	cache     *valueCache
	filters   *keyFilters
	idle      idleIters

	// Stage writes sstables with these options, to the directory staging on disk.
	tables  sstable.WriterOptions
	disk    vfs.FS
	staging string

	applied atomic.Pointer[Applied]
}

// loadApplied reads the stored [Applied] from the disk, and caches it for [State.Applied].
func (s *State) loadApplied() error {
	a, err := s.durable()
	s.applied.Store(&a)
	return err
}

// load prepares a state that has just been opened for writing.
func (s *State) load() error {
	if err := s.loadApplied(); err != nil || s.Applied().Index == 0 {
		return err
	}
	// The previous process may have died before it synced the flush that holds this applied
	// record. The log is about to rely on that record, so write and flush it again. Pebble
	// does rewrite its manifest when it opens, but does not promise to.
	if err := s.NewBatch().Commit(s.Applied()); err != nil {
		return err
	}
	defer s.pacer.suspend()()
	return s.flush()
}

// durable returns the [Applied] that the state would have after a crash now: that of its last
// flush.
func (s *State) durable() (Applied, error) {
	it, err := s.db.NewIter(&pebble.IterOptions{OnlyReadGuaranteedDurable: true})
	if err != nil {
		return Applied{}, s.fault.check(err)
	}
	a, err := readApplied(it)
	return a, s.fault.check(errors.Join(err, it.Close()))
}

// Applied returns the state's applied index, term and configuration, from memory.
func (s *State) Applied() Applied { return *s.applied.Load() }

// checkForward refuses to lower the applied index, since the log may no longer have the
// entries after the lower one.
func (s *State) checkForward(to Applied) error {
	if now := s.Applied().Index; to.Index < now {
		return fmt.Errorf("cannot lower the applied index from %d to %d", now, to.Index)
	}
	return nil
}

// Get returns the latest value of key, which the caller may keep.
func (s *State) Get(key []byte) (value []byte, found bool, err error) {
	if err := s.guard.enter(); err != nil {
		return nil, false, err
	}
	defer s.guard.leave()
	if isServiceKey(key) {
		if value, found, err = get(s.db, key); !found && err == nil && s.compactor.samplesMiss() {
			err = s.measureMiss(key)
		}
	}
	return value, found, s.fault.check(err)
}

// DiskBytes returns the size of the state's files.
func (s *State) DiskBytes() (int64, error) {
	if err := s.guard.enter(); err != nil {
		return 0, err
	}
	defer s.guard.leave()
	return int64(s.db.Metrics().DiskSpaceUsage()), nil
}

// GetForUpdate is like [State.Get], and much faster for a key that is repeatedly read and then written,
// or is new. It is only for the goroutine that commits.
func (s *State) GetForUpdate(key []byte) (value []byte, found bool, err error) {
	if err := s.guard.enter(); err != nil {
		return nil, false, err
	}
	defer s.guard.leave()
	if !isServiceKey(key) {
		return nil, false, nil
	}
	if value, found = s.cache.get(key); found || s.filters.lacks(key) {
		return value, found, nil
	}
	if value, found, err = s.Get(key); !found && err == nil {
		if f := s.filters.noteAbsent(key); f != nil {
			s.startLoad(f, spaceOf(key))
		}
	}
	return value, found, err
}

// resetCaches is called before the state changes other than by a commit.
func (s *State) resetCaches() {
	s.cache.reset()
	s.filters.reset()
}

// measureMiss looks for key again, through an iterator. Pebble's Get steps over every version of a
// deleted key, but does not say how many there were.
func (s *State) measureMiss(key []byte) error {
	it, err := s.db.NewIter(nil)
	if err != nil {
		return err
	}
	_, _, err = s.lookUp(it, key)
	return errors.Join(err, it.Close())
}

// lookUp is [seek], and tells the compactor if it was slow.
func (s *State) lookUp(it *pebble.Iterator, key []byte) (value []byte, found bool, err error) {
	it.ResetStats()
	if value, found, err = seek(it, key); !found {
		if cost := (readCost{stepped: stepped(it)}); cost.isSlow() {
			s.compactor.noteRead(spanOf(key), cost)
		}
	}
	return value, found, err
}

func get(db *pebble.DB, key []byte) (value []byte, found bool, err error) {
	value, closer, err := db.Get(key)
	if err == pebble.ErrNotFound { //nolint:errorlint // It is returned bare, and this is a hot path.
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	return bytes.Clone(value), true, closer.Close()
}

// Scan visits the keys in [lower, upper) in order, as they were when it began,
// until visit returns false. A nil upper means no bound. The slices that visit
// gets are valid only during the call.
func (s *State) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	return s.scan(lower, upper, forward, visit)
}

// ScanBack is Scan in reverse order.
func (s *State) ScanBack(lower, upper []byte, visit func(key, value []byte) bool) error {
	return s.scan(lower, upper, backward, visit)
}

func (s *State) scan(lower, upper []byte, d direction, visit func(key, value []byte) bool) error {
	return s.scanThrough(s.db.NewIter, bounds(lower, upper), d, visit)
}

// scanThrough scans with the iterator that open returns, and tells the compactor if that was slow.
func (s *State) scanThrough(open func(*pebble.IterOptions) (*pebble.Iterator, error), o *pebble.IterOptions, d direction, visit func(key, value []byte) bool) error {
	c, err := s.guard.newIter(func() (*pebble.Iterator, error) { return open(o) })
	if err != nil {
		return err
	}
	defer c.close()
	cost, stoppedAt, err := c.scan(d, visit)
	// A scan with no bound copies the whole state. That is rare, and no reason to compact it all.
	if err == nil && cost.isSlow() && o.UpperBound != nil {
		read := span{string(o.LowerBound), string(o.UpperBound)}
		if stoppedAt != nil && d.reversed {
			read.lower = string(stoppedAt)
		} else if stoppedAt != nil {
			read.upper = spanOf(stoppedAt).upper
		}
		s.compactor.noteRead(read, cost)
	}
	return err
}

// Flush makes everything that has been committed durable.
func (s *State) Flush() error {
	if err := s.guard.enter(); err != nil {
		return err
	}
	defer s.guard.leave()
	defer s.pacer.suspend()()
	return s.flush()
}

func (s *State) flush() error { return awaitFlush(context.Background(), s.db, s.fault) }

// awaitFlush flushes db's memtables. It stops waiting if the disk fails or ctx ends.
func awaitFlush(ctx context.Context, db *pebble.DB, fault *stickyError) error {
	done, err := db.AsyncFlush()
	if err == nil {
		select {
		case <-done:
		case <-fault.failed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return fault.check(err)
}

// ensureDurable flushes the state, unless it is already durable up to index. The flush pauses
// between blocks, unless the caller has suspended the [pacer].
func (s *State) ensureDurable(ctx context.Context, index uint64) error {
	if err := s.guard.enter(); err != nil {
		return err
	}
	defer s.guard.leave()
	if now := s.Applied().Index; now < index {
		return fmt.Errorf("cannot drop the log through entry %d while the state is at entry %d; commit or install the state first", index, now)
	}
	if durable, err := s.durable(); err != nil || durable.Index >= index {
		return err
	}
	return awaitFlush(ctx, s.db, s.fault)
}
