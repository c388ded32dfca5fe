package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// glance asks for one node's view of the roster beside a call that is taking long,
// so that there is something to go on if the call runs out of time. Seen ends the
// asking, and returns nil unless there was an answer and ctx has ended.
func (a *app) glance(ctx context.Context, c *client.Client) (seen func() *membership.Roster) {
	asking, stop := context.WithCancel(ctx)
	var (
		view *membership.Roster
		work sync.WaitGroup
	)
	work.Go(func() {
		select {
		case <-time.After(min(a.timeout/10, time.Second)):
			if roster, err := c.Members().List(asking, membership.Stale(), membership.ServersOnly()); err == nil {
				view = &roster
			}
		case <-asking.Done():
		}
	})
	return func() *membership.Roster {
		stop()
		if work.Wait(); ctx.Err() == nil {
			return nil
		}
		return view
	}
}

// reading runs a read, and if it fails where a stale one would not have, says so.
func reading[T any](ctx context.Context, a *app, c *client.Client, stale bool, read func() (T, error)) (T, error) {
	if stale {
		return read()
	}
	seen := a.glance(ctx, c)
	result, err := read()
	if seen() != nil && err != nil {
		err = fmt.Errorf("%w\nwithout a leader, try --stale", err)
	}
	return result, err
}
