package raftnode_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// growFromFirstNode makes the README's cluster: a has no seeds, and b and c have a as theirs.
func (c cluster) growFromFirstNode(edits ...func(*raftnode.Config)) raftnode.Status {
	c.Start("a", append(edits, seeds())...)
	c.Ready("a")
	for _, host := range []string{"b", "c"} {
		c.Start(host, seeds(c.Address("a")))
		c.done(c.members("a").Add(c.ctx, host))
	}
	c.put("a", "k", "v")
	return c.Node("a").Status()
}

func TestFirstNodeThatIsWipedRejoinsThoughItHasNoSeeds(t *testing.T) {
	for name, lose := range map[string]func(c cluster){
		"as the leader":          func(cluster) {},
		"as a follower":          func(c cluster) { c.lead("b") },
		"after a loss of power":  func(c cluster) { c.Crash("a") },
		"after a long absence":   func(c cluster) { c.Crash("a"); time.Sleep(31300 * ms) },
		"beside a lone survivor": func(c cluster) { c.Stop("c") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				before := c.growFromFirstNode()
				lose(c)
				c.Wipe("a")
				c.Start("a")
				if len(c.Running()) < 3 {
					c.awaitWaiting("a", "quorum of the other voters")
					c.Start("c")
				}
				c.Ready("a")
				c.wantValue("a", "k", "v")
				if after := c.Node("a").Status(); after.ClusterID != before.ClusterID || after.ID != before.ID {
					t.Fatalf("a was %+v, and is %+v", before, after)
				}
			})
		})
	}
}

func TestSoleFounderWhoseSeedIsItselfRejoinsWhenWiped(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.growFromFirstNode(founders("a"))
		c.Wipe("a")
		c.Start("a", seeds(c.Address("a")))
		c.Ready("a")
		c.wantValue("a", "k", "v")
	})
}

// foundWhileTheOthersAreDown returns a's status in its old cluster, and in the second.
func (c cluster) foundWhileTheOthersAreDown() (before, second raftnode.Status) {
	before = c.growFromFirstNode()
	c.Crash("b")
	c.Crash("c")
	c.Wipe("a")
	c.Start("a")
	c.put("a", "second", "cluster")
	second = c.Node("a").Status()
	c.Start("b")
	c.Start("c")
	return before, second
}

func TestSecondClusterStopsForGoodWhenItsNodesOldPeersTurnUp(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		before, second := c.foundWhileTheOthersAreDown()
		began := time.Now()
		err := c.awaitStop("a")
		wantError(t, err, raftnode.ErrSecondCluster)
		wantWords(t, err.Error(), before.ClusterID.String(), second.ClusterID.String(), "move this directory away")
		if took := time.Since(began); took > 500*ms {
			t.Errorf("it served for another %v", took)
		}
		wantError(t, errorOf(c.TryStart("a")), raftnode.ErrSecondCluster)
		if kept, err := c.Inspect("a"); err != nil || kept.Keys != 1 {
			t.Fatalf("a holds %+v, %v", kept, err)
		}

		c.Wipe("a")
		c.Start("a")
		c.Ready("a")
		c.wantValue("a", "k", "v")
	})
}

func TestClusterIDKeepsASecondClusterThatIsWanted(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		_, second := c.foundWhileTheOthersAreDown()
		wantError(t, c.awaitStop("a"), raftnode.ErrSecondCluster)
		c.Start("a", func(config *raftnode.Config) { config.ClusterID = second.ClusterID.String() })
		time.Sleep(5 * time.Second)
		c.wantValue("a", "second", "cluster")
	})
}

func TestSecondClusterStopsWhenTheOtherOfTwoVotersTurnsUp(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Start("a", seeds())
		c.Ready("a")
		c.Start("b", seeds(c.Address("a")))
		c.done(c.members("a").Add(c.ctx, "b"))
		c.Crash("b")
		c.Wipe("a")
		c.Start("a")
		c.Ready("a")
		c.Start("b")
		wantError(t, c.awaitStop("a"), raftnode.ErrSecondCluster)
	})
}

func TestStaleNodeOfADeadClusterStopsNoFounder(t *testing.T) {
	for _, fresh := range [][]string{{"a"}, {"a", "b", "c"}} {
		t.Run(fmt.Sprint(fresh), func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.put("c", "k", "old")
				c.Stop("c")
				c.CopyDisk("c", "stale")
				for _, host := range []string{"a", "b", "c"} {
					c.Wipe(host)
				}
				for _, host := range fresh {
					c.Start(host, founders(fresh...), seeds(c.Address("a")))
				}
				c.put("a", "k", "fresh")
				c.Start("stale", seeds(), func(config *raftnode.Config) { config.Name = "c" })
				time.Sleep(10 * time.Second)
				for _, host := range fresh {
					c.wantValue(host, "k", "fresh")
				}
			})
		})
	}
}

func TestWipedFirstNodeRejoinsUnderAnotherSpellingOfItsAddress(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.growFromFirstNode()
		c.Wipe("a")
		c.SetDNS("alias.test", "a")
		c.Start("a", func(config *raftnode.Config) { config.Advertise = "alias.test" })
		c.Ready("a")
		c.wantValue("a", "k", "v")
	})
}

func TestBlankNodeAtAMembersAddressUnderAnotherNameWaits(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.growFromFirstNode()
		c.Wipe("a")
		c.Start("a", func(config *raftnode.Config) { config.Name = "z" })
		time.Sleep(10 * time.Second)
		c.awaitWaiting("a", `member "a"`, "--name", "--cluster")
		c.Stop("a")
		c.Start("a", func(config *raftnode.Config) { config.Name = "a" })
		c.Ready("a")
		c.wantValue("a", "k", "v")
	})
}

func TestUnrelatedNodeOnAMembersOldAddressServes(t *testing.T) {
	for name, test := range map[string]struct {
		name, cluster string
		established   bool
	}{
		"blank, in another cluster":       {"a", "other", false},
		"established, in another cluster": {"a", "other", true},
		"established, under another name": {"z", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				before := c.growFromFirstNode()
				c.Wipe("a")
				if test.established {
					c.Isolate("a")
				}
				c.Start("a", func(config *raftnode.Config) { config.Name, config.Cluster = test.name, test.cluster })
				c.put("a", "k", "unrelated")
				if test.established { // From now on, only its directory names its cluster.
					c.Stop("a")
					c.Heal()
					c.Start("a", func(config *raftnode.Config) { config.Cluster = "" })
				}
				time.Sleep(5 * time.Second)
				c.wantValue("a", "k", "unrelated")
				c.wantValue("b", "k", "v")
				if s := c.Node("a").Status(); s.ClusterID == before.ClusterID {
					t.Fatalf("a is %+v", s)
				}
			})
		})
	}
}
