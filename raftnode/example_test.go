package raftnode_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

// A directory is all that a cluster of one needs.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	node, err := raftnode.Start(ctx, raftnode.Config{Dir: dir})
	if err != nil {
		log.Print(err)
		return
	}
	defer node.Close()

	// The key is deleted when the lease ends.
	lease, err := node.Leases().Grant(ctx, time.Minute)
	if err == nil {
		_, err = node.KV().Put(ctx, "svc/web/1", []byte("10.0.0.7:80"), kv.WithLease(lease.ID))
	}
	if err != nil {
		log.Print(err)
		return
	}
	entry, err := node.KV().Get(ctx, "svc/web/1")
	fmt.Println(string(entry.Value), err)
	// Output: 10.0.0.7:80 <nil>
}

// Every instance of a service runs this, whether it is one of the first three, joins later,
// restarts, or has lost its disk. The name "app" resolves to all the instances.
func ExampleStart() {
	ctx := context.Background()
	host, _ := os.Hostname()
	creds, err := auth.Load("/etc/app/certs")
	if err != nil {
		log.Fatal(err)
	}
	node, err := raftnode.Start(ctx, raftnode.Config{
		Name: host, Dir: "/var/lib/app", Listen: ":7400", Advertise: host + ".app:7400",
		Seeds: []string{"app:7400"}, Founders: []string{"app-0", "app-1", "app-2"},
		TLS: creds,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	if err := node.Ready(ctx); err != nil {
		log.Print(err) // It says what the node is waiting for.
		return
	}
	<-node.Done()
	log.Print(node.Err())
}
