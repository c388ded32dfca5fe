package main

import (
	"context"
	"time"
)

// coldStart returns the time from nothing to the first acknowledged write.
//
// The time includes creating three nodes' stores, starting the nodes, the first election,
// and a put at whichever node wins it. Only the choice of ports is excluded. hashicorp/raft
// and dragonboat wait out an election timeout before they first campaign, etcd a part of
// one, and quorate none.
func coldStart(ctx context.Context, c cluster, _ options) ([]float64, error) {
	w := newWorkload(0)

	start := time.Now()
	if err := c.found(ctx); err != nil {
		return nil, err
	}
	leader, err := findLeader(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := c.put(ctx, leader, w.key(), w.value()); err != nil {
		return nil, err
	}
	took := time.Since(start)

	return []float64{took.Seconds()}, replicate(ctx, c, leader, "started", founders)
}
