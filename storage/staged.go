package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
)

// stagedTableSize is how many bytes of keys and values go in one table. It
// bounds the index and the filter, which are built in memory.
const stagedTableSize = 16 << 20

var errNotStaged = errors.New("the snapshot has been installed or discarded, or was staged for another state")

// Staged is a verified snapshot on the disk, which has not yet replaced the state.
type Staged struct {
	state   *State
	applied Applied
	name    string

	mu      sync.Mutex // Guards the fields below.
	ended   bool
	paths   []string
	lastKey []byte
	// table is the sstable being written, and size is the bytes of keys and values in it.
	table *sstable.Writer
	size  int
	// syncing closes the previous table, while the next is written.
	syncing errgroup.Group
}

// Stage reads a stream that [Snapshot.WriteTo] wrote, up to io.EOF, verifies it and stores it
// beside the state. Its memory use does not depend on the stream's size, and it may run
// concurrently with any other call. The result must be installed or discarded.
//
// A bad stream gives [ErrDamaged] or [ErrNewerFormat], and leaves no files behind.
func (s *State) Stage(r io.Reader) (*Staged, error) { return s.stage(streamSource(r)) }

// snapshotSource begins to read a snapshot.
type snapshotSource func() (Applied, Records, error)

func streamSource(r io.Reader) snapshotSource {
	return func() (Applied, Records, error) { return ReadSnapshot(r) }
}

func (s *State) newStaged() (*Staged, error) {
	if err := s.guard.enter(); err != nil {
		return nil, err
	}
	defer s.guard.leave()
	st := &Staged{state: s, name: uuid.NewString()}
	s.guard.track(st)
	return st, nil
}

func (s *State) stage(source snapshotSource) (*Staged, error) {
	st, err := s.newStaged()
	if err != nil {
		return nil, err
	}
	if err := st.receive(source); err != nil {
		st.Discard()
		return nil, err
	}
	return st, nil
}

func (st *Staged) receive(source snapshotSource) error {
	applied, records, err := source()
	if err != nil {
		return err
	}
	st.applied = applied
	add := func(key, value []byte) bool {
		err = st.use(func() error { return st.add(key, value) })
		return err == nil
	}
	record, err := applied.encode()
	if err != nil || !add([]byte(appliedKey), record) {
		return err
	}
	if readErr := records(add); readErr != nil || err != nil {
		return cmp.Or(err, readErr)
	}
	return st.use(st.finishTable)
}

// use runs step, unless st or the Store is closed. An error from step is recorded as a failure of
// the whole Store.
func (st *Staged) use(step func() error) error {
	s := st.state
	if err := s.guard.enter(); err != nil {
		return err
	}
	defer s.guard.leave()
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.ended {
		return errNotStaged
	}
	return s.fault.check(step())
}

func (st *Staged) add(key, value []byte) error {
	if st.table == nil {
		s := st.state
		path := s.disk.PathJoin(s.staging, fmt.Sprintf("%s-%06d.sst", st.name, len(st.paths)))
		f, err := s.disk.Create(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		st.paths = append(st.paths, path)
		st.table, st.size = sstable.NewWriter(newStagedFile(f), s.tables), 0
	}
	st.lastKey = append(st.lastKey[:0], key...)
	if err := st.table.Set(key, value); err != nil {
		return err
	}
	if st.size += len(key) + len(value); st.size < stagedTableSize {
		return nil
	}
	if err := st.syncing.Wait(); err != nil {
		return err
	}
	st.syncing.Go(st.table.Close)
	st.table = nil
	return nil
}

// finishTable returns once every table has been synced and closed.
func (st *Staged) finishTable() (err error) {
	if st.table != nil {
		err, st.table = st.table.Close(), nil
	}
	return errors.Join(err, st.syncing.Wait())
}

// Applied returns the snapshot's applied index, term and configuration.
func (st *Staged) Applied() Applied { return st.applied }

// Discard deletes the snapshot. After [State.Install] it does nothing.
func (st *Staged) Discard() { st.state.guard.release(st) }

// release deletes the staged snapshot's files. It ignores errors, since the next Open deletes what
// is left.
func (st *Staged) release() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.ended = true
	_ = st.finishTable()
	for _, path := range st.paths {
		_ = st.state.disk.Remove(path)
	}
}

// Install durably and atomically replaces the whole state with st, which cannot be used again.
// The applied index must not decrease. The caller should then call [Log.Reset]; after a crash
// between the two, [Open] resets the log.
func (s *State) Install(st *Staged) error {
	if st == nil || st.state != s {
		return errNotStaged
	}
	if err := s.checkForward(st.applied); err != nil {
		return err
	}
	defer st.Discard()
	defer s.pacer.suspend()()
	s.resetCaches()
	err := st.use(func() error {
		everything, err := s.spanThrough(st.lastKey)
		if err != nil {
			return err
		}
		return s.idle.change(func() error {
			_, err := s.db.IngestAndExcise(context.Background(), st.paths, nil, nil, everything)
			return err
		})
	})
	if err == nil {
		s.applied.Store(&st.applied)
	}
	return err
}

// spanThrough returns a key range that covers both the given key and every key now in the state. No
// fixed range can, since there is no greatest possible key.
func (s *State) spanThrough(key []byte) (pebble.KeyRange, error) {
	it, err := s.db.NewIter(nil)
	if err != nil {
		return pebble.KeyRange{}, err
	}
	last := string(key)
	if it.Last() {
		last = max(last, string(it.Key()))
	}
	return pebble.KeyRange{Start: []byte{0}, End: []byte(last + "\x00")}, it.Close()
}
