package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"syscall"
	"time"

	"github.com/quorate/quorate/internal/spool"
)

// The reader of a standard stream may stop reading, or go away. Standard error has logs and
// messages, which are then dropped, and the command goes on. Standard output has results, which
// must not have gaps, so the command waits for its reader or ends.

// outputGrace is how long a write to standard output may still take after SIGTERM or SIGINT.
const outputGrace = 2 * time.Second

var (
	// errOutputClosed ends the command as SIGPIPE would, with no message.
	errOutputClosed  = errors.New("the reader of standard output has gone")
	errOutputBlocked = errors.New("interrupted while nothing was reading standard output")
)

// logger returns the log of a node or an observer, on standard error. The caller flushes the queue
// before the process exits.
func (c *console) logger(level slog.Level) (*slog.Logger, *spool.Queue) {
	return spool.Logger(slog.New(slog.NewTextHandler(c.stderr, &slog.HandlerOptions{Level: level})))
}

// writeMessage writes text to standard error. It waits for the write, so that messages and results
// appear in order, unless standard error has stalled. The caller holds mu.
func (c *console) writeMessage(text string) {
	if c.messages == nil {
		c.messages = spool.NewQueue(func(dropped uint64) error {
			_, err := fmt.Fprintf(c.stderr, "quorate: %d messages were dropped, because standard error was blocked or failing\n", dropped)
			return err
		})
	}
	c.messages.Add(len(text), func() error {
		_, err := io.WriteString(c.stderr, text)
		return err
	})
	c.messages.Flush()
}

// output returns standard output, as a writer that cannot keep a signal from ending the command.
func (c *console) output() io.Writer { return interruptibleWriter{c.stdout, c.interrupted} }

type interruptibleWriter struct {
	to          io.Writer
	interrupted <-chan struct{}
}

// Write abandons a write that is still blocked outputGrace after the interruption. Its goroutine
// then lasts until the process exits.
func (w interruptibleWriter) Write(p []byte) (int, error) {
	written, p := make(chan error, 1), bytes.Clone(p)
	go func() {
		_, err := w.to.Write(p)
		written <- err
	}()
	var err error
	select {
	case err = <-written:
	case <-w.interrupted:
		select {
		case err = <-written:
		case <-time.After(outputGrace):
			err = errOutputBlocked
		}
	}
	switch {
	case errors.Is(err, syscall.EPIPE):
		return 0, errOutputClosed
	case err != nil:
		return 0, err
	}
	return len(p), nil
}
