package kv_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

// A key on a lease is deleted when the lease ends, and a key with no lease stays.
func Example() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: dir}))
	defer node.Close()

	keys := node.KV()
	lease := orPanic(node.Leases().Grant(ctx, time.Minute))
	orPanic(keys.Put(ctx, "svc/db", []byte("10.0.0.2:5432")))
	orPanic(keys.Put(ctx, "svc/web", []byte("10.0.0.7:80"), kv.WithLease(lease.ID)))

	_, err := keys.Put(ctx, "svc/web", []byte("10.0.0.8:80"), kv.IfAbsent())
	fmt.Println("taken:", errors.Is(err, kv.ErrConflict))

	if err := node.Leases().Revoke(ctx, lease.ID); err != nil {
		panic(err)
	}
	for _, entry := range orPanic(keys.List(ctx, "svc/")) {
		fmt.Println(entry.Key, string(entry.Value))
	}
	// Output:
	// taken: true
	// svc/db 10.0.0.2:5432
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
