package raftnode_test

import (
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

func noMachine(string) raftnode.Machine { return nil }

// restartWith restarts hosts one at a time, with another build of the machine.
func (c cluster) restartWith(factory func(string) raftnode.Machine, hosts ...string) {
	c.t.Helper()
	c.UseMachine(factory, hosts...)
	for _, host := range hosts {
		c.Stop(host)
		c.Start(host)
		c.Ready(host)
	}
}

func TestANewKindOfCommandWaitsForEveryMemberAndTheRaise(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		app := c.Client("app")
		c.propose(app, "add n")
		refused := func() {
			t.Helper()
			for _, caller := range []proposer{c.Node("a"), c.Node("b"), c.Node("c"), app} {
				wantError(t, errorOf(caller.Propose(c.ctx, []byte("double n"))), &raftnode.Rejection{Code: "too-new"}, raftnode.ErrNotApplied)
			}
			c.wantResult(c.Node("a"), "about", "version 1 for a")
		}
		heldBackBy := func(words string) {
			t.Helper()
			err := c.Node("a").RaiseVersion(c.ctx, 2)
			wantError(t, err, raftnode.ErrIncompatible, raftnode.ErrNotApplied)
			wantWords(t, err.Error(), words)
		}

		c.restartWith(tallyAt("tally", 2), "a", "b")
		refused()
		heldBackBy(`"c" has the machine "tally" at version 1`)
		c.Stop("c")
		heldBackBy(`"c"`)
		c.restartWith(tallyAt("tally", 2), "c")
		refused()

		// Until the version is raised, a node can be downgraded.
		c.restartWith(tallyAt("tally", 1), "b")
		heldBackBy(`"b"`)
		wantError(t, c.Node("b").RaiseVersion(c.ctx, 2), raftnode.ErrInvalid, raftnode.ErrNotApplied)
		c.restartWith(tallyAt("tally", 2), "b")

		// A node that has not yet applied the raise still accepts a command of the new version.
		c.lead("a")
		c.Delay("c", 100*ms)
		check(t, c.Node("a").RaiseVersion(c.ctx, 2))
		c.wantResult(c.Node("c"), "double n", "2")
		check(t, c.Node("b").RaiseVersion(c.ctx, 1))
		c.wantResult(app, "about", "version 2 for app")
		if running := c.Running(); len(running) != 3 {
			t.Fatalf("only %v are running", running)
		}
	})
}

func TestAnotherMachineOrAnOldVersionIsRefusedAtTheDoor(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 2))
		c.Found("a", "b", "c")
		c.Stop("c")
		c.started(c.members("a").Add(c.ctx, "d"))
		for words, factory := range map[string]func(string) raftnode.Machine{
			`has the machine "ledger" at version 2`: tallyAt("ledger", 2),
			"has an unnamed machine":                tallyAt("", 2),
			"has no machine":                        noMachine,
			"supports only version 1":               tallyAt("tally", 1),
		} {
			c.UseMachine(factory, "c", "d")
			c.Start("d")
			for _, err := range []error{errorOf(c.TryStart("c")), c.awaitStop("d")} {
				wantError(t, err, raftnode.ErrIncompatible)
				wantWords(t, err.Error(), `the cluster runs the machine "tally" at version 2`, words)
			}
			c.wantRoster("a b c")
		}

		c.UseMachine(tallyAt("tally", 3))
		c.Start("c")
		c.Start("d")
		c.Ready("c", "d")
		c.wantResult(c.Node("d"), "about", "version 2 for d")
	})
}

func TestANodeRolledBackAcrossARaiseStopsBeforeANewCommand(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		c.restartWith(tallyAt("tally", 2), "a", "b", "c")
		c.Stop("c")
		check(t, c.Node("a").RaiseVersion(c.ctx, 2))
		c.propose(c.Node("a"), "add n; double n")

		c.UseMachine(tallyAt("tally", 1), "c")
		c.Start("c")
		wantError(t, c.awaitStop("c"), raftnode.ErrIncompatible)
		c.restartWith(tallyAt("tally", 2), "c")
		c.wantTally(c.Node("c"), "n", 2)
	})
}

func TestFoundersAgreeOnTheMachineAndStartAtTheLowestVersion(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 3), "a")
		c.Start("a", founders("a", "b"))
		for words, factory := range map[string]func(string) raftnode.Machine{"no machine": noMachine, `the machine "ledger"`: tallyAt("ledger", 3)} {
			c.UseMachine(factory, "b")
			c.Start("b", founders("a", "b"))
			c.awaitWaiting("a", "the founders to agree", `"b" has `+words)
			c.Kill("b")
		}
		c.UseMachine(tallyAt("tally", 2), "b")
		c.Start("b")
		c.wantResult(c.Node("a"), "about", "version 2 for a")
	})
}

func TestAClusterTakesOnAMachineAndThenItsName(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b")
		app := c.Client("app")
		for _, caller := range []proposer{c.Node("a"), app} {
			wantError(t, errorOf(caller.Propose(c.ctx, []byte("add n"))), raftnode.ErrInvalid, raftnode.ErrNotApplied)
			wantError(t, errorOf(caller.Query(c.ctx, []byte("n"))), raftnode.ErrInvalid)
		}

		c.restartWith(tallyAt("", 1), "a")
		wantWords(t, c.Node("a").RaiseVersion(c.ctx, 1).Error(), `"b" has no machine`)
		c.restartWith(tallyAt("", 1), "b")
		_, err := c.Node("a").Propose(within(t, time.Second), []byte("add n"))
		wantError(t, err, raftnode.ErrIncompatible, raftnode.ErrNotApplied)
		wantWords(t, err.Error(), "RaiseVersion")
		check(t, c.Node("a").RaiseVersion(c.ctx, 1))
		c.wantResult(app, "add n", "1")

		c.restartWith(tallyAt("tally", 1), "a", "b")
		check(t, c.Node("a").RaiseVersion(c.ctx, 1))
		c.wantResult(app, "add n", "2")
		c.Stop("a")
		c.UseMachine(tallyAt("ledger", 1))
		wantError(t, errorOf(c.TryStart("a")), raftnode.ErrIncompatible)
	})
}

func TestABadMachineNameOrVersionIsAFaultOfTheConfig(t *testing.T) {
	_, err := raftnode.Start(t.Context(), raftnode.Config{Dir: t.TempDir(), Machine: &tally{name: "two\nlines"}})
	wantError(t, err, raftnode.ErrInvalid)
	wantWords(t, err.Error(), "its version, 0,", "the machine's name")
}
