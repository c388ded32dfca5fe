package raftnode_test

import (
	"testing"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

func TestOperationSaysWhyItsNewcomerWasRefused(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 2))
		c.Found("a", "b", "c")
		c.UseMachine(tallyAt("tally", 1), "d")
		c.Start("d")
		wantError(t, c.awaitStop("d"), raftnode.ErrIncompatible)
		op := c.started(c.members("a").Add(c.ctx, "d"))
		c.blocked(op, "refused", "supports only version 1")
		first := c.Leader()
		c.Restart(first)
		c.Ready(first)
		op = c.started(c.members(c.Leader()).Add(c.ctx, "d"))
		c.blocked(op, "supports only version 1")

		c.UseMachine(tallyAt("tally", 2), "d")
		c.Start("d", advertising("nowhere:7400"))
		c.blocked(op, "refused", "nowhere:7400")
		before := c.put(c.Leader(), "k", "v")
		c.blocked(op, "nowhere:7400")
		if after := c.put(c.Leader(), "k", "v"); after != before+1 {
			t.Errorf("the newcomer's further attempts wrote %d commands", after-before-1)
		}

		c.Stop("d")
		c.Start("d", advertising(c.Address("d")))
		check(t, op.Wait(c.ctx))
	})
}

func TestDirectoryWhoseTombstoneIsGoneIsStillRemovedAndRejoinsAsItself(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		id := c.member("c").ID
		c.Stop("c")
		c.CopyDisk("c", "old")
		for range 6 {
			c.Wipe("c")
			c.Start("c")
			c.Ready("c")
			c.awaitRoster("a b c")
			c.Stop("c")
		}
		c.done(c.members("a").Remove(c.ctx, "c"))
		check(t, c.members("a").SetPolicy(c.ctx, membership.Policy{Open: true}))

		c.Start("old", named("c"))
		c.awaitWaiting("old", "seat, 3, was removed")
		wantError(t, errorOf(c.Node("old").KV().Put(c.ctx, "k", nil)), raftnode.ErrRemoved)
		c.wantRoster("a b")
		c.done(c.members("a").Add(c.ctx, "c"))
		if aside := c.Node("old").Status().SetAside; len(aside) != 1 || c.member("c").ID != id {
			t.Errorf("it set aside %v, and is %+v", aside, c.member("c"))
		}
	})
}
