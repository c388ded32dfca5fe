package raftnodetest_test

import (
	"testing"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// A leader that is paused is replaced, and learns of that only when it resumes.
func ExampleCluster_Pause() {
	_ = func(t *testing.T) { // The body of a test.
		raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
			c.Found("a", "b", "c")
			old := c.Leader()
			c.Pause(old)
			t.Log(c.Leader(), "leads, and so does", old, "in its own view")
			c.Resume(old)
			c.Eventually("the old leader to step down", func() bool { return c.Node(old).Status().State == raftnode.Follower })
		})
	}
}
