// Hello is the README's program: a cluster of one, and a key that goes when its
// lease does. It keeps its data in ./data.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

func main() {
	ctx := context.Background()
	node := must(raftnode.Start(ctx, raftnode.Config{Dir: "data"})) // A cluster of one, on loopback.
	defer node.Close()

	lease := must(node.Leases().Grant(ctx, time.Minute))
	revision := must(node.KV().Put(ctx, "svc/web/1", []byte("10.0.0.7:80"), kv.WithLease(lease.ID)))
	fmt.Printf("%s\n", must(node.KV().Get(ctx, "svc/web/1")).Value)

	if err := node.Leases().Revoke(ctx, lease.ID); err != nil { // Or let it run out.
		panic(err)
	}
	for update, err := range node.KV().Watch(ctx, "svc/", kv.After(revision)) {
		for _, event := range must(update, err).Events {
			fmt.Println(event.Type, event.Key) // The key went with its lease.
			return
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
