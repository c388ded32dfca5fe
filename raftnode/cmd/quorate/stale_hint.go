package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// fetchRosterIfSlow helps to explain a timeout. If the caller's own request is slow, it
// makes a stale read of the roster in the background. The caller must call seen once its
// request has returned. That stops the read, and returns the roster only if a node answered
// and ctx has ended.
func (a *app) fetchRosterIfSlow(ctx context.Context, c *client.Client) (seen func() *membership.Roster) {
	fetching, stop := context.WithCancel(ctx)
	var (
		view *membership.Roster
		work sync.WaitGroup
	)
	work.Go(func() {
		select {
		case <-time.After(min(a.timeout/10, time.Second)):
			if roster, err := c.Members().List(fetching, membership.Stale(), membership.ServersOnly()); err == nil {
				view = &roster
			}
		case <-fetching.Done():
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

// readWithStaleHint calls read. If a linearizable read times out although a node answers
// stale reads, it adds a hint about --stale to the error.
func readWithStaleHint[T any](ctx context.Context, a *app, c *client.Client, stale bool, read func() (T, error)) (T, error) {
	if stale {
		return read()
	}
	seen := a.fetchRosterIfSlow(ctx, c)
	result, err := read()
	if seen() != nil && err != nil {
		err = fmt.Errorf("%w\nwithout a leader, try --stale; \"quorate status\" says what is wrong, and what to do", err)
	}
	return result, err
}
