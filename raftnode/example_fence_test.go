package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
)

func ExampleWithFence() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	node, err := raftnode.Start(ctx, raftnode.Config{Name: "app-0", Dir: dir, Machine: seats{}})
	if err != nil {
		log.Print(err)
		return
	}
	defer node.Close()
	session, err := node.Leases().NewSession(ctx, time.Minute)
	if err != nil {
		log.Print(err)
		return
	}
	hold, err := lock.NewMutex(node.KV(), "seating").Lock(ctx, session)
	if err != nil {
		log.Print(err)
		return
	}

	fenced := raftnode.WithFence(hold.Fence())
	_, err = node.Propose(ctx, []byte("12A"), fenced)
	fmt.Println("with the lock:", err)

	if err := hold.Unlock(ctx); err != nil {
		log.Print(err)
		return
	}
	_, err = node.Propose(ctx, []byte("12B"), fenced)
	fmt.Println("fenced without it:", errors.Is(err, kv.ErrFenced))
	// Output:
	// with the lock: <nil>
	// fenced without it: true
}
