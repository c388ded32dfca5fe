package client_test

import (
	"context"
	"fmt"
	"os"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// A client needs only the address of a node, which would be in another process.
func ExampleConnect() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Name: "app-0", Dir: dir}))
	defer node.Close()

	c := orPanic(client.Connect(ctx, client.Config{Seeds: []string{node.Status().Address}}))
	defer c.Close()
	orPanic(c.KV().Put(ctx, "greeting", []byte("hello")))
	fmt.Println(string(orPanic(c.KV().Get(ctx, "greeting")).Value))

	status := orPanic(c.NodeStatus(ctx))
	fmt.Println(status.Name, status.State)
	// Output:
	// hello
	// app-0 leader
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
