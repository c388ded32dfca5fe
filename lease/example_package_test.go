package lease_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
)

// A lease is granted, renewed and revoked. To have it renewed for you, see Session.
func Example() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: dir}))
	defer node.Close()

	leases := node.Leases()
	granted := orPanic(leases.Grant(ctx, time.Minute))
	renewed := orPanic(leases.Renew(ctx, granted.ID))
	fmt.Println(renewed.TTL) // Its holder may act while renewed.TimeLeft() > 0.

	if err := leases.Revoke(ctx, granted.ID); err != nil {
		panic(err)
	}
	_, err := leases.Renew(ctx, granted.ID)
	fmt.Println(errors.Is(err, lease.ErrNotFound))
	// Output:
	// 1m0s
	// true
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
