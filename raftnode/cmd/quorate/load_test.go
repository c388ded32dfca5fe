//go:build unix

package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/client"
)

// load writes through one client. No write may fail.
type load struct {
	t    *testing.T
	conn *client.Client
	// rounds counts the pairs of a put and a grant that were acknowledged.
	// Their keys are the numbers up to it.
	begun, rounds atomic.Int64
}

func newLoad(c *cluster) *load {
	conn, err := client.Connect(c.t.Context(), client.Config{Seeds: splitList(c.seeds(c.founders...)), Cluster: c.name, Insecure: c.bridged})
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = conn.Close() })
	return &load{t: c.t, conn: conn}
}

// during writes continuously from before the first event until after the last, and requires
// progress after each event. It pauses between calls to keep the log short, since every
// restart replays the log.
func (l *load) during(events ...func()) {
	l.t.Helper()
	var (
		stopping atomic.Bool
		writers  sync.WaitGroup
	)
	defer writers.Wait()
	defer stopping.Store(true)
	for range 8 {
		writers.Go(func() {
			for !stopping.Load() && l.write() {
				l.rounds.Add(1)
			}
		})
	}
	l.advance()
	for _, event := range events {
		event()
		l.advance()
	}
}

func (l *load) write() bool {
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	key := fmt.Sprint(l.begun.Add(1))
	// A grant that was applied twice would show in the count of leases. It runs concurrently
	// with the put, so that grants are in flight whenever a node dies.
	var both errgroup.Group
	both.Go(func() error { _, err := l.conn.Leases().Grant(ctx, lease.MaxTTL); return err })
	both.Go(func() error { _, err := l.conn.KV().Put(ctx, key, []byte("value "+key)); return err })
	err := both.Wait()
	if err != nil {
		l.t.Errorf("a write failed: %v", err)
	}
	return err == nil
}

func (l *load) advance() {
	l.t.Helper()
	target := l.rounds.Load() + 16
	eventually(l.t, "more writes", func() bool { return l.rounds.Load() >= target })
}

// verify requires that a node's own copy holds every write, once.
func (l *load) verify(c *cluster, name string) {
	l.t.Helper()
	entries := decode[[]struct{ Key, Value string }](l.t, c.ok("list", "", "--seeds", c.seeds(name)).stdout.String())
	values := map[string]string{}
	for _, entry := range entries {
		values[entry.Key] = entry.Value
	}
	for n := range l.rounds.Load() {
		if key := fmt.Sprint(n + 1); values[key] != "value "+key {
			l.t.Fatalf("%s has %q under the acknowledged key %s", name, values[key], key)
		}
	}
	var leases int64
	eventually(l.t, name+" to have every lease", func() bool {
		leases = decode[struct{ Leases int64 }](l.t, c.ok("status", "--seeds", c.seeds(name)).stdout.String()).Leases
		return leases >= l.rounds.Load()
	})
	if leases != l.rounds.Load() {
		l.t.Errorf("%s has %d leases after %d grants", name, leases, l.rounds.Load())
	}
}
