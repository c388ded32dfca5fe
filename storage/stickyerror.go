package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/quorate/quorate/internal/descriptors"
)

// stickyError holds the first disk failure or damage in a data directory. It is never cleared:
// after a failed sync the content of the disk is unknown until the directory is opened again.
type stickyError struct {
	dir    string
	once   sync.Once
	first  atomic.Pointer[dirError]
	failed chan struct{}
}

// dirError is an error that names the data directory.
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

// check records err, the result of a disk operation, unless it is nil or an error is already
// recorded. It returns the recorded error. A write may be acknowledged only after check
// returns nil, because [failStopFS] hides failed writes from pebble.
func (s *stickyError) check(err error) error {
	if err != nil {
		s.once.Do(func() {
			s.first.Store(&dirError{s.dir, explain(err)})
			close(s.failed)
		})
	}
	return s.err()
}

// set is check for a caller that cannot return an error.
func (s *stickyError) set(err error) { _ = s.check(err) }

func explain(err error) error {
	switch missing, named := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, ErrDamaged):
		return err
	case descriptors.Explain(err) != nil:
		return descriptors.Explain(err)
	case named && isGone(missing):
		return lostError{missing.Path, lostGone}
	case pebble.IsCorruptionError(err):
		return damaged("%w", err)
	default:
		return fmt.Errorf("the disk failed: %w; free some space or repair it, then start the node again", err)
	}
}
