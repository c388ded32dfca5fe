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

func TestLeaderPreferenceIsSetShownAndSwitchedOff(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	c.run("policy", "--last-resort", "b").exits(3, `"b" is not a voter or a learner`)
	c.run("policy", "--leader-zones", "east").exits(1, `no voter or learner is in the zone "east"`)
	c.run("policy", "--leader-members", " ").exits(2, "or none to switch the rule off")
	c.run("policy", "--leader-members", ",").exits(2, "or none to switch the rule off")
	c.ok("policy", "--leader-members", " A ,").prints(`{"open": false, "leader_members": ["A"], "leader_zones": [], "last_resort": []}`)
	c.plain("members").shows("voter, leader, preferred")

	c.ok("policy", "--open", "--leader-members", "None", "--last-resort", "a", "--leader-zones", "east", "--leader-zones", "west").
		prints(`{"leader_members": [], "leader_zones": ["east", "west"], "last_resort": ["a"]}`)
	c.ok("members").prints(`{"placement": {"preferred": [], "last_resort": ["a"]}}`)
	c.plain("members").shows("voter, leader, last resort", `the zone "east", which has no voter`)
	c.run("transfer", "A").exits(0, "the policy may move leadership")
	c.plain("status").shows("the policy for the leader is not met", `the zone "west"`)
}
