package raftnode

import (
	"context"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/balance"
)

// moveRequests tells the stream of one observer's beacons to ask that observer to move.
type moveRequests chan struct{}

// rebalance asks observers to move while this node has more than its share, until ctx ends.
func (c *clients) rebalance(ctx context.Context) {
	for rsm.Sleep(ctx, balance.Period) {
		if share, ok := c.share(); ok {
			c.mu.Lock()
			ask := c.balancer.Round(time.Now(), share)
			c.mu.Unlock()
			for _, requests := range ask {
				rsm.Poke(requests)
			}
		}
	}
}

// share returns how many observers this node should have at most. There is no such number while the
// node has no leader, is shutting down or is about to be removed.
func (c *clients) share() (int, bool) {
	a := c.active.Load()
	if a == nil || c.drainTime.Load() != nil {
		return 0, false
	}
	health, _ := c.services.health.Latest()
	serving := c.services.roster().Serving(health)
	if !slices.Contains(serving, a.seat) {
		return 0, false
	}
	return balance.Share(c.services.membership.ObserversUp(), len(serving)), true
}

// hasRoom reports whether this node has no more than its share of the observers.
func (c *clients) hasRoom() bool {
	share, ok := c.share()
	c.mu.Lock()
	defer c.mu.Unlock()
	return ok && c.balancer.Len() <= share
}

// countObserver counts an observer as this node's until the function that it returns is called.
func (c *clients) countObserver(requests moveRequests, movable bool) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.balancer.Add(time.Now(), requests, movable)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.balancer.Remove(requests)
	}
}
