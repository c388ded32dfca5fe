package storage

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// latch remembers the first fault of a directory. It never resets: after a
// failed sync nobody knows what the disk holds, and only opening it again tells.
type stickyError struct {
	dir    string
	once   sync.Once
	first  atomic.Pointer[dirError]
	failed chan struct{}
}

// failure is what a tripped latch reports.
type dirError struct {
	dir   string
	cause error
}

func (f *dirError) Error() string { return fmt.Sprintf("data directory %q: %v", f.dir, f.cause) }
func (f *dirError) Unwrap() error { return f.cause }

func newStickyError(dir string) *stickyError {
	return &stickyError{dir: dir, failed: make(chan struct{})}
}

func (s *stickyError) err() error {
	if f := s.first.Load(); f != nil {
		return f
	}
	return nil
}

// check trips the latch if an operation on the disk returned an error, and
// returns the first fault, which may be an earlier one. Only its nil makes a
// write safe to acknowledge, because pebble is never told that one failed.
func (s *stickyError) check(err error) error {
	if err != nil {
		s.once.Do(func() {
			s.first.Store(&dirError{s.dir, explain(err)})
			close(s.failed)
		})
	}
	return s.err()
}

// trip is check for a caller that has nobody to report to.
func (s *stickyError) set(err error) { _ = s.check(err) }

func explain(err error) error {
	switch {
	case errors.Is(err, ErrDamaged):
		return err
	case pebble.IsCorruptionError(err):
		return damaged("%w", err)
	default:
		return fmt.Errorf("the disk failed: %w; free some space or repair it, then start the node again", err)
	}
}
