//go:build unix

package main

import (
	"fmt"
	"testing"
)

func TestConcurrentChangesOfDifferentRulesAllTakeEffect(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	for round := 1; round <= 9; round++ {
		open := round%2 == 1
		for _, change := range []*invocation{
			c.run("policy", fmt.Sprint("--open=", open)),
			c.run("policy", fmt.Sprint("--voters=", round)),
			c.run("policy", fmt.Sprintf("--dead-after=%dm", round)),
			c.run("policy", fmt.Sprintf("--remove-after=%dh", round)),
		} {
			change.exits(0)
		}
		c.ok("policy").prints(fmt.Sprintf(`{"open": %t, "voters": %d, "dead_after_seconds": %d, "remove_after_seconds": %d}`,
			open, round, round*60, round*3600))
	}
}
