package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

const workerCount = 20

// A follower is how a worker learns of changes to its key. It calls seen with each value, until ctx ends.
type follower func(ctx context.Context, c *client.Client, key string, seen func(value []byte)) error

// workers measures one writer's commands to a machine, each of which changes one worker's key. It does so
// with no worker running, then with each polling Query, and then with each watching its key. That comes last
// because it begins the machine's history. The workers are clients in this process, spread over the nodes.
func workers() measurement {
	return on(func(ctx context.Context, c *quorateCluster, opts options) (rates []float64, _ error) {
		for n := range c.machines {
			c.machines[n] = queriedMachine{}
		}
		leader, err := establish(ctx, throughMachine{c})
		if err != nil {
			return nil, err
		}
		for _, follow := range []follower{nil, pollKey, watchKey} {
			rate, err := rateWithWorkers(ctx, throughMachine{c}, leader, opts, follow)
			if err != nil {
				return nil, err
			}
			rates = append(rates, rate)
		}
		return rates, nil
	})
}

func workerKey(i int) string { return fmt.Sprintf("worker/%02d", i) }

// rateWithWorkers returns the writer's rate. It checks that every worker is following before the measurement,
// and has kept up after it.
func rateWithWorkers(ctx context.Context, c throughMachine, leader node, opts options, follow follower) (_ float64, err error) {
	running, stop := context.WithCancel(ctx)
	group, running := errgroup.WithContext(running)
	defer func() {
		stop()
		err = errors.Join(err, group.Wait())
	}()
	var seen [workerCount]atomic.Pointer[[]byte]
	for i := 0; i < workerCount && follow != nil; i++ {
		group.Go(func() error {
			worker, err := client.Connect(running, client.Config{Seeds: []string{c.address(founders[i%len(founders)])}, SeedsOnly: true, TLS: c.tls})
			if err != nil {
				return err
			}
			if err = follow(running, worker, workerKey(i), func(value []byte) { seen[i].Store(&value) }); running.Err() != nil {
				err = nil
			}
			return errors.Join(err, worker.Close())
		})
	}
	reachAll := func(value []byte) (err error) {
		for i := 0; i < workerCount && follow != nil && err == nil; i++ {
			err = c.put(running, leader, workerKey(i), value)
			for err == nil && (seen[i].Load() == nil || !bytes.Equal(*seen[i].Load(), value)) {
				err = pause(running, pollInterval)
			}
		}
		return err
	}
	if err := reachAll([]byte("first")); err != nil {
		return 0, err
	}
	figures, err := throughputAt(running, c, leader, 1, opts.duration, func(ctx context.Context, leader node, w workload) error {
		return c.put(ctx, leader, workerKey(w.random.IntN(workerCount)), w.value())
	})
	if err != nil {
		return 0, err
	}
	return figures[0], reachAll([]byte("last"))
}

// pollKey queries as cheaply as a worker can: each query waits for the command after the last that it saw.
func pollKey(ctx context.Context, c *client.Client, key string, seen func([]byte)) error {
	for next := uint64(0); ; next++ {
		answer, err := c.Query(ctx, []byte(key), client.AtLeast(next))
		if err != nil {
			return err
		}
		position, value, _ := bytes.Cut(answer, []byte{0})
		if next, err = strconv.ParseUint(string(position), 10, 64); err != nil {
			return err
		}
		seen(value)
	}
}

func watchKey(ctx context.Context, c *client.Client, key string, seen func([]byte)) error {
	listing, err := c.List(ctx, key)
	if err != nil {
		return err
	}
	for update, err := range c.Watch(ctx, key, client.After(listing.Position)) {
		if err != nil {
			return err
		}
		listing.Apply(update)
		seen(listing.Values[key])
	}
	return nil
}

// queriedMachine answers a query, which is a key, with the position and the key's value.
type queriedMachine struct{ storedMachine }

func (queriedMachine) Watchable() []string { return []string{"worker/"} }

func (queriedMachine) Query(v raftnode.View, key []byte) ([]byte, error) { //nolint:unparam // It implements an interface.
	value, _ := v.Get(string(key))
	return fmt.Appendf(nil, "%d\x00%s", v.Position(), value), nil
}
