package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// The exit codes by which shells say what became of a command.
const (
	exitCannotRun  = 126
	exitNoCommand  = 127
	exitSignalBase = 128
)

// childError carries the exit code that a child calls for. Without a cause it is the
// child's own, which needs no comment.
type childError struct {
	code  int
	cause error
}

func (e childError) Error() string {
	if e.cause != nil {
		return e.cause.Error()
	}
	return fmt.Sprint("the command exited with ", e.code)
}

func startFailure(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return childError{exitNoCommand, err}
	}
	return childError{exitCannotRun, err}
}

// catchSignals takes over the signals that are forwarded, so that none can end this
// process and leave the child running without the lock.
func catchSignals() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, len(forwarded))
	for _, s := range forwarded {
		// One that is ignored, as under nohup, stays so for the child too.
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught, func() { signal.Stop(caught) }
}

// exitOutcome returns the error that passes on a command's exit status, or nil for success.
func exitOutcome(status syscall.WaitStatus) error {
	switch {
	case status.Signaled():
		return childError{code: exitSignalBase + int(status.Signal())}
	case status.ExitStatus() != 0:
		return childError{code: status.ExitStatus()}
	}
	return nil
}

// stopTimes says when a command must be stopped if its lease is not renewed again.
// Both times come before the session's deadline, since after it the lock may be another's.
type stopTimes struct {
	deadline func() time.Time
	ttl      time.Duration
}

// grace is how long before the deadline the command gets SIGTERM.
func (t stopTimes) grace() time.Duration { return t.ttl / 5 }

func (t stopTimes) untilTerminate() time.Duration { return time.Until(t.deadline()) - t.grace() }

// untilKill leaves time to find the command's descendants, and for them to die.
func (t stopTimes) untilKill() time.Duration {
	return time.Until(t.deadline()) - min(t.ttl/20, 250*time.Millisecond)
}

// pollInterval is how often to look whether the deadline has moved.
func (t stopTimes) pollInterval() time.Duration { return min(t.ttl/50, time.Second) }
