// Counter is the smallest useful replicated machine: named counters that never
// give a number out twice.
//
//	go run ./examples/counter /tmp/counter orders
//
// Each run prints the next number. With Seeds and Founders in the Config, the same
// code is a cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// counters is the machine. A command is the name of a counter, and its result is
// the counter's next number.
type counters struct{}

func (counters) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	name := string(command)
	if name == "" {
		return nil, raftnode.Reject("no-name", "a counter needs a name")
	}
	last, _ := tx.Get(name)
	n, _ := strconv.Atoi(string(last)) // A new counter is at zero.
	next := []byte(strconv.Itoa(n + 1))
	tx.Set(name, next)
	return next, nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: counter DIR NAME")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, dir, name string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	node, err := raftnode.Start(ctx, raftnode.Config{Dir: dir, Machine: counters{}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	next, err := node.Propose(ctx, []byte(name))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "next: %s\n", next)

	return node.Read(ctx, func(v raftnode.View) error {
		for name, value := range v.Scan("") {
			fmt.Fprintf(out, "%q is at %s\n", name, value)
		}
		return nil
	})
}
