// Package proctest tests an example whose state is outside the library, on a cluster of real processes
// on loopback. Each is the test binary, run again.
package proctest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// Program is an example that keeps named texts.
type Program struct {
	// Open returns a node's machine, which keeps any files in dir. It may be a [raftnode.DatabaseMachine].
	Open func(dir string) (raftnode.MemoryMachine, Length)
	// Setup, if set, is the first command.
	Setup []byte
	// Append returns the command that appends to a text.
	Append func(name, text string) []byte
}

// Length is a linearizable read of a text's length.
type Length func(ctx context.Context, node *raftnode.Node, name string) (int, error)

// childFlag is the first argument of a process that is to run a node.
const childFlag = "-proctest-node"

// Main is the body of TestMain.
func (p Program) Main(m *testing.M) {
	if len(os.Args) != 6 || os.Args[1] != childFlag {
		os.Exit(m.Run())
	}
	if err := p.serve(os.Args[2], os.Args[3], strings.Fields(os.Args[4]), os.Args[5]); err != nil {
		log.Fatal(err)
	}
}

// serve runs a node on the listener that the process has inherited, and answers each line of the
// standard input with one line. It returns at the end of the input, so no process outlives its test.
func (p Program) serve(name, dir string, seeds []string, dieIn string) error {
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	machine, length := p.Open(filepath.Join(dir, "own"))
	ctx := context.Background()
	node, err := raftnode.Start(ctx, raftnode.Config{
		Dir: filepath.Join(dir, "node"), Name: name, Listener: listener, Seeds: seeds, Founders: names[:len(seeds)], Machine: mortal{machine, dieIn}.wrap(),
		ElectionTimeout: 300 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	})
	if err != nil {
		return err
	}
	go func() { <-node.Done(); log.Fatal(node.Err()) }()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		ctx, cancel := context.WithTimeout(ctx, patience)
		var answer any
		switch verb, argument, _ := strings.Cut(lines.Text(), " "); verb {
		case "length":
			if err = node.Ready(ctx); err == nil {
				answer, err = length(ctx, node, argument)
			}
		case "backup":
			answer, err = node.Backup(ctx, io.Discard)
		case "peak":
			status, _ := os.ReadFile("/proc/self/status") // Only Linux has it.
			answer = string(regexp.MustCompile(`VmHWM:.*`).Find(status))
		}
		if cancel(); err != nil {
			return err
		}
		fmt.Println(answer)
	}
	return nil
}

// mortal is a machine that kills its process at one point, which dieIn names.
type mortal struct {
	raftnode.MemoryMachine
	dieIn string
}

// The points at which a mortal can die.
const (
	afterApply   = "after Apply"
	afterSync    = "after Sync"
	inPersist    = "in Persist"
	inRestore    = "in Restore"
	afterRestore = "after Restore"
)

func (m mortal) reach(point string) {
	if self, err := os.FindProcess(os.Getpid()); point == m.dieIn && err == nil {
		_ = self.Kill()
		select {}
	}
}

func (m mortal) wrap() raftnode.Machine {
	if isDatabase(m.MemoryMachine) {
		return raftnode.InDatabase(m)
	}
	return raftnode.InMemory(m)
}

func (m mortal) Apply(c raftnode.Command) ([]byte, error) {
	defer m.reach(afterApply)
	return m.MemoryMachine.Apply(c)
}

func (m mortal) Sync() (uint64, error) {
	defer m.reach(afterSync)
	return m.MemoryMachine.(raftnode.DatabaseMachine).Sync() //nolint:errcheck // Wrap has checked.
}

func (m mortal) Query(v raftnode.View, query []byte) ([]byte, error) {
	if querier, ok := m.MemoryMachine.(raftnode.MachineQuerier); ok {
		return querier.Query(v, query)
	}
	return nil, errors.ErrUnsupported
}

func (m mortal) Restore(r io.Reader) error {
	defer m.reach(afterRestore)
	return m.MemoryMachine.Restore(io.TeeReader(r, &midway{m: m, point: inRestore}))
}

func (m mortal) Snapshot() (raftnode.Snapshot, error) {
	s, err := m.MemoryMachine.Snapshot()
	return mortalSnapshot{s, m}, err
}

type mortalSnapshot struct {
	raftnode.Snapshot
	m mortal
}

func (s mortalSnapshot) Persist(w io.Writer) error {
	return s.Snapshot.Persist(io.MultiWriter(w, &midway{m: s.m, point: inPersist}))
}

// midway is a writer that reaches a point once it has been given a megabyte.
type midway struct {
	m     mortal
	point string
	bytes int
}

func (w *midway) Write(p []byte) (int, error) {
	if w.bytes += len(p); w.bytes > 1<<20 {
		w.m.reach(w.point)
	}
	return len(p), nil
}
