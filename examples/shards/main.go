// Shards spreads shards over the workers that are alive. It needs only keys, and no state machine:
//
//	go run ./examples/shards
//
// Any number of controllers stand for election, and the winner assigns the shards in fenced
// transactions (controller.go). Each worker follows the assignments through a mirror, and takes a
// shard's lock before it serves it (worker.go). So no two workers serve a shard at once.
//
// This file only runs a demonstration, in which a controller and a worker leave.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "quorate-example-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	node, err := raftnode.Start(ctx, raftnode.Config{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	// Here every role runs on the node. In a real service, each is a process with a client.
	serve := func(ctx context.Context, _ string, _ kv.Fence) { <-ctx.Done() }
	stopFirst, stopAnn := start(ctx, node, control), start(ctx, node, worker{"ann", serve}.work)
	defer stopFirst()
	defer stopAnn()
	defer start(ctx, node, worker{"bob", serve}.work)()
	if err := show(ctx, out, node.KV(), "ann", "bob"); err != nil {
		return err
	}

	fmt.Fprintln(out, "the controller and ann leave; another controller, cat and dan come")
	defer start(ctx, node, control)()
	stopFirst()
	stopAnn()
	defer start(ctx, node, worker{"cat", serve}.work)()
	defer start(ctx, node, worker{"dan", serve}.work)()
	return show(ctx, out, node.KV(), "bob", "cat", "dan")
}

// start plays a role in the background, until it is stopped.
func start(ctx context.Context, c cluster, r role) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var playing sync.WaitGroup
	playing.Go(func() { play(ctx, c, r) })
	return func() {
		cancel()
		playing.Wait()
	}
}

// show waits until the shards are spread over the given workers, and prints who has which.
func show(ctx context.Context, out io.Writer, keys *kv.Manager, workers ...string) error {
	mirror, err := keys.Mirror(ctx, assignmentsPrefix)
	if err != nil {
		return err
	}
	defer mirror.Close()
	for {
		changed := mirror.Changed()
		if _, assigned := readLayout(mirror.Page()); len(rebalance(workers, assigned)) == 0 {
			fmt.Fprintln(out, assigned)
			return nil
		}
		if err := await(ctx, mirror, changed); err != nil {
			return err
		}
	}
}
