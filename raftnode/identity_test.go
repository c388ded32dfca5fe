package raftnode_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

func named(name string) func(*raftnode.Config) {
	return func(config *raftnode.Config) { config.Name = name }
}

func advertising(address string) func(*raftnode.Config) {
	return func(config *raftnode.Config) { config.Advertise = address }
}

func TestWipedVoterReturnsAsSuccessor(t *testing.T) {
	for _, wiped := range variants("a", "b", "d") { // The first founder, another, and one that joined.
		t.Run(wiped, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.join("d")
				c.lead(wiped)
				before := c.Node(wiped).Status()
				load := c.write(5*ms, "c")
				time.Sleep(50 * ms)

				c.Wipe(wiped)
				c.Start(wiped)
				c.Ready(wiped)
				c.awaitRoster("a b c d")
				if after := c.Node(wiped).Status(); after.ID != before.ID || after.ClusterID != before.ClusterID {
					t.Fatalf("it was %+v, and is %+v", before, after)
				}
				load.verifyUndisturbed(time.Second, wiped)
			})
		})
	}
}

// If the wiped node kept its old seat's vote, it could elect b, which lacks the write.
func TestBlankDiskDoesNotVoteInItsOldSeat(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Crash("b")
		c.put("a", "k", "v")
		c.Crash("a")
		c.Wipe("c")
		c.Start("b")
		c.Start("c")
		time.Sleep(10 * time.Second)
		if leader := c.Node("b").Status().Leader; leader != "" {
			t.Fatalf("%s leads without a quorum of real disks", leader)
		}
		c.awaitWaiting("b", `"a"`, "blank disk", `"c"`)

		c.Start("a")
		c.Ready("a", "b", "c")
		c.wantValue("c", "k", "v")
	})
}

func TestLostDisksThatLeaveNoQuorumPointToRecovery(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b")
		c.Wipe("b")
		c.Start("b")
		c.awaitWaiting("a", "blank disk", `"b"`, "Recover")
		c.awaitWaiting("b", "quorum", "Recover")
	})
}

func TestSecondNodeOnARunningMembersNameIsRefused(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		before := c.roster()
		c.Start("other", named("B"))
		err := c.awaitStop("other")
		wantError(t, err, membership.ErrNameTaken)
		wantWords(t, err.Error(), c.Address("b"), c.Address("other"), c.member("b").ID.String())
		if after := c.roster(); after.Version != before.Version {
			t.Fatalf("the roster went from %+v to %+v", before, after)
		}

		// Once it has been requested, the same start moves the member to the other host.
		op := c.started(c.members("a").Replace(c.ctx, "b", "b"))
		c.Start("other")
		check(t, op.Wait(c.ctx))
		c.awaitState("b", raftnode.Removed)
		if m := c.member("B"); m.Address != c.Address("other") || m.ID != before.Members[1].ID {
			t.Fatalf("the member is %+v", m)
		}
	})
}

func TestCopyOfARunningVoterIsRefusedAndTheOriginalNoticesNothing(t *testing.T) {
	for _, original := range variants("a", "b") { // The leader, and a follower.
		for _, ownAddress := range []bool{true, false} {
			t.Run("", func(t *testing.T) {
				run(t, func(t *testing.T, c cluster) {
					c.Found("a", "b", "c")
					c.lead("a")
					load := c.write(5*ms, "a", "b", "c")
					before, version := c.Node(original).Status(), c.roster().Version

					c.CopyDisk(original, "copy")
					c.Start("copy", named(original), func(config *raftnode.Config) {
						if !ownAddress {
							config.Advertise = c.Address(original)
						}
					})
					err := c.awaitStop("copy")
					wantError(t, err, raftnode.ErrClone)
					wantWords(t, err.Error(), c.Address(original))

					time.Sleep(time.Second)
					load.verifyUndisturbed(10*ms, "a", "b", "c")
					if after := c.Node(original).Status(); after.Term != before.Term || c.roster().Version != version {
						t.Fatalf("the original was %+v, and is %+v", before, after)
					}
				})
			})
		}
	}
}

func TestCopyOfALoneVoterIsRefused(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.CopyDisk("a", "copy")
		c.Start("copy", named("a"))
		_, err := c.Node("copy").KV().Put(c.ctx, "k", nil)
		wantError(t, err, raftnode.ErrClone, raftnode.ErrNotApplied)
		wantError(t, c.awaitStop("copy"), raftnode.ErrClone)
		c.put("a", "k", "v")
	})
}

func TestVoterOnAnOldCopyOfItsDiskReturnsAsSuccessor(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		id := c.member("b").ID
		c.CopyDisk("b", "shelf")
		load := c.write(5*ms, "a", "c")
		time.Sleep(100 * ms)

		c.Kill("b")
		c.CopyDisk("shelf", "b")
		c.Start("b")
		c.Ready("b")
		c.awaitRoster("a b c")
		if status := c.Node("b").Status(); status.ID != id || len(status.SetAside) != 1 {
			t.Fatalf("the status is %+v; want ID %s, and the old copy set aside", status, id)
		}
		load.verifyUndisturbed(50*ms, "b")
	})
}

func TestCopyFromWhenTheNodeWasTheOnlyVoterReturnsAsSuccessor(t *testing.T) {
	for _, seeded := range []bool{true, false} {
		t.Run("", func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a")
				c.CopyDisk("a", "shelf")
				c.join("b", "c")
				c.put("b", "k", "new")
				c.Kill("a")
				c.Leader()
				c.CopyDisk("shelf", "a")
				if seeded { // It probes its seeds before it leads, so it serves no stale data.
					c.Start("a")
					c.wantValue("a", "k", "new")
				} else { // It leads until the real leader reaches it.
					c.Start("a", seeds())
				}
				c.Eventually("the copy to be set aside", func() bool { return len(c.Node("a").Status().SetAside) == 1 })
				c.Ready("a")
				c.wantValue("a", "k", "new")
			})
		})
	}
}

func TestOriginalOutlivesACopyThatOnePeerTookForIt(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.CopyDisk("c", "copy")
		c.Cut("b", "c")
		c.Cut("copy", "a")
		c.Start("copy", named("c"))
		time.Sleep(2 * time.Second)
		c.Heal()
		wantError(t, c.awaitStop("copy"), raftnode.ErrClone)
		c.lead("b")
		c.Ready("c")
	})
}

func TestNamesakeDisplacesNoMemberThatStillAnswersTheLeader(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		c.Cut("b", "c")
		c.Start("other", named("c"), seeds(c.Address("b")))
		wantError(t, c.awaitStop("other"), membership.ErrNameTaken)
		c.wantRoster("a b c")
	})
}

func TestOnlyVoterDialsItselfBackBeforeItChangesAddress(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.Kill("a")
		c.Start("a", advertising("nowhere.test"))
		c.Ready("a")
		wantWords(t, c.Node("a").Status().Warning, "no such host")
		if got := c.member("a").Address; got != c.Address("a") {
			t.Fatalf("the roster has a at %s", got)
		}
	})
}

func TestClusterFormsAgainWhenEveryAddressHasChanged(t *testing.T) {
	for name, move := range map[string]func(cluster){
		"to new ones":   func(c cluster) { c.Move("a"); c.Move("b"); c.Move("c") },
		"to each other": func(c cluster) { c.Swap("a", "b"); c.Swap("b", "c") },
	} {
		for _, oneSeed := range variants(true, false) {
			t.Run(name, func(t *testing.T) {
				run(t, func(t *testing.T, c cluster) {
					hosts := []string{"a", "b", "c"}
					c.Found(hosts...)
					c.put("a", "k", "v")
					for _, host := range hosts {
						c.Crash(host)
					}
					move(c)
					for _, host := range hosts {
						c.Start(host, func(config *raftnode.Config) {
							if oneSeed {
								config.Seeds = []string{c.Address("c")}
							}
						})
					}
					c.Ready(hosts...)
					for _, host := range hosts {
						c.wantValue(host, "k", "v")
						if m := c.member(host); m.Address != c.Address(host) {
							t.Fatalf("the roster has %+v, want it at %s", m, c.Address(host))
						}
					}
				})
			})
		}
	}
}

func TestUnusableAddressNeverEntersTheRoster(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c", "d")
		want := c.member("d").Address
		c.Wipe("d")
		for address, why := range map[string]string{
			"127.0.0.1:7400":   "loopback",
			c.Address("a"):     "another node",
			"nowhere.test:740": "no such host",
			"192.0.2.200:7400": "does not answer",
		} {
			c.Start("d", advertising(address))
			c.awaitWaiting("d", "Advertise", why)
			if got := c.member("d").Address; got != want {
				t.Fatalf("the roster has d at %s", got)
			}
			c.put("a", "k", "v")
			c.Kill("d")
		}

		// An address that only comes to work later is tried again.
		c.Start("d", advertising("late.test:7400"))
		c.awaitWaiting("d", "no such host")
		c.SetDNS("late.test", "d")
		c.Ready("d")
		c.awaitRoster("a b c d")
	})
}

func TestMemberThatAdvertisesABadAddressKeepsWorkingAtItsOldOne(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.Kill("c")
		c.Start("c", advertising("127.0.0.1:7400"))
		c.Ready("c")
		wantWords(t, c.Node("c").Status().Warning, "loopback")
		if got := c.member("c").Address; got != c.Address("c") {
			t.Fatalf("the roster has c at %s", got)
		}
		c.put("c", "k", "v")
	})
}

func TestRestartUnderAnotherNameRenamesUnlessItIsTaken(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		id := c.member("c").ID
		c.Stop("c")
		c.Start("c", named("Zed"), func(config *raftnode.Config) {
			config.Zone, config.Tags = "west", map[string]string{"rack": "7"}
		})
		c.Ready("c")
		c.wantRoster("a b Zed")
		if m := c.member("Zed"); m.ID != id || m.Zone != "west" || m.Tags["rack"] != "7" || c.roster().Goal[2].Name != "Zed" {
			t.Fatalf("the roster is %+v", c.roster())
		}

		c.Stop("c")
		c.Move("c")
		c.Start("c", named("A"))
		c.Ready("c")
		c.wantRoster("a b Zed")
		status := c.Node("c").Status()
		wantWords(t, status.Warning, `"Zed"`)
		if status.Name != "Zed" || c.member("Zed").Address != c.Address("c") {
			t.Fatalf("the status is %+v, and the member %+v", status, c.member("Zed"))
		}
	})
}

func TestConfiguredIDIsTheMembersForGood(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		id := uuid.New()
		identified := func(text string) func(*raftnode.Config) {
			return func(config *raftnode.Config) { config.ID = text }
		}
		c.Start("d", identified("{"+strings.ToUpper(id.String())+"}"))
		c.done(c.members("a").Add(c.ctx, "d"))
		if got := c.member("d").ID; got != id {
			t.Fatalf("the member's ID is %s, want %s", got, id)
		}

		c.Kill("d")
		_, err := c.TryStart("d", identified(uuid.NewString()))
		wantError(t, err, raftnode.ErrForeignDir)

		c.Wipe("d")
		c.Start("d", identified(c.member("a").ID.String()))
		wantError(t, c.awaitStop("d"), membership.ErrNameTaken)
	})
}

func TestNamesAreStoredListedAndRemovedUnderAnySpelling(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		for i, name := range []struct{ started, added, removed string }{
			{"build host_2", " Build Host_2 ", "BUILD HOST_2."},
			{"Straße", "STRASSE", "strasse"},
			{"caf\u00e9", "cafe\u0301", "CAFE\u0301"},
			{"ｗｉｎ－ＡＰＰ", "win-app", "WIN-APP"},
			{"kırk", "Kırk", "KıRK"},
		} {
			host := fmt.Sprint("host", i)
			c.Start(host, named(name.started))
			c.done(c.members("a").Add(c.ctx, name.added, membership.AsLearner()))
			c.wantRoster("a (" + name.started + ")")
			c.done(c.members("a").Remove(c.ctx, name.removed))
			c.wantRoster("a")
			c.Kill(host)
		}
		// A dotless i is a letter of its own.
		wantError(t, errorOf(c.members("a").Remove(c.ctx, "kirk")), membership.ErrUnknownMember)

		for _, name := range []string{"", " ", "a\nb", "a\x1b[2J", "a,b", "a\xff"} {
			wantError(t, errorOf(c.members("a").Add(c.ctx, name)), membership.ErrBadName)
			if name != "" {
				wantError(t, errorOf(c.TryStart("bad", named(name))), raftnode.ErrInvalid, membership.ErrBadName)
			}
		}
	})
}
