package raftnode_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/quorate/quorate/raftnode"
)

// openSeats is the machine seats, whose row 12 any client may watch.
type openSeats struct{ seats }

func (openSeats) Watchable() []string { return []string{"12"} }

var _ raftnode.MachineWatchable = openSeats{}

func ExampleNode_Watch() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	node, err := raftnode.Start(ctx, raftnode.Config{Name: "app-0", Dir: dir, Machine: openSeats{}})
	if err != nil {
		log.Print(err)
		return
	}
	defer node.Close()

	row, err := node.List(ctx, "12")
	if err != nil {
		log.Print(err)
		return
	}
	for _, seat := range []string{"12A", "30F", "12B"} {
		if _, err := node.Propose(ctx, []byte(seat)); err != nil {
			log.Print(err)
			return
		}
	}

	// The watch misses nothing that has happened since the listing.
	for update, err := range node.Watch(ctx, "12", raftnode.After(row.Position)) {
		if err != nil {
			log.Print(err)
			return
		}
		for _, e := range update.Events {
			fmt.Printf("%s went to %s\n", e.Key, e.Value)
		}
		if row.Apply(update); len(row.Values) == 2 {
			break
		}
	}
	// Output:
	// 12A went to app-0
	// 12B went to app-0
}
