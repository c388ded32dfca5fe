package proctest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

var names = []string{"a", "b", "c"}

const (
	// patience is how long anything may take.
	patience = 5 * time.Minute
	// bulkBytes is the size of each text that fill writes.
	bulkBytes = 256 << 10
)

// cluster has a host for each of the names. Only the test's goroutine uses its hosts.
type cluster struct {
	Program
	t      *testing.T
	hosts  map[string]*host
	seeds  []string
	client *client.Client
	// bulk counts the texts that fill has written.
	bulk int
}

// host has a directory and a listener, which outlast its processes.
type host struct {
	dir      string
	listener *os.File
	log      bytes.Buffer
	process  *exec.Cmd
	in       io.Writer
	out      *bufio.Scanner
}

func (p Program) found(t *testing.T, founders int) *cluster {
	c := &cluster{Program: p, t: t, hosts: map[string]*host{}}
	for i, name := range names {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		c.check(err)
		if i < founders {
			c.seeds = append(c.seeds, listener.Addr().String())
		}
		h := &host{dir: t.TempDir()}
		h.listener, err = listener.File()
		c.check(errors.Join(err, listener.Close()))
		c.hosts[name] = h
		t.Cleanup(func() {
			c.kill(name)
			if _ = h.listener.Close(); t.Failed() {
				t.Logf("the log of %s:\n%s", name, &h.log)
			}
		})
	}
	for _, name := range names[:founders] {
		c.start(name, "")
	}
	var err error
	c.client, err = client.Connect(t.Context(), client.Config{Seeds: c.seeds})
	c.check(err)
	t.Cleanup(func() { _ = c.client.Close() })
	if p.Setup != nil {
		c.check(c.propose(p.Setup))
	}
	return c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// start starts a host's process, which kills itself at the point dieIn if that is not empty.
func (c *cluster) start(name, dieIn string) {
	h := c.hosts[name]
	self, err := os.Executable()
	c.check(err)
	process := exec.CommandContext(c.t.Context(), self, childFlag, name, h.dir, strings.Join(c.seeds, " "), dieIn) //nolint:gosec // It is the test binary.
	process.ExtraFiles, process.Stderr = []*os.File{h.listener}, &h.log
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	c.check(errors.Join(inErr, outErr, process.Start()))
	h.process, h.in, h.out = process, in, bufio.NewScanner(out)
}

func (c *cluster) kill(name string) {
	if process := c.hosts[name].process; process != nil {
		_ = process.Process.Kill()
		c.awaitKill(name)
	}
}

// awaitKill waits for a process to end, which must be by a signal.
func (c *cluster) awaitKill(name string) {
	h := c.hosts[name]
	process := h.process
	timer := time.AfterFunc(patience, func() { _ = process.Process.Kill() })
	_ = process.Wait()
	if h.process = nil; !timer.Stop() || process.ProcessState.Exited() {
		c.t.Errorf("%s was not killed in time, or ended by itself: %v", name, process.ProcessState)
	}
}

// wipe deletes a node's data directory, and leaves the machine's own files.
func (c *cluster) wipe(name string) { c.check(os.RemoveAll(filepath.Join(c.hosts[name].dir, "node"))) }

// ask returns a process's answer, which is empty if the process ends.
func (c *cluster) ask(name, line string) string {
	h := c.hosts[name]
	fmt.Fprintln(h.in, line)
	h.out.Scan()
	return h.out.Text()
}

func (c *cluster) length(host, name string) int {
	c.t.Helper()
	length, err := strconv.Atoi(c.ask(host, "length "+name))
	if err != nil {
		c.t.Fatalf("%s has not answered", host)
	}
	return length
}

// propose returns nil if the command was applied.
func (c *cluster) propose(command []byte) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	if _, err := c.client.Propose(ctx, command); !errors.Is(err, raftnode.ErrResultDropped) {
		return err
	}
	return nil
}

// fill adds so many bytes of random texts.
func (c *cluster) fill(size int) {
	random, source := make([]byte, bulkBytes/4*3), rand.NewChaCha8([32]byte{byte(c.bulk)})
	for range size / bulkBytes {
		_, _ = source.Read(random)
		c.check(c.propose(c.Append(fmt.Sprint("bulk-", c.bulk), base64.StdEncoding.EncodeToString(random))))
		c.bulk++
	}
}

// count appends one byte after another to the text "count", until stop is called. That returns how
// many it has appended, and the longest that one took.
func (c *cluster) count() (stop func() (n int, longest time.Duration)) {
	var (
		writing sync.WaitGroup
		n       int
		longest time.Duration
		err     error
	)
	ctx, cancel := context.WithCancel(c.t.Context())
	writing.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil && err == nil; <-tick {
			began := time.Now()
			err = c.propose(c.Append("count", "x"))
			n, longest = n+1, max(longest, time.Since(began))
		}
	})
	c.t.Cleanup(writing.Wait)
	return func() (int, time.Duration) {
		cancel()
		writing.Wait()
		c.check(err)
		return n, longest
	}
}

// wantAll checks that the hosts have had each command exactly once.
func (c *cluster) wantAll(count int, hosts ...string) {
	c.t.Helper()
	for _, host := range hosts {
		if got := c.length(host, "count"); got != count {
			c.t.Errorf("%s has counted %d commands of %d", host, got, count)
		}
		for i := range c.bulk {
			if got := c.length(host, fmt.Sprint("bulk-", i)); got != bulkBytes {
				c.t.Fatalf("on %s, text %d has %d bytes; want %d", host, i, got, bulkBytes)
			}
		}
	}
}
