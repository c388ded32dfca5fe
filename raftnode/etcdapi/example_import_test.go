package etcdapi_test

import (
	"bytes"
	"context"
	"log"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/etcdapi"
)

func ExampleImport() {
	ctx := context.Background()
	var backup bytes.Buffer // For a large etcd, use a file.
	info, err := etcdapi.Import(ctx, &backup, etcdapi.ImportConfig{Endpoints: []string{"127.0.0.1:2379"}})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := raftnode.Restore(ctx, &backup, raftnode.RestoreConfig{Dir: "data/a", Name: "a", NewCluster: "prod"}); err != nil {
		log.Fatal(err)
	}
	log.Printf("data/a has %d keys and %d leases", info.Keys, info.Leases)
}
