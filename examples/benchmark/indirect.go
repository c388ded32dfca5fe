package main

// This file measures writes that reach the leader through a follower or a client.

import (
	"context"
	"errors"
)

// A forwarder takes a put at any node.
type forwarder interface {
	cluster
	forwards()
}

// followerPuts is puts with every caller at one follower. A put returns once that
// follower has applied it.
//
// dragonboat takes part only with one caller. With hundreds at a follower, some of
// its writes time out, and a failed call voids its repeat.
func followerPuts(callers int) measurement {
	m := on(func(ctx context.Context, c forwarder, opts options) ([]float64, error) {
		tuneFor(c, callers)
		return throughput(ctx, c, callers, opts.duration, func(ctx context.Context, leader node, w workload) error {
			return c.put(ctx, leader.nextFounder(), w.key(), w.value())
		})
	})
	forwards := m.suits
	m.suits = func(c cluster) bool {
		_, loses := c.(*dragonboatCluster)
		return forwards(c) && (callers == 1 || !loses)
	}
	return m
}

// A clientServer comes with a client for programs outside the cluster.
type clientServer interface {
	cluster
	// serveClients is called before found, and makes the nodes accept clients.
	serveClients()
	// connect returns a client that talks to n alone.
	connect(ctx context.Context, n node) (remote, error)
}

// A remote is a system's own client.
type remote struct {
	put   func(ctx context.Context, key string, value []byte) error
	close func() error
}

// clientPuts is puts through one client, whose callers share its connection to the leader.
// The client is in this process, so its work is included in the time.
//
// The work is not alike. quorate's client gives each write an idempotency key,
// which every replica stores, so that it can send the write again. etcd's does not.
func clientPuts(callers int) measurement {
	return on(func(ctx context.Context, c clientServer, opts options) (_ []float64, err error) {
		c.serveClients()
		leader, err := establish(ctx, c)
		if err != nil {
			return nil, err
		}
		client, err := c.connect(ctx, leader)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, client.close()) }()
		if err := client.put(ctx, "connected", []byte("connected")); err != nil {
			return nil, err
		}
		return throughputAt(ctx, c, leader, callers, opts.duration, func(ctx context.Context, _ node, w workload) error {
			return client.put(ctx, w.key(), w.value())
		})
	})
}
