package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/quorate/quorate/lease/kv"
)

// Both kinds of key share a prefix, so that one mirror shows them at one revision.
const (
	layoutPrefix      = "shards/"
	workersPrefix     = layoutPrefix + "worker/"     // By name, on the worker's lease: nothing.
	assignmentsPrefix = layoutPrefix + "assignment/" // By shard: the name of its worker.
)

var shards = []string{"s0", "s1", "s2", "s3", "s4", "s5"}

// readLayout returns the workers that are alive, and the worker of each shard.
func readLayout(page kv.Page) (workers []string, assigned map[string]string) {
	assigned = map[string]string{}
	for _, entry := range page.Entries {
		if name, ok := strings.CutPrefix(entry.Key, workersPrefix); ok {
			workers = append(workers, name)
		} else if shard, ok := strings.CutPrefix(entry.Key, assignmentsPrefix); ok {
			assigned[shard] = string(entry.Value)
		}
	}
	return workers, assigned
}

// rebalance returns the new worker of each shard that must move, so that every shard has a live
// worker and none has two shards more than another.
func rebalance(workers []string, assigned map[string]string) (moves map[string]string) {
	if len(workers) == 0 {
		return nil
	}
	moves, held := map[string]string{}, map[string][]string{}
	var orphans []string
	for _, shard := range shards {
		if name := assigned[shard]; slices.Contains(workers, name) {
			held[name] = append(held[name], shard)
		} else {
			orphans = append(orphans, shard)
		}
	}
	byLoad := func(a, b string) int { return cmp.Compare(len(held[a]), len(held[b])) }
	for {
		var shard string
		least, most := slices.MinFunc(workers, byLoad), slices.MaxFunc(workers, byLoad)
		switch {
		case len(orphans) > 0:
			shard, orphans = orphans[0], orphans[1:]
		case len(held[most]) > len(held[least])+1:
			shard, held[most] = held[most][0], held[most][1:]
		default:
			return moves
		}
		moves[shard], held[least] = least, append(held[least], shard)
	}
}
