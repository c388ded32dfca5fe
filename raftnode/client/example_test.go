package client_test

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

// A service registers its address under a key that is deleted when its lease ends.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	c, err := client.Connect(ctx, client.Config{Seeds: []string{"localhost:7400", "localhost:7401"}, Caller: "web-1"})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()

	l, err := c.Leases().Grant(ctx, 10*time.Second)
	if err != nil {
		log.Print(err)
		return
	}
	_, err = c.KV().Put(ctx, "svc/web/web-1", []byte("10.0.0.7:8080"), kv.WithLease(l.ID))
	switch {
	case errors.Is(err, client.ErrNotApplied):
		log.Print("not registered: ", err)
	case errors.Is(err, client.ErrOutcomeUnknown):
		log.Print("perhaps registered: ", err)
	}
}

// An observer keeps a key in the cluster for as long as it is up.
func ExampleClient_Session() {
	ctx := context.Background()
	agent, err := client.Connect(ctx, client.Config{Seeds: []string{"localhost:7400"}, Name: "web-1"})
	if err != nil {
		log.Print(err)
		return
	}
	defer agent.Close()

	for {
		session, err := agent.Session(ctx)
		if err != nil {
			log.Print("refused or removed: ", err)
			return
		}
		if _, err := agent.KV().Put(ctx, "svc/web/web-1", []byte("10.0.0.7:8080"), kv.WithLease(session.ID())); err != nil {
			log.Print(err)
		}
		<-session.Done() // It was away for longer than its TTL, and is joining again.
	}
}

// An observer that has restarted deletes the keys that only its earlier processes wanted.
func ExampleClient_InheritedKeys() {
	ctx := context.Background()
	agent, err := client.Connect(ctx, client.Config{Seeds: []string{"localhost:7400"}, Name: "web-1"})
	if err != nil {
		log.Print(err)
		return
	}
	defer agent.Close()

	// First put the keys that this process wants, as in the example of Session. They are then not listed.
	inherited, err := agent.InheritedKeys(ctx)
	if err != nil {
		log.Print(err)
		return
	}
	for _, entry := range inherited {
		if _, err := agent.KV().Delete(ctx, entry.Key, kv.IfRevision(entry.Revision)); err != nil {
			log.Print(err)
		}
	}
}

// The last step of a rolling upgrade raises the machine's version. It fails while any server lacks
// that version, and the error names those servers.
func ExampleClient_RaiseVersion() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	c, err := client.Connect(ctx, client.Config{Seeds: []string{"localhost:7400"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()

	if err := c.RaiseVersion(ctx, 2); errors.Is(err, client.ErrIncompatible) {
		log.Print("the rollout is not over: ", err)
	} else if err != nil {
		log.Print(err)
	}
}

// An operator's tool prints what the cluster's machine has stored under a prefix.
func ExampleClient_MachineKeys() {
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{Seeds: []string{"localhost:7400"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()

	for k, err := range c.MachineKeys(ctx, "job/") {
		if err != nil {
			log.Print(err)
			return
		}
		log.Printf("%q is %q", k.Key, k.Value)
	}
}

// A worker keeps a copy of its assignments, and lists them again if it has been away for too long.
func ExampleClient_Watch() {
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{Seeds: []string{"localhost:7400"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()

	const prefix = "assigned/worker-3/"
	for {
		mine, err := c.List(ctx, prefix)
		if err != nil {
			log.Print(err)
			return
		}
		for update, err := range c.Watch(ctx, prefix, client.After(mine.Position)) {
			if errors.Is(err, kv.ErrHistoryGone) {
				break
			} else if err != nil {
				log.Print(err)
				return
			}
			mine.Apply(update)
			log.Printf("%d assignments at position %d", len(mine.Values), mine.Position)
		}
	}
}
