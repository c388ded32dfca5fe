// Cluster puts a real cluster through membership changes and failures, and checks that it
// loses nothing:
//
//	go run ./examples/cluster
//
// It founds three nodes on loopback and temporary directories, grows to five,
// replaces one, repeats that request, loses its leader, and lets 100,000 leases
// expire, with a writer at work throughout.
//
// Start reading at story.go. How a node is configured is in cluster.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

func main() {
	leases := flag.Int("leases", 100_000, "how many leases to expire")
	flag.Parse()
	if *leases < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "usage: cluster [-leases N], where N is 1 or more")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *leases)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, leases int) (err error) {
	// A call that runs out of time says what it was waiting for.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute+time.Duration(leases)*time.Millisecond)
	defer cancel()

	dir, err := os.MkdirTemp("", "quorate-example-")
	if err != nil {
		return err
	}
	c := &cluster{dir: dir}
	defer func() { err = errors.Join(err, c.close(), os.RemoveAll(dir)) }()

	s := &story{cluster: c, writer: newWriter(c), leases: leases, out: out}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.writer.run(ctx) })
	group.Go(func() error { return s.tell(ctx) })
	return group.Wait()
}
