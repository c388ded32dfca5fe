package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// An overloadCase is one way of asking too much.
type overloadCase struct {
	name, title string
	usual       int
	// keys is how many small keys the cluster holds beforehand.
	keys int
	// run makes count calls. The clients that connect returns stay open until the process exits.
	run func(ctx context.Context, connect func() (*client.Client, error), count int) error
}

func (c overloadCase) String() string { return c.name }

const listedKeys = 5000

var overloadCases = []overloadCase{
	{"listings", "listings at once, of 5,000 small keys", 2000, listedKeys, allAtOnce(listKeys)},
	{"watches-2", "watches that stop reading, and two puts of 1 MiB", 990, 0, stalledWatches(2)},
	{"watches-3", "watches that stop reading, and three puts of 1 MiB", 250, 0, stalledWatches(3)},
	{"results", "commands at once, whose results have 1 MiB", 300, 0, allAtOnce(proposeForResult)},
}

func (c overloadCase) prepare(ctx context.Context, cl *client.Client) error {
	return inParallel(ctx, 64, 1, c.keys, func(ctx context.Context, i, _ int) error {
		_, err := cl.KV().Put(ctx, fmt.Sprintf("small/%06d", i), []byte("a small value"))
		return err
	})
}

// allAtOnce makes every call on a goroutine of its own, through one client.
func allAtOnce(call func(context.Context, *client.Client) error) func(context.Context, func() (*client.Client, error), int) error {
	return func(ctx context.Context, connect func() (*client.Client, error), count int) error {
		c, err := connect()
		if err != nil {
			return err
		}
		return inParallel(ctx, count, 1, count, func(ctx context.Context, _, _ int) error { return call(ctx, c) })
	}
}

func listKeys(ctx context.Context, c *client.Client) error {
	entries, err := c.KV().List(ctx, "small/")
	if err == nil && len(entries) != listedKeys {
		return fmt.Errorf("a listing has %d keys", len(entries))
	}
	return err
}

func proposeForResult(ctx context.Context, c *client.Client) error {
	result, err := c.Propose(ctx, []byte("result"))
	if err == nil && len(result) != kv.MaxValueBytes {
		return fmt.Errorf("a result has %d bytes", len(result))
	}
	return err
}

// largeResults is a machine whose every result has 1 MiB.
type largeResults struct{}

func (largeResults) Apply(raftnode.Tx, []byte) ([]byte, error) {
	return make([]byte, kv.MaxValueBytes), nil
}

// stalledWatches opens watches that read only their first update, 990 to a client. It makes the
// puts, and waits until one more watch on each client has seen them.
func stalledWatches(puts int) func(context.Context, func() (*client.Client, error), int) error {
	return func(ctx context.Context, connect func() (*client.Client, error), count int) (err error) {
		const perClient = 990
		var c *client.Client
		var live []func() (kv.Update, error, bool)
		open := func() (func() (kv.Update, error, bool), error) {
			next, _ := iter.Pull2(c.KV().Watch(ctx, "large/"))
			_, err, _ := next()
			return next, err
		}
		for i := range count {
			if i%perClient == 0 {
				if c, err = connect(); err != nil {
					return err
				}
				next, err := open()
				if live = append(live, next); err != nil {
					return err
				}
			}
			if _, err := open(); err != nil {
				return err
			}
		}
		value := make([]byte, kv.MaxValueBytes)
		_, _ = rand.Read(value) // It cannot fail.
		for i := range puts {
			revision, err := c.KV().Put(ctx, fmt.Sprint("large/", i), value)
			for _, next := range live {
				for update := (kv.Update{}); err == nil && update.Revision < revision; {
					update, err, _ = next()
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// heavyReport is what the heavy caller's process prints before it exits.
type heavyReport struct {
	Took time.Duration
	Peak float64
}

func runHeavyCaller(ctx context.Context, order childOrder) error {
	cases, err := choose("case", overloadCases, order.Name)
	if err != nil {
		return err
	}
	connect := func() (*client.Client, error) {
		return client.Connect(ctx, client.Config{Seeds: order.Seeds, SeedsOnly: true})
	}
	began := time.Now()
	if err := cases[0].run(ctx, connect, order.Count); err != nil {
		return err
	}
	took := time.Since(began)
	// Whatever is still on its way to the stalled watches counts too.
	err = pause(ctx, min(took, 2*time.Second))
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(heavyReport{took, peakResident()}))
}
