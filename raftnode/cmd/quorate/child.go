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

// These are the exit codes that shells use for a command that could not run, was not found,
// or was killed by a signal.
const (
	exitCannotRun  = 126
	exitNoCommand  = 127
	exitSignalBase = 128
)

// childError carries the exit code for "quorate lock" to use. If cause is nil, the code is the
// child's own exit code, and no message is printed.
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

// catchSignals handles the signals that are forwarded to the child. Otherwise one of them
// could end this process and leave the child running without the lock.
func catchSignals() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, len(forwarded))
	for _, s := range forwarded {
		// A signal that is already ignored, as under nohup, is left ignored, and the child
		// inherits that.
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

// stopTimes computes when the command that "quorate lock" runs gets SIGTERM and SIGKILL, if the
// lock's lease is not renewed again. Both times come before the session's deadline, after which
// another process may hold the lock.
type stopTimes struct {
	deadline func() time.Time
	ttl      time.Duration
}

// grace is how long before the session's deadline the command gets SIGTERM.
func (t stopTimes) grace() time.Duration { return t.ttl / 5 }

func (t stopTimes) untilTerminate() time.Duration { return time.Until(t.deadline()) - t.grace() }

// untilKill returns the time until SIGKILL. That is a little before the session's deadline, to
// leave time to find the command's descendants and for them to exit.
func (t stopTimes) untilKill() time.Duration {
	return time.Until(t.deadline()) - min(t.ttl/20, 250*time.Millisecond)
}

// pollInterval is how often to check whether a renewal has moved the deadline.
func (t stopTimes) pollInterval() time.Duration { return min(t.ttl/50, time.Second) }
