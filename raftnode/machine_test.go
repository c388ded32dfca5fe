package raftnode_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func TestEveryNodeAndClientProposesAndReads(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		callers := map[string]proposer{"a": c.Node("a"), "b": c.Node("b"), "c": c.Node("c"), "app": c.Client("app")}
		n := 0
		for name, caller := range callers {
			n++
			c.wantResult(caller, "add n", strconv.Itoa(n))
			c.wantResult(caller, "about", "version 1 for "+name)
			for _, reader := range callers {
				c.wantTally(reader, "n", n)
			}
		}

		// The machine's keys are separate from those of KV.
		c.put("a", "n", "other")
		position := c.propose(c.Node("a"), "position")
		err := c.Node("b").Read(c.ctx, func(v raftnode.View) error {
			if tallied(v, "n") != n || fmt.Sprint(v.Position()) != position || v.Version() != 1 {
				t.Errorf("n is %d at position %d and version %d; want %d, %s and 1", tallied(v, "n"), v.Position(), v.Version(), n, position)
			}
			return errBroken
		})
		wantError(t, err, errBroken)
	})
}

func TestReadsAreAsFreshAsTheyAsk(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		c.lead("a")
		app := c.Client("app", func(config *client.Config) { config.Seeds = []string{c.Node("c").Status().Address} })
		c.wantResult(app, "add n", "1")
		c.wantTally(c.Node("c"), "n", 1)
		c.Isolate("c", "app")
		position, _ := strconv.ParseUint(c.propose(c.Node("a"), "add n; position"), 10, 64)

		var answered sync.WaitGroup
		for _, behind := range []proposer{c.Node("c"), app} {
			c.wantTally(behind, "n", 1, raftnode.Stale())
			wantError(t, errorOf(behind.Query(within(t, 100*ms), []byte("n"))), context.DeadlineExceeded)
			wantError(t, errorOf(behind.Query(within(t, 100*ms), []byte("n"), raftnode.AtLeast(position))), context.DeadlineExceeded)
			answered.Go(func() {
				if got, err := behind.Query(c.ctx, []byte("n"), client.AtLeast(position)); string(got) != "2" {
					t.Errorf("at position %d, n is %q, %v", position, got, err)
				}
			})
		}
		time.Sleep(10 * ms)
		c.Heal()
		answered.Wait()
	})
}

func TestAViewStaysAtItsMomentAndHoldsNothingUp(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.KeepLog(5)
		machines := c.foundTallies(nil, "a", "b", "c")
		c.lead("a")
		c.propose(c.Node("c"), "add n")
		check(t, c.Node("c").Read(c.ctx, func(v raftnode.View) error {
			c.Isolate("c")
			time.Sleep(2 * time.Second)
			for range 50 {
				c.propose(c.Node("a"), "add n")
				time.Sleep(10 * ms)
			}
			c.Disconnect("c")
			c.Heal()
			c.wantTally(c.Node("c"), "n", 51)
			if got := tallied(v, "n"); got != 1 {
				t.Errorf("the view shows %d, want 1", got)
			}
			return nil
		}))
		if m := machines["c"]; m.loads != 2 || m.memory != 51 {
			t.Fatalf("after a snapshot, the machine has loaded %d times and remembers %d; want 2 and 51", m.loads, m.memory)
		}

		c.Crash("c")
		c.Start("c")
		c.wantTally(c.Node("c"), "n", 51)
		if got := machines["c"].memory; got != 51 {
			t.Fatalf("after a crash, the machine remembers %d", got)
		}
	})
}

func TestAKeyedCommandAppliesOnceWhateverHappens(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.KeepLog(5)
		machines := c.foundTallies(nil, "a", "b", "c")
		c.lead("a")
		key, refusedKey := raftnode.WithIdempotencyKey("first"), raftnode.WithIdempotencyKey("refused")
		_, refusal := c.Node("b").Propose(c.ctx, []byte("refuse"), refusedKey)
		c.put("c", "connected", "") // No connection can be opened once the links are cut.

		// It commits, but its proposer never learns that.
		c.Cut("a", "c")
		c.Cut("b", "c")
		wantError(t, errorOf(c.Node("c").Propose(within(t, 200*ms), []byte("add n"), key)), raftnode.ErrOutcomeUnknown)
		c.wantTally(c.Node("a"), "n", 1)
		c.Crash("c")
		c.Heal()
		time.Sleep(2 * time.Second)
		for range 50 {
			c.propose(c.Node("a"), "add other")
			time.Sleep(10 * ms)
		}

		c.Start("c")
		c.wantResult(c.Node("c"), "add n", "1", key)
		if machines["c"].loads != 2 {
			t.Fatal("the proposer did not catch up by snapshot")
		}
		c.Crash("a")
		c.wantResult(c.Node("c"), "add n", "1", key)
		app := c.Client("app")
		c.wantResult(app, "add n", "1", client.WithIdempotencyKey("first"))
		c.wantTally(app, "n", 1)

		_, again := app.Propose(c.ctx, []byte("refuse"), refusedKey)
		if wantError(t, again, errRefused); again.Error() != refusal.Error() {
			t.Fatalf("the repeat was told %q, and the first %q", again, refusal)
		}
		wantError(t, errorOf(app.Propose(c.ctx, []byte("add m"), key)), client.ErrKeyReused, client.ErrNotApplied)
	})
}

func TestARejectedCommandLeavesNothingBehind(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		machines := c.foundTallies(nil, "a", "b", "c")
		loose, err := c.Node("a").Leases().Grant(c.ctx, time.Second)
		check(t, err)
		held, err := c.Node("a").Leases().Grant(c.ctx, time.Second)
		check(t, err)
		c.propose(c.Node("a"), fmt.Sprintf("attach %d; hook kept", uint64(held.ID)))

		work := fmt.Sprintf("add n; attach %d; detach %d; hook undone; ", uint64(loose.ID), uint64(held.ID))
		for _, caller := range []proposer{c.Node("a"), c.Node("b"), c.Client("app")} {
			for _, refusal := range []struct {
				step, code, words string
				kind              error
			}{
				{"refuse", "refused", "refused, as", errRefused},
				{"attach 999", "quorate/lease", "never granted", lease.ErrNotFound},
				{"fill 1048577", "quorate/limit", "a value has 1048577 bytes", raftnode.ErrLimit},
			} {
				_, err := caller.Propose(c.ctx, []byte(work+refusal.step))
				wantError(t, err, raftnode.ErrNotApplied, refusal.kind)
				var rejection *client.Rejection
				if !errors.As(err, &rejection) || rejection.Code != refusal.code || !strings.Contains(rejection.Message, refusal.words) {
					t.Fatalf("%s: %v holds the rejection %#v", refusal.step, err, rejection)
				}
			}
		}

		c.Eventually("the leases to expire", func() bool { return c.Node("a").Status().Leases == 0 })
		for host, m := range machines {
			var keys []string
			check(t, c.Node(host).Read(c.ctx, func(v raftnode.View) error {
				for key := range v.Scan("") {
					keys = append(keys, key)
				}
				return nil
			}))
			if want := []string{fmt.Sprintf("ended/%d/ref", uint64(held.ID))}; !slices.Equal(keys, want) || !slices.Equal(m.hooks, []string{"kept"}) {
				t.Errorf("%s has the keys %q, and ran the hooks %q", host, keys, m.hooks)
			}
		}
	})
}

func TestAFailingMachineStopsItsNodeAndNothingElse(t *testing.T) {
	for command, words := range map[string]string{
		"add n; panic":   "panic: as asked",
		"add n; unknown": errBroken.Error(),
		"keep":           "used after the call",
	} {
		t.Run(command, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.foundTallies(nil, "a")
				wantError(t, errorOf(c.Node("a").Propose(c.ctx, []byte(command))), raftnode.ErrOutcomeUnknown, raftnode.ErrClosed)
				wantWords(t, c.awaitStop("a").Error(), words)

				// The command stays in the log until a build that can apply it is started.
				c.Start("a", func(config *raftnode.Config) { config.Machine = mended{&tally{name: "tally", version: 1}} })
				c.wantTally(c.Node("a"), "n", 0)
				c.Ready("a")
			})
		})
	}
}

type mended struct{ *tally }

func (mended) Apply(raftnode.Tx, []byte) ([]byte, error) { return nil, errRefused }

func TestAFailingLeadStopsItsNode(t *testing.T) {
	for words, lead := range map[string]func(context.Context, raftnode.Term) error{
		errBroken.Error(): func(context.Context, raftnode.Term) error { return errBroken },
		"panic: leading":  func(context.Context, raftnode.Term) error { panic("leading") },
	} {
		t.Run(words, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Start("a", func(config *raftnode.Config) { config.Seeds, config.Machine = nil, &tally{version: 1, lead: lead} })
				wantWords(t, c.awaitStop("a").Error(), "machine", words)
			})
		})
	}
}

func TestWhatStoppedANodeIsNotTakenForAnotherCallsAnswer(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		lead := func(ctx context.Context, term raftnode.Term) error {
			return errorOf(term.Propose(ctx, []byte("refuse")))
		}
		c.Start("a", func(config *raftnode.Config) { config.Seeds, config.Machine = nil, &tally{version: 1, lead: lead} })
		wantWords(t, c.Stopped("a").Error(), "refused, as a asked")
		_, err := c.Node("a").Propose(c.ctx, []byte("add n"))
		if wantError(t, err, raftnode.ErrClosed, raftnode.ErrNotApplied); errors.Is(err, errRefused) {
			t.Fatalf("a command that Apply never saw was given Lead's rejection: %v", err)
		}
	})
}

func TestTheMachinesClockRunsInAnIdleClusterAndAcrossAFailover(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		clock := func() (now time.Duration) {
			check(t, c.Node(c.Leader()).Read(c.ctx, func(v raftnode.View) error { now = v.Time(); return nil }))
			return now
		}
		before := clock()
		time.Sleep(5 * time.Second)
		c.Crash(c.Leader())
		c.Leader()
		time.Sleep(5 * time.Second)
		if passed := clock() - before; passed < 9*time.Second || passed > 10500*ms {
			t.Fatalf("in ten idle seconds with a leader, the clock moved by %v", passed)
		}
	})
}

func TestCloseNamesThePartOfTheMachineThatHoldsItUp(t *testing.T) {
	for _, part := range []string{"Apply", "Lead"} {
		t.Run(part, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				var log bytes.Buffer
				m := &tally{version: 1}
				if part == "Lead" {
					m.lead = func(context.Context, raftnode.Term) error { time.Sleep(15 * time.Second); return nil }
				}
				node := c.Start("a", func(config *raftnode.Config) {
					config.Seeds, config.Machine, config.Logger = nil, m, slog.New(slog.NewTextHandler(&log, nil))
				})
				c.Ready("a")
				if part == "Apply" {
					wantError(t, errorOf(node.Propose(within(t, time.Second), []byte("sleep 15000"))), raftnode.ErrOutcomeUnknown)
				}
				time.Sleep(ms)
				wantWords(t, fmt.Sprint(node.Close()), "the machine's "+part+" has not returned")
				wantError(t, c.Stopped("a"), raftnode.ErrClosed)
				if warned := strings.Contains(log.String(), "Lead has not returned"); warned != (part == "Lead") {
					t.Fatalf("the log is:\n%s", &log)
				}
			})
		})
	}
}

func TestBadCallsFailAloneAndReachNoLog(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a")
		for _, caller := range []proposer{c.Node("a"), c.Client("app")} {
			c.wantResult(caller, "pad", "")
			time.Sleep(ms) // The first tick of the term is done, and no other is due for a while.
			before := c.Node("a").Status().Commit
			for command, words := range map[string]string{"garbage": "no such step", "panic in Check": "cannot check", "double n": "needs version 2"} {
				_, err := caller.Propose(c.ctx, []byte(command))
				wantError(t, err, raftnode.ErrInvalid, raftnode.ErrNotApplied)
				wantWords(t, err.Error(), words)
			}
			wantError(t, errorOf(caller.Propose(c.ctx, make([]byte, 4<<20+1))), raftnode.ErrLimit, raftnode.ErrNotApplied)
			if after := c.Node("a").Status().Commit; after != before {
				t.Fatalf("the log grew from %d to %d", before, after)
			}

			wantError(t, errorOf(caller.Query(c.ctx, []byte("refuse"))), errRefused)
			wantError(t, errorOf(caller.Query(c.ctx, []byte("much"))), raftnode.ErrLimit)
			wantWords(t, fmt.Sprint(errorOf(caller.Query(c.ctx, []byte("panic")))), "cannot answer")
			if err := errorOf(caller.Query(within(t, time.Second), []byte("fail"))); err == nil || errors.Is(err, raftnode.ErrClosed) {
				t.Fatalf("a query's own error came back as %v", err)
			}
			c.wantTally(caller, "n", 0)
		}
	})
}

func TestADeposedLeadCommitsNothingLater(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		var (
			terms   = make(chan raftnode.Term, 100)
			leading atomic.Int32 // On a.
		)
		c.foundTallies(func(ctx context.Context, term raftnode.Term) error {
			if term.Node().Status().Name == "a" {
				if leading.Add(1) > 1 {
					t.Error("two calls of Lead overlap")
				}
				defer leading.Add(-1)
				terms <- term
				<-ctx.Done()
				time.Sleep(3 * time.Second) // It is slow to notice.
			}
			return nil
		}, "a", "b", "c")
		c.lead("a")
		old := <-terms
		check(t, errorOf(old.Propose(c.ctx, []byte("add early"))))

		// An ordinary proposal outlives the term in which it was made; this one must not.
		c.Isolate("a")
		bound, free := make(chan error, 1), make(chan error, 1)
		go func() { bound <- errorOf(old.Propose(c.ctx, []byte("add late"))) }()
		go func() { free <- errorOf(c.Node("a").Propose(c.ctx, []byte("add free"))) }()
		c.propose(c.Node("b"), "add other")
		c.Heal()
		check(t, <-free)
		wantError(t, <-bound, raftnode.ErrDeposed)

		c.lead("a")
		wantError(t, errorOf(old.Propose(c.ctx, []byte("add late"))), raftnode.ErrDeposed, raftnode.ErrNotApplied)
		fresh := <-terms
		wantError(t, errorOf(old.Propose(c.ctx, []byte("add late"))), raftnode.ErrDeposed, raftnode.ErrNotApplied)
		check(t, errorOf(fresh.Propose(c.ctx, []byte("add early"))))
		for key, want := range map[string]int{"early": 2, "free": 1, "late": 0} {
			c.wantTally(c.Node("b"), key, want)
		}
	})
}

func TestALeadThatIsProposingDoesNotSpoilAShutdown(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(func(ctx context.Context, term raftnode.Term) error {
			for ; ; time.Sleep(ms) {
				if _, err := term.Propose(ctx, []byte("sleep 5")); err != nil {
					return err
				}
			}
		}, "a")
		done := make(chan error)
		go func() { done <- errorOf(c.Node("a").Propose(c.ctx, []byte("sleep 50"))) }()
		time.Sleep(ms)
		c.Stop("a")
		check(t, <-done)
		if err := c.Node("a").Err(); err.Error() != "the node has been closed" {
			t.Fatal(err)
		}
	})
}

func TestAnApplyOfSecondsCausesNoElectionAndIsNamed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a", "b", "c")
		c.lead("a")
		term := c.Node("a").Status().Term
		for _, host := range []string{"a", "b", "c"} {
			c.propose(c.Node(host), "sleep 5000")
		}
		c.wantResult(c.Client("app"), "sleep 5000; add n", "1")
		for _, host := range c.Running() {
			c.wantTally(c.Node(host), "n", 1)
			status := c.Node(host).Status()
			if status.Term != term || status.Leader != "a" || status.SlowApplies < 4 {
				t.Fatalf("%s is in term %d, not %d, under %q, and counts %d slow applies", host, status.Term, term, status.Leader, status.SlowApplies)
			}
		}
		c.propose(c.Node("b"), "sleep 3000")
		wantWords(t, c.Node("b").Status().LastSlowApply, "machine tally sleep 3000", "3s", "proposed by b")
	})
}

func TestAnApplyOfSecondsCausesNoElectionAmidOtherWrites(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		// The leader is the slowest, so only on the leader do the commands before a slow one queue
		// up and share its transaction.
		c.UseMachine(tallyAt("", 1))
		c.UseMachine(func(string) raftnode.Machine { return laggard{&tally{version: 1}} }, "a")
		c.Found("a", "b", "c")
		c.lead("a")
		node := c.Node("a")
		term := node.Status().Term
		var proposing sync.WaitGroup
		for _, command := range []string{"pad", "add n", "sleep 3000", "add n"} {
			proposing.Go(func() {
				if _, err := node.Propose(c.ctx, []byte(command)); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(10 * ms)
		}
		proposing.Wait()
		time.Sleep(time.Second)
		if status := node.Status(); status.Term != term {
			t.Fatalf("%s leads in term %d, after a in term %d", status.Leader, status.Term, term)
		}
	})
}

// laggard takes longer than a tally over every command but "add n".
type laggard struct{ *tally }

func (m laggard) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	if string(command) != "add n" {
		time.Sleep(150 * ms)
	}
	return m.tally.Apply(tx, command)
}

func TestCommandsDoNotPileUpBehindASlowApply(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 1))
		c.foundLarge("a")
		go func() { _, _ = c.Node("a").Propose(c.ctx, []byte("sleep 20000")) }()
		time.Sleep(ms)

		// Callers offer 64 MiB, and give up.
		command, taken := []byte("add n; pad "+strings.Repeat("x", 1<<20)), 0
		for range 64 {
			if _, err := c.Node("a").Propose(within(t, 100*ms), command); errors.Is(err, raftnode.ErrOutcomeUnknown) {
				taken++
			} else {
				wantError(t, err, raftnode.ErrNotApplied, context.DeadlineExceeded)
			}
		}
		if taken > 32 {
			t.Fatalf("the node took %d MiB of commands while it could apply none", taken)
		}
		c.wantTally(c.Node("a"), "n", taken)
	})
}

// proposeTogether starts proposals that share an entry, and does not wait for them.
func (c cluster) proposeTogether(host, command string, n int) {
	node, release := c.Node(host), c.StallDisk(host)
	defer release()
	// The first few fill the pipeline.
	for _, command := range append([]string{"pad", "pad", "pad"}, slices.Repeat([]string{command}, n)...) {
		go func() { _, _ = node.Propose(c.ctx, []byte(command)) }()
		time.Sleep(ms)
	}
}

func TestCloseDoesNotWaitOutAnEntryOfSlowCommands(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundTallies(nil, "a")
		c.proposeTogether("a", "sleep 2000", 30)
		time.Sleep(time.Second)
		check(t, c.Node("a").Close())
	})
}

func TestARecoveryReplaysAllOfASlowEntryAndKeepsTheVersion(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 2))
		c.Found("a")
		c.proposeTogether("a", "sleep 200; add n", 10)
		c.Eventually("the commands to be applied", func() bool {
			n, _ := c.Node("a").Query(c.ctx, []byte("n"))
			return string(n) == "10"
		})
		c.Crash("a")
		check(t, errorOf(c.Recover("a")))

		c.UseMachine(tallyAt("tally", 1))
		wantError(t, errorOf(c.TryStart("a")), raftnode.ErrIncompatible)
		c.UseMachine(tallyAt("tally", 3))
		c.Start("a")
		c.wantTally(c.Node("a"), "n", 10)
		c.wantResult(c.Node("a"), "about", "version 2 for a")
	})
}

func TestARestoreKeepsTheMachinesStateNameAndVersion(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 2))
		c.Found("a")
		before, _ := strconv.Atoi(c.propose(c.Node("a"), "add n; position"))
		var backup bytes.Buffer
		check(t, errorOf(c.Node("a").Backup(c.ctx, &backup)))
		c.Kill("a")
		check(t, errorOf(c.Restore("b", &backup, raftnode.RestoreConfig{SameCluster: true})))

		c.UseMachine(tallyAt("ledger", 2))
		wantError(t, errorOf(c.TryStart("b")), raftnode.ErrIncompatible)
		c.UseMachine(tallyAt("tally", 3))
		c.Start("b")
		c.wantTally(c.Node("b"), "n", 1)
		c.wantResult(c.Node("b"), "about", "version 2 for b")
		if after, _ := strconv.Atoi(c.propose(c.Node("b"), "position")); after <= before {
			t.Fatalf("the position went from %d to %d", before, after)
		}
		check(t, c.Node("b").Ready(c.ctx))
		check(t, c.Node("b").RaiseVersion(c.ctx, 3))
	})
}
