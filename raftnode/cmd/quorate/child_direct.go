//go:build !linux

package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// child is the command that "quorate lock" is running. Systems other than Linux have no common way
// to track its descendants, so there is no supervisor process, and only this process can stop it.
type child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // The error that "quorate lock" exits with. It is set before done is closed.
}

// superviseIfAsked does nothing, since only Linux has a supervisor.
func superviseIfAsked() {}

func startChild(_ context.Context, cmd *exec.Cmd, _ stopTimes, _ func(string)) (*child, error) {
	confine(cmd)
	if err := cmd.Start(); err != nil {
		return nil, startFailure(err)
	}
	c := &child{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = cmd.Wait()
		if exit, ok := errors.AsType[*exec.ExitError](c.err); ok {
			if status, ok := exit.Sys().(syscall.WaitStatus); ok {
				c.err = exitOutcome(status)
			}
		}
		// Kill any processes that the command left running, since the lock is about to be
		// released.
		c.forward(os.Kill)
	}()
	return c, nil
}

// reschedule does nothing, since there is no supervisor to tell of a renewal.
func (*child) reschedule() {}

// stop asks the child to end, and after grace kills whatever is left of it.
func (c *child) stop(grace time.Duration) {
	c.forward(syscall.SIGTERM)
	select {
	case <-c.done:
	case <-time.After(grace):
		c.forward(os.Kill)
		<-c.done
	}
}
