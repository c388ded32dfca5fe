package raftnode_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/quorate/quorate/raftnode"
)

// total counts the bytes of its commands, in memory.
type total struct{ bytes int }

func (t *total) Apply(c raftnode.Command) ([]byte, error) {
	t.bytes += len(c.Data)
	return fmt.Append(nil, t.bytes), nil
}

func (t *total) Snapshot() (raftnode.Snapshot, error) { return totalSnapshot(t.bytes), nil }

func (t *total) Restore(r io.Reader) error {
	_, err := fmt.Fscan(r, &t.bytes)
	return err
}

type totalSnapshot int

func (s totalSnapshot) Persist(w io.Writer) error {
	_, err := fmt.Fprint(w, int(s))
	return err
}

func (totalSnapshot) Release() {}

// The state outlasts the process that held it in memory.
func ExampleInMemory() {
	dir, err := os.MkdirTemp("", "total")
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	for _, command := range []string{"one", "three"} {
		node, err := raftnode.Start(ctx, raftnode.Config{Dir: dir, Machine: raftnode.InMemory(&total{})})
		if err != nil {
			log.Fatal(err)
		}
		result, err := node.Propose(ctx, []byte(command))
		fmt.Println(string(result), err, node.Close())
	}
	_ = os.RemoveAll(dir)
	// Output:
	// 3 <nil> <nil>
	// 8 <nil> <nil>
}
