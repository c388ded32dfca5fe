package storage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"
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

	// mu guards the fields below, and is never held during disk I/O.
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

// change runs op with s.changing held, unless the Store is closed, has failed or has lost its
// directory.
func (s *Store) change(op func() error) error {
	s.changing.lock()
	defer s.changing.unlock()
	if err := s.fault.err(); err != nil {
		return err
	}
	if s.closed {
		return errClosed
	}
	if open := s.databases(); open != nil { // A [Stopped] directory has none.
		if err := s.fault.check(open.files.checkOwnership()); err != nil {
			return err
		}
	}
	return op()
}

// Identity returns the stored identity, from memory.
func (s *Store) Identity() Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity.clone()
}

// IDs returns the identity's ClusterID and Member, without copying the rest.
func (s *Store) IDs() (cluster, member uuid.UUID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity.ClusterID, s.identity.Member
}

// SetIdentity durably replaces the identity. id.Disk must be the current disk ID, so that an
// identity read before a [Store.SetAside] cannot restore the old seat.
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

// Truncate drops the log's entries up to and including index, or up to the applied index if that is
// lower. It first flushes the state, if recovery from a crash would otherwise need those entries.
// That flush is throttled, and Truncate stops waiting for it when ctx ends. It may run concurrently
// with any other call.
//
// It does nothing between a [State.Install] and the [Log.Reset] that follows. Each call slows
// reads of the log a little for a while, so truncate rarely and in large steps.
func (s *Store) Truncate(ctx context.Context, index uint64) error {
	return s.Log().truncate(ctx, index)
}

// Failed returns a channel that is closed when the disk fails or damage is found. After that,
// the Store can only be closed.
func (s *Store) Failed() <-chan struct{} { return s.fault.failed }

// Err returns why [Store.Failed] is closed, or nil.
func (s *Store) Err() error { return s.fault.err() }

// Close flushes the state, so that the next start replays nothing, and unlocks the directory.
// It closes any [View] or [Snapshot] and discards anything [Staged]. It waits only for calls
// that are using the disk.
//
// It returns a disk failure only if [Store.Err] was nil before. It may be called again, and
// returns the same result.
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
