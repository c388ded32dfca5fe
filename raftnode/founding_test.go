package raftnode_test

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

func founders(names ...string) func(*raftnode.Config) {
	return func(config *raftnode.Config) { config.Founders = names }
}

func seeds(addresses ...string) func(*raftnode.Config) {
	return func(config *raftnode.Config) { config.Seeds = addresses }
}

// wantNoCluster requires that after a while none of the hosts has a seat.
func (c cluster) wantNoCluster(hosts ...string) {
	c.t.Helper()
	time.Sleep(5 * time.Second)
	for _, host := range hosts {
		if status := c.Node(host).Status(); status.State != raftnode.Waiting || status.ID != uuid.Nil {
			c.t.Fatalf("%s has a seat: %+v", host, status)
		}
	}
}

func TestNoClusterIsFoundedUntilEveryFounderIsThere(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		// Only b is a seed, so a and c must learn of each other through it.
		config := []func(*raftnode.Config){founders("C", "a", "b", "A"), seeds(c.Address("b"))}
		c.Start("a", config...)
		c.Start("b", config...)
		c.wantNoCluster("a", "b")
		wantWords(t, c.Node("a").Ready(within(t, time.Second)).Error(), `founder "c"`)
		c.Start("c", config...)
		c.Ready("a", "b", "c")
		c.wantRoster("a b c")
	})
}

func TestFoundersThatDisagreeFoundNothingAndSayWhy(t *testing.T) {
	for name, lists := range map[string][2][]string{
		"one has more":     {{"a", "b"}, {"a", "b", "c"}},
		"each only itself": {{"a"}, {"b"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(_ *testing.T, c cluster) {
				c.Start("a", founders(lists[0]...))
				c.Start("b", founders(lists[1]...))
				c.wantNoCluster("a", "b")
				c.awaitWaiting("a", "agree", `"b" lists`)
				c.awaitWaiting("b", "agree", `"a" lists`)
			})
		})
	}
}

func TestTwoDisksUnderOneFoundersNameStopTheFounding(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Start("b", founders("a", "b"))
		c.Start("twin", founders("a", "b"), named("B"))
		c.Start("a", founders("a", "b"))
		c.wantNoCluster("a", "b", "twin")
		c.awaitWaiting("a", c.Address("b"), c.Address("twin"))
		c.Kill("twin")
		c.Ready("a", "b")
	})
}

func TestStartWaitsForASeedThatResolvesLateAndThenDifferently(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a")
		c.started(c.members("a").Add(c.ctx, "b"))
		c.Start("b", seeds("seed.test"), founders("b"))
		c.awaitWaiting("b", "seed.test:7400 does not resolve")
		c.SetDNS("seed.test", "b")
		c.awaitWaiting("b", "only to this one")
		c.SetDNS("seed.test", "unused")
		c.awaitWaiting("b", "does not answer")
		c.wantNoCluster("b")

		c.SetDNS("seed.test", "a")
		c.Ready("b")
		c.wantRoster("a b")
	})
}

func TestWipedFoundersDoNotFoundBesideASilentSeed(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b")
		c.join("c", "d", "e")
		c.put("a", "k", "v")
		c.Isolate("a", "b")
		for _, host := range []string{"a", "b"} {
			c.Wipe(host)
			c.Start(host)
		}
		c.wantNoCluster("a", "b")
		c.awaitWaiting("a", "every seed")

		c.Heal()
		c.Ready("a", "b")
		c.wantValue("a", "k", "v")
	})
}

func TestNodeWithSeedsAndNoFoundersNeverFounds(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Start("a", seeds(c.Address("a")))
		c.wantNoCluster("a")
		c.awaitWaiting("a", "no Founders")
		c.Kill("a")
		c.Start("a", founders("a"))
		c.Ready("a")
	})
}

func TestClusterIDForbidsASecondFounding(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b")
		id := c.Node("a").Status().ClusterID.String()
		c.Wipe("a")
		c.Wipe("b")
		c.Start("a", func(config *raftnode.Config) { config.ClusterID = id })
		c.Start("b")
		c.wantNoCluster("a", "b")
		c.awaitWaiting("a", id)
	})
}

func TestFoundingSurvivesTheLossOfPowerAtAnyMoment(t *testing.T) {
	for moment := 0; moment < 12; moment += bubble.Size(1, 5) {
		t.Run("", func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				hosts := []string{"a", "b", "c"}
				for _, host := range hosts {
					c.Start(host, founders(hosts...))
				}
				time.Sleep(time.Duration(moment) * ms)
				c.Crash(hosts[moment%2])
				time.Sleep(time.Duration(moment%3) * time.Second)
				c.Start(hosts[moment%2])
				c.Ready(hosts...)
				for _, host := range hosts {
					if c.Node(host).Status().ClusterID != c.Node("a").Status().ClusterID {
						t.Fatalf("%s is in another cluster", host)
					}
				}
			})
		})
	}
}

func TestAnotherClusterIsNeitherJoinedNorHeeded(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		in := func(name string) func(*raftnode.Config) {
			return func(config *raftnode.Config) { config.Cluster = name }
		}
		c.Found("a", "b")
		c.Start("x", seeds(), in("other"))
		c.Ready("x")
		c.started(c.members("x").Add(c.ctx, "c"))
		c.Start("c", seeds(c.Address("x")), in("quorate"))
		c.awaitWaiting("c", "another cluster", `"other"`)

		// The other cluster's first node takes the address of this cluster's first node.
		c.Kill("a")
		c.Kill("x")
		c.Swap("a", "x")
		c.Start("x")
		c.put("x", "k", "theirs")
		c.awaitWaiting("b", "a leader", `no answer from "a"`)
		c.Start("a")
		c.put("b", "k", "ours")
		c.wantValue("x", "k", "theirs")
		if status := c.Node("x").Status(); status.Term != 3 {
			t.Fatalf("the other cluster was disturbed: %+v", status)
		}
	})
}

func TestClusterThatProbesAnOldAddressDoesNotCaptureTheNodeThere(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		for _, host := range []string{"x", "y"} {
			c.Start(host, founders("x", "y"), seeds(c.Address("x")), func(config *raftnode.Config) { config.Cluster = "other" })
		}
		check(t, c.members("x").SetPolicy(c.ctx, membership.Policy{Open: true}))
		c.Kill("y")
		c.Swap("y", "a")
		own := seeds(c.Address("a"), c.Address("b"))
		c.Start("a", founders("a", "b"), own)
		time.Sleep(3 * time.Second)
		c.Start("y")
		time.Sleep(3 * time.Second)
		c.Start("b", founders("a", "b"), own)
		c.Ready("a", "b")
		if status := c.Node("a").Status(); status.Cluster != "quorate" {
			t.Fatalf("the status is %+v", status)
		}
	})
}

func TestNodeFollowsASeedThatIsCorrectedFromAnotherCluster(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a")
		c.Found("x")
		c.started(c.members("a").Add(c.ctx, "b"))
		c.SetDNS("seed.test", "x")
		c.Start("b", seeds("seed.test"))
		c.awaitWaiting("b", "has not been added")
		c.SetDNS("seed.test", "a")
		c.Ready("b")
	})
}

func TestSeatedNodeWarnsOfASeedInAnotherCluster(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.Start("x", seeds())
		c.Ready("x")
		c.Stop("a")
		c.Start("a", seeds(c.Address("x")))
		c.Ready("a")
		c.Eventually("a warning", func() bool { return c.Node("a").Status().Warning != "" })
		wantWords(t, c.Node("a").Status().Warning, "another cluster", c.Address("x"))
	})
}
