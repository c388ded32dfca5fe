package storage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Store is an open data directory. Its methods are safe for concurrent use.
type Store struct {
	disk   vfs.FS
	dir    string
	logger *slog.Logger
	budget budget
	series [][]byte
	fault  *stickyError
	lock   dirLock

	// changing is held for each change to the directory outside the databases.
	// It guards closed and closeErr.
	changing chanMutex
	closed   bool
	closeErr error

	// mu guards the rest, and is never held while the disk works.
	mu       sync.Mutex
	identity Identity
	data     *databases
	asides   []Aside
}

func (s *Store) path(names ...string) string {
	return s.disk.PathJoin(append([]string{s.dir}, names...)...)
}

func (s *Store) databases() *databases {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data
}

// change runs one change to the directory, unless it is closed or has failed.
func (s *Store) change(op func() error) error {
	s.changing.lock()
	defer s.changing.unlock()
	if err := s.fault.err(); err != nil {
		return err
	}
	if s.closed {
		return errClosed
	}
	return op()
}

// Identity returns the stored identity, from memory.
func (s *Store) Identity() Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity.clone()
}

// SetIdentity durably replaces the identity. Its Disk must be the present one,
// so that an identity read before a [Store.SetAside] cannot bring its seat back.
func (s *Store) SetIdentity(id Identity) error {
	id = id.clone()
	if size := len(id.encode()); size > maxIdentitySize {
		return fmt.Errorf("an identity of %d bytes is past the limit of %d", size, maxIdentitySize)
	}
	return s.change(func() error {
		if disk := s.Identity().Disk; id.Disk != disk {
			return fmt.Errorf("the identity is for disk %s, and this is disk %s; change a copy of the current identity", id.Disk, disk)
		}
		if err := s.fault.check(writeIdentity(s.disk, s.dir, id)); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.identity = id
		return nil
	})
}

// Log returns the Raft log.
func (s *Store) Log() *Log { return s.databases().log }

// State returns the state that the log is applied to.
func (s *Store) State() *State { return s.databases().state }

// Truncate drops the log's entries up to and including index, or up to the
// applied index if that is lower. It first flushes the state, if a crash would
// otherwise need those entries. That flush is not hurried, and Truncate stops
// waiting for it when ctx ends. It may run beside anything else.
//
// It does nothing between a [State.Install] and the [Log.Reset] that follows.
// Each call slows reads of the log a little for a while, so cut rarely and much.
func (s *Store) Truncate(ctx context.Context, index uint64) error {
	return s.Log().truncate(ctx, index)
}

// Failed is closed when the disk fails or damage is found. The Store is then
// good only for closing.
func (s *Store) Failed() <-chan struct{} { return s.fault.failed }

// Err returns why [Store.Failed] is closed, or nil.
func (s *Store) Err() error { return s.fault.err() }

// Close flushes the state, so that the next start replays nothing, and unlocks
// the directory. It closes any [View] or [Snapshot] and discards anything
// [Staged]; it waits for calls that are using the disk, and for nothing else.
//
// It returns a fault only if [Store.Err] had none before. It may be repeated,
// with the same result.
func (s *Store) Close() error {
	s.changing.lock()
	defer s.changing.unlock()
	if !s.closed {
		s.closed = true
		err := s.databases().close()
		s.requestRecheck(s.fault.err())
		s.closeErr = errors.Join(err, s.lock.Close())
	}
	return s.closeErr
}
