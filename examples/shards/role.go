package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

// ttl is how long a process that has died keeps its shards, or its place as the controller.
const ttl = 3 * time.Second

// cluster is a node or a client.
type cluster interface {
	KV() *kv.Manager
	Leases() *lease.Manager
}

// A role is what a controller or a worker does on one session. It returns when ctx ends, or on any error.
type role func(ctx context.Context, keys *kv.Manager, session *lease.Session) error

// play runs a role until ctx ends or c is closed. After any other failure it starts again on a new
// session. The end of the old one removes the role's keys and releases its locks, so a role has nothing to clean up.
func play(ctx context.Context, c cluster, r role) {
	for {
		err := playOnce(ctx, c, r)
		if errors.Is(err, client.ErrClosed) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(ttl / 10):
			log.Printf("starting again: %v", err)
		}
	}
}

func playOnce(ctx context.Context, c cluster, r role) error {
	session, err := c.Leases().NewSession(ctx, ttl)
	if err != nil {
		return err
	}
	live, stop := context.WithCancel(session.Context())
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	err = r(live, c.KV(), session) //nolint:contextcheck // It also ends with ctx.

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), ttl)
	defer cancel()
	return errors.Join(err, session.Close(closing))
}

// await waits for a channel from mirror.Changed.
func await(ctx context.Context, mirror *kv.Mirror, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-mirror.Done():
		return mirror.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
