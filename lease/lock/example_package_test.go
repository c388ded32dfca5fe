package lock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
)

// A lock has one holder, whose writes are refused once it has unlocked.
func Example() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: dir}))
	defer node.Close()

	session := orPanic(node.Leases().NewSession(ctx, time.Minute))
	defer session.Close(ctx)
	mutex := lock.NewMutex(node.KV(), "billing")
	hold := orPanic(mutex.Lock(ctx, session))

	_, err := mutex.TryLock(ctx, session)
	fmt.Println("held:", errors.Is(err, lock.ErrHeld))
	orPanic(node.KV().Put(hold.Context(), "last-run", []byte("March"), kv.WithFence(hold.Fence())))

	if err := hold.Unlock(ctx); err != nil {
		panic(err)
	}
	_, err = node.KV().Put(ctx, "last-run", []byte("April"), kv.WithFence(hold.Fence()))
	fmt.Println("fenced:", errors.Is(err, kv.ErrFenced))
	// Output:
	// held: true
	// fenced: true
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
