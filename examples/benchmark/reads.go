package main

import (
	"context"
	"fmt"
)

// A reader has linearizable reads.
type reader interface {
	cluster
	// read returns key's value once n has heard from a majority that it is up to date. No
	// system uses a leader lease for that.
	read(ctx context.Context, n node, key string) ([]byte, error)
}

// reads measures reads at the leader, of random keys among the preloaded ones,
// while nothing is written. quorate and etcd look a key up in their stores, and
// the others in a Go map.
func reads(callers int) measurement {
	return on(func(ctx context.Context, c reader, opts options) ([]float64, error) {
		tuneFor(c, callers)
		count := max(opts.preload, 1)
		leader, err := establishWithKeys(ctx, c, count)
		if err != nil {
			return nil, err
		}
		return throughputAt(ctx, c, leader, callers, opts.duration, func(ctx context.Context, leader node, w workload) error {
			key := w.keys[w.random.IntN(count)]
			value, err := c.read(ctx, leader, key)
			if err == nil && len(value) != valueSize {
				err = fmt.Errorf("reading %q gave %d bytes, not %d", key, len(value), valueSize)
			}
			return err
		})
	})
}
