package membership_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// This adds a member before its machine has started, and then cancels the request.
func Example() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Name: "app-0", Dir: dir}))
	defer node.Close()

	members := node.Members()
	op := orPanic(members.Add(ctx, "app-1", membership.WithKey("ticket-4711")))
	fmt.Println(orPanic(op.Status(ctx)).State)

	// The operation waits for app-1, which does not count towards the quorum until it has joined.
	for _, member := range orPanic(members.List(ctx)).Members {
		fmt.Println(member.Name, member.Role)
	}

	orPanic(members.Cancel(ctx, "ticket-4711"))
	fmt.Println(errors.Is(op.Wait(ctx), membership.ErrCancelled))
	// Output:
	// running
	// app-0 voter
	// true
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
