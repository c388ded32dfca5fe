//go:build unix

// Lock shows a worker that is paused while it holds a lock, and does no harm:
//
//	go run ./examples/lock
//
// Two worker processes add to a total, under a lock, on a cluster of one node. The
// first is frozen with SIGSTOP between reading the total and writing it. Its lease
// runs out, and the second takes over. When the first wakes, its write is refused
// for its fencing token, and it does that job again.
//
// Start reading at worker.go. This file only starts and pauses the workers.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// seedVariable is set for the copies of this program that are workers.
const seedVariable = "LOCK_EXAMPLE_SEED"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if seed := os.Getenv(seedVariable); seed != "" {
		// Each job takes until standard input is closed.
		err = work(ctx, seed, func() { _, _ = io.Copy(io.Discard, os.Stdin) })
	} else {
		err = run(ctx, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lock:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "quorate-example-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	node, err := raftnode.Start(ctx, raftnode.Config{Name: "example", Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := stage(ctx, node.Status().Address, out); err != nil {
		return err
	}
	total, err := readTotal(ctx, node.KV())
	if err != nil {
		return err
	}
	if total != 2*jobs {
		return fmt.Errorf("%d jobs were done, and the total is %d", 2*jobs, total)
	}
	fmt.Fprintf(out, "The total is %d: every job counted once.\n", total)
	return nil
}

func stage(ctx context.Context, seed string, out io.Writer) error {
	first, err := spawn(ctx, "first", seed, out)
	if err != nil {
		return err
	}
	defer first.kill()
	first.relayLine() // It has read the total, and is busy with its job.
	if err := first.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	fmt.Fprintln(out, "The first worker is frozen.")

	second, err := spawn(ctx, "second", seed, out)
	if err != nil {
		return err
	}
	defer second.kill()
	if err := second.finish(); err != nil {
		return err
	}

	fmt.Fprintln(out, "The first worker wakes.")
	if err := first.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		return err
	}
	return first.finish()
}

// process is a worker.
type process struct {
	name  string
	cmd   *exec.Cmd
	input io.Closer
	lines *bufio.Scanner
	out   io.Writer
}

func spawn(ctx context.Context, name, seed string, out io.Writer) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self) //nolint:gosec // It is this program.
	cmd.Env, cmd.Stderr = append(os.Environ(), seedVariable+"="+seed), os.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &process{name, cmd, input, bufio.NewScanner(output), out}, cmd.Start()
}

func (p *process) relayLine() (ok bool) {
	if ok = p.lines.Scan(); ok {
		fmt.Fprintf(p.out, "  %s: %s\n", p.name, p.lines.Text())
	}
	return ok
}

// finish lets the worker get through its jobs.
func (p *process) finish() error {
	_ = p.input.Close()
	for more := true; more; {
		more = p.relayLine()
	}
	if err := p.cmd.Wait(); err != nil {
		return fmt.Errorf("the %s worker: %w", p.name, err)
	}
	return nil
}

// kill ends the worker, unless it has finished.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
