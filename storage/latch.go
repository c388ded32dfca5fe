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
type latch struct {
	dir     string
	once    sync.Once
	failure atomic.Pointer[failure]
	tripped chan struct{}
}

// failure is what a tripped latch reports.
type failure struct {
	dir   string
	cause error
}

func (f *failure) Error() string { return fmt.Sprintf("data directory %q: %v", f.dir, f.cause) }
func (f *failure) Unwrap() error { return f.cause }

func newLatch(dir string) *latch {
	return &latch{dir: dir, tripped: make(chan struct{})}
}

func (l *latch) err() error {
	if f := l.failure.Load(); f != nil {
		return f
	}
	return nil
}

// check trips the latch if an operation on the disk returned an error, and
// returns the first fault, which may be an earlier one. Only its nil makes a
// write safe to acknowledge, because pebble is never told that one failed.
func (l *latch) check(err error) error {
	if err != nil {
		l.once.Do(func() {
			l.failure.Store(&failure{l.dir, explain(err)})
			close(l.tripped)
		})
	}
	return l.err()
}

// trip is check for a caller that has nobody to report to.
func (l *latch) trip(err error) { _ = l.check(err) }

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
