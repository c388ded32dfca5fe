// Hashicorp runs an FSM that was written for hashicorp/raft, unchanged, behind the adapter in
// adapter.go.
//
//	go -C examples/hashicorp run . /tmp/notes "shopping=milk "
//
// Each run appends to the note, and prints it. With Seeds and Founders in the Config, the same code
// is a cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/quorate/quorate/examples/hashicorp/notes"
	"github.com/quorate/quorate/raftnode"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: hashicorp DIR NAME=TEXT")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, dir, command string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	fsm := &notes.FSM{}
	node, err := raftnode.Start(ctx, raftnode.Config{Dir: dir, Machine: raftnode.InMemory(adapter{fsm, encodeResponse})})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	// This takes the place of raft.Apply, and works on any node.
	length, err := node.Propose(ctx, []byte(command))
	if err != nil {
		return err
	}
	name, _, _ := strings.Cut(command, "=")
	text, err := get(ctx, node, fsm, name)
	if err == nil {
		fmt.Fprintf(out, "%q has %s bytes: %q\n", name, length, text)
	}
	return err
}

func encodeResponse(response any) ([]byte, error) {
	if err, refused := response.(error); refused {
		return nil, raftnode.Reject("bad-command", "%v", err)
	}
	return fmt.Append(nil, response), nil
}

// get is a linearizable read. Read takes the place of VerifyLeader and Barrier, and works on any node.
func get(ctx context.Context, node *raftnode.Node, fsm *notes.FSM, name string) (text string, err error) {
	err = node.Read(ctx, func(raftnode.View) error {
		text = fsm.Get(name)
		return nil
	})
	return text, err
}
