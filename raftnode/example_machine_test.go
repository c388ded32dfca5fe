package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/quorate/quorate/raftnode"
)

// seats is a machine that gives each seat to the first who asks. A command is the
// name of a seat.
type seats struct{}

func (seats) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	seat := string(command)
	if holder, taken := tx.Get(seat); taken {
		return nil, raftnode.Reject("taken", "%s has seat %s", holder, seat)
	}
	tx.Set(seat, []byte(tx.Caller()))
	return nil, nil
}

func ExampleMachine() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	node, err := raftnode.Start(ctx, raftnode.Config{Name: "app-0", Dir: dir, Machine: seats{}})
	if err != nil {
		log.Print(err)
		return
	}
	defer node.Close()

	for _, seat := range []string{"12A", "12B", "12A"} {
		_, err := node.Propose(ctx, []byte(seat))
		if rejection, ok := errors.AsType[*raftnode.Rejection](err); ok {
			fmt.Printf("%s: %s\n", rejection.Code, rejection.Message)
		} else if err != nil {
			log.Print(err)
			return
		}
	}

	err = node.Read(ctx, func(v raftnode.View) error {
		for seat, holder := range v.Scan("12") {
			fmt.Println(seat, string(holder))
		}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	// Output:
	// taken: app-0 has seat 12A
	// 12A app-0
	// 12B app-0
}
