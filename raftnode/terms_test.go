package raftnode_test

import (
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// A node that led a term which was not on its disk could, after a crash, lead the
// same term again and give its indexes to other entries.
func TestNodeNeverLeadsATermThatACrashWouldForget(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("b")
		c.put("a", "k", "v")
		time.Sleep(time.Second)
		before := c.Node("a").Status().Term

		// A leadership transfer starts an election at once, and both other nodes would grant their
		// votes.
		c.SlowDisk("a", time.Hour)
		if err := c.members("b").Transfer(within(t, 5*time.Second), "a"); err == nil {
			t.Fatalf("a leads term %d with term %d on its disk", c.Node("a").Status().Term, before)
		}
		if s := c.Node("a").Status(); s.State == raftnode.Leader || s.Term <= before {
			t.Fatalf("a should have campaigned and lost, and is %+v", s)
		}
		c.put("b", "k", "acknowledged")

		c.Crash("a")
		c.Start("a")
		c.lead("a")
		for _, host := range c.Running() {
			c.wantValue(host, "k", "acknowledged")
		}
	})
}
