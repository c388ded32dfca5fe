package raftnode_test

import (
	"testing"
	"time"
)

// wantNoWarningSoon requires a node's warning to end within a few election timeouts.
func (c cluster) wantNoWarningSoon(name string) {
	c.t.Helper()
	time.Sleep(4 * time.Second)
	if warning := c.Node(name).Status().Warning; warning != "" {
		c.t.Fatalf("%s still warns: %s", name, warning)
	}
}

func TestWarningOfAForeignSeedEndsAndReturnsWithItsCause(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.Start("x", seeds())
		c.Ready("x")
		c.Stop("a")
		c.SetDNS("seed.test", "x")
		c.Start("a", seeds("seed.test"))
		for range 2 {
			c.SetDNS("seed.test", "x")
			c.Eventually("a warning", func() bool { return c.Node("a").Status().Warning != "" })
			c.SetDNS("seed.test", "a")
			c.wantNoWarningSoon("a")
		}
	})
}

func TestWarningsOfAnUnusableAddressAndATakenNameEndWithTheirCauses(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.Kill("c")
		c.Start("c", advertising("later.test"))
		c.Ready("c")
		wantWords(t, c.Node("c").Status().Warning, "no such host")
		c.SetDNS("later.test", "c")
		c.wantNoWarningSoon("c")

		holder := c.observe("taken")
		c.Kill("c")
		c.Start("c", named("taken"))
		c.Ready("c")
		wantWords(t, c.Node("c").Status().Warning, "taken")
		check(t, holder.Leave(c.ctx))
		c.wantNoWarningSoon("c")
		c.wantRoster("a b taken")
	})
}
