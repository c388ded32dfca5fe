package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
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

// child is a running command.
type child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // Set before done is closed.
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

func startChild(cmd *exec.Cmd) (*child, error) {
	confine(cmd)
	c, started := &child{cmd: cmd, done: make(chan struct{})}, make(chan error)
	go func() {
		defer close(c.done)
		// Linux ties the child's life to the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			c.err = cmd.Wait()
		}
	}()
	return c, <-started
}

// stop asks the child to end, and after grace kills whatever is left of it.
func (c *child) stop(grace time.Duration) {
	c.forward(syscall.SIGTERM)
	select {
	case <-c.done:
	case <-time.After(grace):
	}
	c.forward(os.Kill)
	<-c.done
}

// outcome is for a child that has ended.
func (c *child) outcome() error {
	exit, ok := errors.AsType[*exec.ExitError](c.err)
	if !ok {
		return c.err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return childError{code: exitSignalBase + int(status.Signal())}
	}
	return childError{code: exit.ExitCode()}
}
