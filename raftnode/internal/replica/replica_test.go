package replica

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
)

type seats = []rsm.Seat

var three = rsm.Configuration{Voters: seats{1, 2, 3}}

// Seat 3 is swapped for seat 4. Only seat 3, now a learner, hears that the joint
// configuration has ended, and it has the longest log when the leader dies.
func TestLeaderIsElectedWhenOnlyTheDemotedVoterHeardTheJointChangeEnd(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, rsm.Configuration{Voters: seats{1, 2, 3}, Learners: seats{4}})
		leader, term := g.members[1], g.members[1].term()
		must(t, reconfigure(t.Context(), term, rsm.Configuration{Voters: seats{1, 2, 4}, Outgoing: seats{1, 2, 3}, Learners: seats{3}}))
		synctest.Wait()

		leave := leader.Status().Commit + 1
		withoutPulses := func(from, to rsm.Seat, frame *wire.Frame) int {
			return unless(frame.GetPulse() != nil || from == 1 && to != 3 && raftIn(frame).GetCommit() >= leave)
		}
		g.filter(withoutPulses)
		must(t, reconfigure(t.Context(), term, rsm.Configuration{Voters: seats{1, 2, 4}, Learners: seats{3}}))
		go leader.send("reaches only seat 3", "") //nolint:errcheck // It never commits.
		synctest.Wait()
		_ = leader.stop()

		// Raft on its own is stuck, with three of the four running.
		time.Sleep(time.Minute)
		for _, seat := range (seats{2, 3, 4}) {
			if status := g.members[seat].Status(); status.Leader != 0 || (status.Applied == leave) != (seat == 3) {
				t.Fatalf("without the exchange of commit indexes, seat %d is at %+v", seat, status)
			}
		}

		g.filter(nil)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		must(t, g.members[3].Barrier(ctx))
	})
}

func TestCommandsApplyOnceThroughLossRepeatsAndFailovers(t *testing.T) {
	for seed := range uint64(5) {
		bubble.Run(t, func(t *testing.T) {
			t.Log("seed", seed)
			g := newGroup(t, three)
			random, cut := rand.New(rand.NewPCG(seed, 0)), rsm.Seat(0)
			faults := func(from, to rsm.Seat, _ *wire.Frame) int {
				return unless(from == cut || to == cut || random.IntN(10) == 0) * (1 + random.IntN(2))
			}
			g.filter(faults)

			const each = 60
			var wg sync.WaitGroup
			for _, m := range g.members {
				for i := range each {
					wg.Go(func() {
						time.Sleep(time.Duration(i) * 200 * time.Millisecond)
						if _, err := m.send("add", ""); err != nil {
							t.Error(err)
						}
					})
				}
			}
			for _, seat := range (seats{1, 2, 3, 1, 0}) {
				time.Sleep(3 * time.Second)
				g.mu.Lock()
				cut = seat
				g.mu.Unlock()
			}
			wg.Wait()
			for _, m := range g.members {
				m.wantCount(3 * each)
			}
			if term := g.members[1].Status().Term; term < 3 {
				t.Fatalf("the leader never changed: the term is %d", term)
			}
		})
	}
}

func TestKeyedCommandHiddenBySnapshotGetsItsStoredResult(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroupWith(t, three, core.Retention{Entries: 10, Bytes: 1 << 20, MaxBytes: 1 << 20}, time.Second)
		g.filter(func(_, to rsm.Seat, _ *wire.Frame) int { return unless(to == 2) })
		var wg sync.WaitGroup
		wg.Go(func() {
			if result, err := g.members[2].send("add", "key"); result != "1" || err != nil {
				t.Errorf("the keyed command gave %q, %v", result, err)
			}
		})
		synctest.Wait()
		wg.Go(func() {
			if _, err := g.members[2].send("add", ""); !errors.Is(err, rsm.ErrOutcomeUnknown) {
				t.Errorf("the command without a key gave %v", err)
			}
		})
		for range 50 {
			time.Sleep(50 * time.Millisecond)
			_, err := g.members[1].send("add", "")
			must(t, err)
		}
		g.filter(nil)
		wg.Wait()
		g.members[2].wantCount(52)
	})
}

func TestRejectedCopyOfACommandThatWasSentTwiceIsOfUnknownOutcome(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroupWith(t, three, core.Retention{Entries: 10, Bytes: 1 << 20, MaxBytes: 1 << 20}, time.Second)
		g.filter(func(_, to rsm.Seat, _ *wire.Frame) int { return unless(to == 2) })
		failed := make(chan error)
		go func() {
			_, err := g.members[2].Propose(t.Context(), rsm.Command{Service: counterID, Body: []byte("refuse at 50"), Repeatable: true})
			failed <- err
		}()
		for range 49 { // The first copy makes it 50.
			time.Sleep(50 * time.Millisecond)
			_, err := g.members[1].send("add", "")
			must(t, err)
		}
		g.filter(nil)
		if err := <-failed; !errors.Is(err, errRefused) || !errors.Is(err, rsm.ErrOutcomeUnknown) || errors.Is(err, rsm.ErrNotApplied) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestKeyKeepsItsOutcomeAndRefusesAnotherCommand(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, three)
		for _, m := range g.members {
			if result, err := m.send("add", "first"); result != "1" || err != nil {
				t.Fatalf("a repeat gave %q, %v", result, err)
			}
			if _, err := m.send("refuse", "second"); !errors.Is(err, errRefused) || !errors.Is(err, rsm.ErrNotApplied) {
				t.Fatalf("a repeated rejection gave %v", err)
			}
			if _, err := m.send("other", "first"); !errors.Is(err, rsm.ErrKeyReused) {
				t.Fatalf("another command under the key gave %v", err)
			}
			m.wantCount(1)
		}
	})
}

func TestCommandAtTheLimitCommitsAndOnePastItIsRefused(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		follower := newGroup(t, three).members[2]
		_, err := follower.send(strings.Repeat("x", rsm.MaxCommandBytes), "")
		must(t, err)
		err = rsm.Command{Body: make([]byte, rsm.MaxCommandBytes+1)}.CheckSize()
		if !errors.Is(err, rsm.ErrLimit) {
			t.Fatalf("got %v", err)
		}
		follower.wantCount(1)
	})
}

func TestConcurrentCommandsShareEntries(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, three)
		leader := g.members[1]
		before := leader.Status().Commit
		g.filter(func(_, _ rsm.Seat, frame *wire.Frame) int { return unless(raftIn(frame).GetType() == pb.MsgApp) })
		var wg sync.WaitGroup
		for range 500 {
			wg.Go(func() { _, _ = leader.send("add", "") })
		}
		synctest.Wait()
		g.filter(nil)
		wg.Wait()
		leader.wantCount(500)
		if entries := leader.Status().Commit - before; entries > 3 { // Two were in flight, and one has the rest.
			t.Fatalf("500 commands took %d entries", entries)
		}
	})
}

func TestDeposedLeadCommitsNothingLater(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, three)
		term := g.members[1].term()
		g.filter(func(from, to rsm.Seat, _ *wire.Frame) int { return unless(from == 1 || to == 1) })
		if _, err := term.Propose(t.Context(), []byte("add")); !errors.Is(err, rsm.ErrDeposed) {
			t.Fatalf("got %v", err)
		}
		must(t, g.members[2].Barrier(t.Context()))
		g.filter(nil)
		must(t, g.members[1].Transfer(t.Context(), 1))
		if _, err := term.Propose(t.Context(), []byte("add")); !errors.Is(err, rsm.ErrNotApplied) {
			t.Fatalf("got %v", err)
		}
		time.Sleep(time.Second)
		g.members[1].wantCount(0)
	})
}

func TestLeaderWithAStalledApplierHandsOverAndNamesTheCommand(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, three)
		slow := g.members[1]
		slow.counter.stall = make(chan struct{})
		_, err := g.members[2].send("stall", "")
		must(t, err)
		time.Sleep(2 * time.Second)
		leader := g.members[2].Status().Leader
		close(slow.counter.stall)
		if leader == 1 || leader == 0 {
			t.Fatalf("the leader is seat %d", leader)
		}
		slow.wantCount(1)
		if log := slow.counter.log.String(); slow.Status().SlowApplies != 1 || !strings.Contains(log, "proposer=node2") {
			t.Fatalf("the status is %+v, and the log:\n%s", slow.Status(), log)
		}
	})
}

func TestApplyThatIsSlowEverywhereCausesNoElection(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroup(t, three)
		stall, before := make(chan struct{}), g.members[1].Status().Term
		for _, m := range g.members {
			m.counter.stall = stall
		}
		time.AfterFunc(10*time.Second, func() { close(stall) })
		_, err := g.members[1].send("stall", "")
		must(t, err)
		if after := g.members[1].Status().Term; after != before {
			t.Fatalf("the term went from %d to %d", before, after)
		}
	})
}

func TestPanicInAServiceStopsTheReplicaWithAnError(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		m := newGroup(t, rsm.Configuration{Voters: seats{1}}).members[1]
		_, err := m.send("panic", "")
		if !errors.Is(err, rsm.ErrOutcomeUnknown) || !errors.Is(err, rsm.ErrClosed) {
			t.Fatalf("got %v", err)
		}
		if err := m.stop(); !strings.Contains(err.Error(), "the service is broken") {
			t.Fatalf("the replica ended with %v", err)
		}
	})
}

func TestChangeThatRaftCouldNotMakeIsRefusedBeforeTheLog(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		leader := newGroup(t, three).members[1]
		term, before := leader.term(), leader.Status().Commit
		for _, target := range []rsm.Configuration{
			{},
			three,
			{Voters: seats{1, 2}},
			{Voters: seats{1, 2}, Outgoing: seats{1, 2}},
			{Outgoing: seats{1, 2, 3}},
		} {
			if err := reconfigure(t.Context(), term, target); !errors.Is(err, rsm.ErrInvalid) {
				t.Fatalf("%+v gave %v", target, err)
			}
		}
		if after := leader.Status().Commit; after != before {
			t.Fatalf("the log grew from %d to %d", before, after)
		}
	})
}

func TestCommandSentAgainAfterASnapshotIsNotAppliedOnceItsKeyIsForgotten(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const electionTimeout = 30 * time.Second // A key is kept for an hour, which is then few heartbeats.
		g := newGroupWith(t, three, core.Retention{Entries: 10, Bytes: 1 << 20, MaxBytes: 1 << 20}, electionTimeout)
		g.filter(func(_, to rsm.Seat, _ *wire.Frame) int { return unless(to == 2) })
		failed := make(chan error)
		go func() {
			_, err := g.members[2].send("add", "mine")
			failed <- err
		}()
		// Each entry moves the cluster clock by at most an election timeout.
		others := int(time.Hour/electionTimeout) + 10
		for i := range others {
			time.Sleep(electionTimeout)
			_, err := g.members[1].send("add", strconv.Itoa(i))
			must(t, err)
		}
		g.filter(nil)
		if err := <-failed; !errors.Is(err, rsm.ErrOutcomeUnknown) {
			t.Errorf("the command gave %v", err)
		}
		g.members[2].wantCount(others + 1)
	})
}

func TestDrainRefusesNewCommandsAtOnceAndWaitsForOldOnes(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		leader := newGroup(t, three).members[1]
		leader.syncTime.Store(int64(300 * time.Millisecond))
		began := time.Now()
		var wg sync.WaitGroup
		wg.Go(func() {
			if _, err := leader.send("add", ""); err != nil {
				t.Errorf("the command that was under way gave %v", err)
			}
		})
		synctest.Wait()
		wg.Go(func() {
			if err := leader.Drain(t.Context(), errRefused); err != nil || time.Since(began) < 300*time.Millisecond {
				t.Errorf("the drain gave %v after %v", err, time.Since(began))
			}
		})
		synctest.Wait()
		if _, err := leader.send("add", ""); !errors.Is(err, errRefused) || !errors.Is(err, rsm.ErrNotApplied) || time.Since(began) != 0 {
			t.Errorf("a new command gave %v after %v", err, time.Since(began))
		}
		wg.Wait()
	})
}
