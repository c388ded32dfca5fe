// Scheduler is a job scheduler built on its own replicated state machine:
//
//	go run ./examples/scheduler
//
// Three servers replicate a table of jobs (machine.go), and whichever leads gives them out
// (dispatch.go). Workers are observers (worker.go). A job is attached to its worker's lease,
// so when the worker dies it is queued again. Every job is done at least once, and never by
// two workers at a time.
//
// This file only runs a demonstration, in which a worker and then the leader are lost.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "quorate-example-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	servers, seeds, err := startServers(ctx, dir, "a", "b", "c")
	for _, server := range servers {
		defer func() { err = errors.Join(err, server.Close()) }()
	}
	if err != nil {
		return err
	}
	names := []string{"resize", "encode", "upload"}
	for _, name := range names {
		if _, err := servers["a"].Propose(ctx, encode(command{Submit: name})); err != nil {
			return err
		}
	}

	// The first worker takes a job, and never finishes it.
	taken := make(chan string, 1)
	stop, err := startWorker(ctx, "doomed", seeds, func(ctx context.Context, j job) {
		select {
		case taken <- j.Name:
		default:
		}
		<-ctx.Done()
	})
	if err != nil {
		return err
	}
	select {
	case name := <-taken:
		fmt.Fprintf(out, "doomed takes %s, and dies\n", name)
	case <-ctx.Done():
	}
	stop()

	if leader := servers["a"].Status().Leader; leader != "" {
		fmt.Fprintf(out, "the leader, %s, is lost too\n", leader)
		if err := servers[leader].Close(); err != nil {
			return err
		}
		delete(servers, leader)
	}
	if stop, err = startWorker(ctx, "steady", seeds, func(context.Context, job) {}); err != nil {
		return err
	}
	defer stop()
	survivor := cmp.Or(servers["a"], servers["b"])
	for _, name := range names {
		j, err := await(ctx, survivor, name)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s was done by %s, at attempt %d\n", j.Name, j.Worker, j.Attempts)
	}
	return nil
}

// startServers founds a cluster on loopback. It returns the servers that it has
// started even if it fails.
func startServers(ctx context.Context, dir string, names ...string) (servers map[string]*raftnode.Node, seeds []string, err error) {
	listeners := map[string]net.Listener{}
	defer func() {
		for _, unused := range listeners {
			_ = unused.Close()
		}
	}()
	for _, name := range names {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, err
		}
		listeners[name], seeds = listener, append(seeds, listener.Addr().String())
	}
	servers = map[string]*raftnode.Node{}
	for name, listener := range listeners {
		delete(listeners, name)
		server, err := raftnode.Start(ctx, raftnode.Config{
			Name: name, Dir: filepath.Join(dir, name), Listener: listener, Seeds: seeds, Founders: names, Machine: newScheduler(),
		})
		if err != nil {
			return servers, nil, err
		}
		servers[name] = server
	}
	return servers, seeds, nil
}

// startWorker returns a function that ends the worker, and leaves its lease to run out.
func startWorker(ctx context.Context, name string, seeds []string, do task) (stop func(), err error) {
	observer, err := client.Connect(ctx, client.Config{Name: name, Seeds: seeds, TTL: time.Second})
	if err != nil {
		return nil, err
	}
	var working sync.WaitGroup
	working.Go(func() {
		if err := work(observer, do); !errors.Is(err, client.ErrClosed) {
			log.Printf("%s: %v", name, err)
		}
	})
	return func() {
		_ = observer.Close()
		working.Wait()
	}, nil
}

// await waits until a job is done, by reading again after each command.
func await(ctx context.Context, node *raftnode.Node, name string) (j job, err error) {
	for next := uint64(1); !j.Done && err == nil; {
		err = node.Read(ctx, func(v raftnode.View) (err error) {
			next = v.Position() + 1
			j, err = load(v, name)
			return err
		}, raftnode.AtLeast(next))
	}
	return j, err
}
