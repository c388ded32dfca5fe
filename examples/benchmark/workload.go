package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	keyCount  = 100_000
	valueSize = 128
)

// keys and noise are made once, so that no caller builds them during a measurement.
var keys = sync.OnceValue(func() []string {
	all := make([]string, keyCount)
	for i := range all {
		all[i] = fmt.Sprintf("key/%06d", i)
	}
	return all
})

// Values are cut from noise, so that a store that compresses gains nothing.
var noise = sync.OnceValue(func() []byte {
	all := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(all) // It cannot fail.
	return all
})

// A workload is one caller's sequence of writes, the same for every system.
type workload struct {
	random *rand.Rand
	keys   []string
	noise  []byte
}

func newWorkload(caller int) workload {
	random := rand.New(rand.NewPCG(uint64(caller), 0)) //nolint:gosec // It is meant to repeat.
	return workload{random, keys(), noise()}
}

func (w workload) key() string { return w.keys[w.random.IntN(len(w.keys))] }

func (w workload) value() []byte { return w.valueOf(valueSize) }

func (w workload) valueOf(size int) []byte {
	start := w.random.IntN(len(w.noise) - size)
	return w.noise[start : start+size : start+size]
}

// establishWithKeys is establish for a cluster whose founders all hold count keys.
func establishWithKeys(ctx context.Context, c cluster, count int) (node, error) {
	leader, err := establish(ctx, c)
	if err != nil {
		return 0, err
	}
	w := newWorkload(0)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(64)
	for _, key := range w.keys[:count] {
		value := w.value()
		group.Go(func() error { return c.put(groupCtx, leader, key, value) })
	}
	if err := group.Wait(); err != nil {
		return 0, fmt.Errorf("preloading: %w", err)
	}
	return leader, replicate(ctx, c, leader, lastPreloaded, founders)
}

// lastPreloaded is the key that [establishWithKeys] writes after all the others.
const lastPreloaded = "preloaded"
