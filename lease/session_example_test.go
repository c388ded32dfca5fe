package lease_test

import (
	"context"
	"log"
	"time"

	"github.com/quorate/quorate/lease"
)

// A worker works while its session is live, stops while it is in jeopardy, and gives
// up when it is lost.
func ExampleSession() {
	var leases *lease.Manager // From node.Leases() or client.Leases().
	work := func(ctx context.Context) { <-ctx.Done() }

	ctx := context.Background()
	session, err := leases.NewSession(ctx, 10*time.Second)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close(ctx)

	for {
		live, err := session.AwaitLive(ctx)
		if err != nil {
			log.Print(err) // It matches lease.ErrSessionLost.
			return
		}
		work(live)
		log.Print("stopped: ", context.Cause(live))
	}
}
