//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode/client"
)

const (
	jobs = 2
	// ttl is short so that the example finishes quickly. Ten seconds is a better choice for a
	// real program.
	ttl = time.Second
)

// work does a number of jobs, and adds one to the total for each.
func work(ctx context.Context, seed string, job func()) error {
	c, err := client.Connect(ctx, client.Config{Seeds: []string{seed}})
	if err != nil {
		return err
	}
	defer c.Close()

	for done := 0; done < jobs; {
		switch err := takeTurn(ctx, c, job); {
		case err == nil:
			done++
		case errors.Is(err, client.ErrOutcomeUnknown):
			return err
		case errors.Is(err, kv.ErrFenced), errors.Is(err, lock.ErrLost),
			errors.Is(err, lease.ErrSessionLost), errors.Is(err, lease.ErrNotFound):
			fmt.Println("lost the lock, and will start the job again:", err)
		default:
			return err
		}
	}
	return nil
}

func takeTurn(ctx context.Context, c *client.Client, job func()) error {
	session, err := c.Leases().NewSession(ctx, ttl)
	if err != nil {
		return err
	}
	defer session.Close(ctx) // This also unlocks.

	hold, err := lock.NewMutex(c.KV(), "total").Lock(ctx, session)
	if err != nil {
		return err
	}
	total, err := readTotal(ctx, c.KV())
	if err != nil {
		return err
	}
	fmt.Printf("holds the lock with token %d, and read %d\n", hold.Fence().Token, total)

	// A long job should use hold.Context(), and so stop as soon as the lock may be lost. That
	// alone is not enough, since the process may be paused just after it checks the context.
	// This worker never checks it, to show that the fence alone keeps the total right.
	job()
	if _, err := c.KV().Put(ctx, "total", []byte(strconv.Itoa(total+1)), kv.WithFence(hold.Fence())); err != nil {
		return err
	}
	fmt.Printf("wrote %d\n", total+1)
	return nil
}

func readTotal(ctx context.Context, keys *kv.Manager) (int, error) {
	entry, err := keys.Get(ctx, "total")
	if errors.Is(err, kv.ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(entry.Value))
}
