// Package servetest runs a cluster of "quorate serve --etcd" processes on loopback, for the tests in which
// etcd's clients use it. It imports nothing of the library, so a module that uses it chooses its own
// versions of gRPC and the rest.
package servetest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Patience limits every wait. Only a failing test waits that long.
const Patience = time.Minute

// Build builds the quorate command into dir, with the library's own dependencies, and returns its path.
func Build(dir string) (program string, err error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/quorate/quorate").Output()
	if err != nil {
		return "", fmt.Errorf("find the library's module: %w", err)
	}
	program = filepath.Join(dir, "quorate")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./raftnode/cmd/quorate") //nolint:gosec // The test names the directory.
	build.Dir = strings.TrimSpace(string(root))
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the command: %w\n%s", err, output)
	}
	return program, nil
}

// Cluster is a set of nodes, which are killed when the test ends. Its methods fail the test on error, so
// only the test's goroutine may call them.
type Cluster struct {
	t        *testing.T
	program  string
	founders []string
	hosts    map[string]*host
}

// host is a node's directory and addresses, which outlast its processes.
type host struct {
	dir, address, endpoint string
	log                    bytes.Buffer
	process                *exec.Cmd
}

// Found starts the founders of a cluster, and waits until it has a leader.
func Found(t *testing.T, program string, founders ...string) *Cluster {
	c := &Cluster{t: t, program: program, founders: founders, hosts: map[string]*host{}}
	for _, name := range founders {
		c.Start(name)
	}
	c.Leader()
	return c
}

// Import runs "quorate import etcd" with some arguments, and starts a cluster of one node on the result. If the
// import fails, the error has what it printed.
func Import(t *testing.T, program, name string, args ...string) (*Cluster, error) {
	c := &Cluster{t: t, program: program, founders: []string{name}, hosts: map[string]*host{}}
	args = append([]string{"import", "etcd", "--dir", c.host(name).dir, "--name", name, "--new-cluster", "imported"}, args...)
	if output, err := c.command(args...).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	c.Start(name)
	c.Leader()
	return c, nil
}

func (c *Cluster) host(name string) *host {
	if c.hosts[name] == nil {
		h := &host{dir: c.t.TempDir(), address: FreeAddress(c.t), endpoint: FreeAddress(c.t)}
		c.hosts[name] = h
		c.t.Cleanup(func() {
			if c.Kill(name); c.t.Failed() {
				c.t.Logf("the log of %s:\n%s", name, &h.log)
			}
		})
	}
	return c.hosts[name]
}

func (c *Cluster) seeds() string {
	var seeds []string
	for _, name := range c.founders {
		seeds = append(seeds, c.host(name).address)
	}
	return "--seeds=" + strings.Join(seeds, ",")
}

// Endpoints returns the HOST:PORT at which each of the named nodes serves etcd's API.
func (c *Cluster) Endpoints(names ...string) (endpoints []string) {
	for _, name := range names {
		endpoints = append(endpoints, c.host(name).endpoint)
	}
	return endpoints
}

// Start starts a node, and waits until it listens. One that is not a founder then waits to be added.
func (c *Cluster) Start(name string) {
	c.t.Helper()
	h := c.host(name)
	process := c.command("serve", "--dir", h.dir, "--name", name, "--listen", h.address, "--etcd", h.endpoint,
		c.seeds(), "--founders", strings.Join(c.founders, ","))
	process.Stderr = &h.log
	if err := process.Start(); err != nil {
		c.t.Fatal(err)
	}
	h.process = process
	Eventually(c.t, name+" listens", func() error {
		conn, err := net.Dial("tcp", h.endpoint)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Kill ends a node's process, if it has one, with SIGKILL.
func (c *Cluster) Kill(name string) {
	if h := c.host(name); h.process != nil {
		_ = h.process.Process.Kill()
		if _ = h.process.Wait(); h.process.ProcessState.Exited() {
			c.t.Errorf("%s ended by itself: %v", name, h.process.ProcessState)
		}
		h.process = nil
	}
}

// Stop shuts a node down gracefully.
func (c *Cluster) Stop(name string) {
	c.t.Helper()
	h := c.host(name)
	err := errors.Join(h.process.Process.Signal(syscall.SIGTERM), h.process.Wait())
	if h.process = nil; err != nil {
		c.t.Fatalf("stop %s: %v", name, err)
	}
}

func (c *Cluster) command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.program, args...) //nolint:gosec // It is the program that the test has built.
	cmd.Env = []string{}
	return cmd
}

// Run runs the quorate command on the cluster, and returns its standard output.
func (c *Cluster) Run(args ...string) []byte {
	c.t.Helper()
	cmd := c.command(append(args, c.seeds())...)
	cmd.Stderr = c.t.Output()
	output, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("quorate %s: %v", strings.Join(args, " "), err)
	}
	return output
}

// Leader waits until a running node leads, and returns its name.
func (c *Cluster) Leader() string {
	c.t.Helper()
	var roster struct{ Leader string }
	Eventually(c.t, "a running node leads", func() error {
		err := json.Unmarshal(c.Run("members", "--json"), &roster)
		if h := c.hosts[roster.Leader]; err == nil && (h == nil || h.process == nil) {
			return fmt.Errorf("the leader is %q", roster.Leader)
		}
		return err
	})
	return roster.Leader
}

// Eventually waits until holds returns nil.
func Eventually(t *testing.T, what string, holds func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		err := holds()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("it is not so that %s: %v", what, err)
		}
	}
}

// Main is the body of a TestMain. It builds the command, sets program to its path, and runs the tests.
func Main(m *testing.M, program *string) {
	dir, err := os.MkdirTemp("", "servetest")
	if err == nil {
		*program, err = Build(dir)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}
