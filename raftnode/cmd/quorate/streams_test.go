//go:build unix

package main

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// closedPipe returns a launcher that gives the command, as descriptor fd, a pipe with no reader.
func closedPipe(t *testing.T, fd string) []string {
	return []string{"/bin/sh", "-c", `mkfifo "$0" && exec 8<>"$0" 9>"$0" 8<&- && exec "$@" ` + fd + `>&9`, t.TempDir() + "/pipe"}
}

// fullPipe returns a launcher whose standard error is a pipe that is full and never read.
func fullPipe(t *testing.T) []string {
	path := t.TempDir() + "/pipe"
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Close(fd) })
	for err == nil {
		_, err = syscall.Write(fd, make([]byte, 512))
	}
	return []string{"/bin/sh", "-c", `exec "$@" 2>"$0"`, path}
}

func TestNodeAndObserverOutliveTheReadersOfTheirLogs(t *testing.T) {
	t.Parallel()
	for name, launcher := range map[string]func(*testing.T) []string{
		"closed": func(t *testing.T) []string { return closedPipe(t, "2") }, "full": fullPipe,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			c.founders = []string{"a"}
			node := spawnUnder(t, launcher(t), "serve", "--dir", c.dir, "--name", "a", "--cluster", c.name,
				"--listen", c.seeds("a"), "--http", freeAddress(t), "--election-timeout", "100ms")
			observer := spawnUnder(t, launcher(t), "observe", "--name", "web", "--seeds", c.seeds("a"), "--register", "k=v")
			eventually(t, "the observer's key", func() bool { return strings.Contains(c.ok("list").stdout.String(), `"k"`) })
			eventually(t, "a warning", func() bool { return strings.Contains(c.status("a").Warning, "log output") })
			if name == "closed" {
				c.plain("status").shows("lines dropped")
				spawnUnder(t, closedPipe(t, "1"), "watch", "members", "--seeds", c.seeds("a")).exits(exitSignalBase + int(syscall.SIGPIPE))
			}
			observer.signal(syscall.SIGTERM)
			node.signal(syscall.SIGTERM)
			observer.exits(0)
			node.exits(0)
		})
	}
}

func TestStreamsThatNobodyReadsDoNotOutlastASignal(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		outReader, stdout := io.Pipe()
		errReader, stderr := io.Pipe()
		defer outReader.Close()
		interrupted := make(chan struct{})
		time.AfterFunc(time.Hour, func() { close(interrupted) })
		c, began := &console{stdout: stdout, stderr: stderr, interrupted: interrupted}, time.Now()
		c.tell("one")
		c.tell("two")
		if err := c.print(leaderReport{"a"}); !errors.Is(err, errOutputBlocked) || time.Since(began) != time.Hour+outputGrace {
			t.Errorf("after %v: %v", time.Since(began), err)
		}

		var messages bytes.Buffer
		go func() { _, _ = messages.ReadFrom(errReader) }()
		synctest.Wait()
		_ = stderr.Close()
		if synctest.Wait(); messages.String() != "one\ntwo\n" {
			t.Errorf("a reader that resumes gets %q", &messages)
		}
	})
}
