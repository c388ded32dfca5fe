package etcdapi_test

import (
	"context"
	"log"
	"net"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/etcdapi"
)

// After this, "etcdctl put greeting hello" writes a key that node.KV() reads.
func ExampleServe() {
	ctx := context.Background()
	listener, err := net.Listen("tcp", "127.0.0.1:2379")
	if err != nil {
		log.Fatal(err)
	}
	node, err := raftnode.Start(ctx, raftnode.Config{
		Dir:  "data",
		Tags: map[string]string{etcdapi.URLTag: "http://127.0.0.1:2379"}, // For etcd's member list.
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	if err := etcdapi.Serve(ctx, node, listener); err != nil {
		log.Print(err)
	}
}
