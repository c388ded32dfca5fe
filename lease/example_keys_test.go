package lease_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

func ExampleManager_Keys() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: dir}))
	defer node.Close()

	id := orPanic(node.Leases().Grant(ctx, time.Minute)).ID
	orPanic(node.KV().Put(ctx, "svc/web/1", nil, kv.WithLease(id)))
	orPanic(node.KV().Put(ctx, "svc/db/1", nil, kv.WithLease(id)))
	fmt.Println(orPanic(node.Leases().Keys(ctx, id)))
	// Output: [svc/db/1 svc/web/1]
}
