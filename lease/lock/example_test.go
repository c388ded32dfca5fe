package lock_test

import (
	"context"
	"log"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
)

// These stand for node.KV() and the result of node.Leases().NewSession, or the same
// of a client.
var (
	keys    *kv.Manager
	session *lease.Session
)

func ExampleMutex() {
	ctx := context.Background()
	hold, err := lock.NewMutex(keys, "billing").Lock(ctx, session)
	if err != nil {
		log.Fatal(err)
	}
	// The context stops the work once the lock may be lost, and the fence stops a write
	// that a pause has made late.
	if _, err := keys.Put(hold.Context(), "billing/last-run", []byte("March"), kv.WithFence(hold.Fence())); err != nil {
		log.Print(err)
	}
	if err := hold.Unlock(ctx); err != nil {
		log.Print(err)
	}
}

// A candidate leads until its context ends, and then queues again.
func ExampleElection() {
	schedule := func(ctx context.Context, _ kv.Fence) { <-ctx.Done() }

	ctx := context.Background()
	election := lock.NewElection(keys, "scheduler")
	for {
		leadership, err := election.Campaign(ctx, session, []byte("10.0.0.7:8080"))
		if err != nil {
			log.Fatal(err) // To go on, start a new session.
		}
		schedule(leadership.Context(), leadership.Fence())
		if err := leadership.Resign(ctx); err != nil {
			log.Print(err)
		}
	}
}

func ExampleElection_Watch() {
	for leader, err := range lock.NewElection(keys, "scheduler").Watch(context.Background()) {
		switch {
		case err != nil:
			log.Fatal(err)
		case leader.Token == 0:
			log.Print("nobody leads")
		default:
			log.Printf("the scheduler is at %q", leader.Value)
		}
	}
}
