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

// A holder that renews its lease itself asks before each piece of work.
func ExampleLease_TimeLeft() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: dir}))
	defer node.Close()

	held := orPanic(node.Leases().Grant(ctx, time.Hour))
	for _, job := range []string{"resize", "upload"} {
		if held.TimeLeft() < time.Minute { // That is the longest that a job takes.
			held = orPanic(node.Leases().Renew(ctx, held.ID))
		}
		fmt.Println(job)
	}
	// Output:
	// resize
	// upload
}
