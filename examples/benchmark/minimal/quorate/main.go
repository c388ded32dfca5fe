// This is the least that a program needs to write a key with quorate. The benchmark
// measures its size. It keeps its data under the working directory.
package main

import (
	"context"
	"log"

	"github.com/quorate/quorate/raftnode"
)

func main() {
	ctx := context.Background()
	node, err := raftnode.Start(ctx, raftnode.Config{Dir: "data"})
	check(err)
	_, err = node.KV().Put(ctx, "key", []byte("value"))
	check(err)
	check(node.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
