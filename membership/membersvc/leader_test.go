package membersvc

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

func TestReplacementTakesFourStepsAndNoTimer(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c, start := newCluster(t, "a", "b", "c"), time.Now()
		c.lead()
		op := c.started(c.Replace(t.Context(), "c", "d"))
		c.must(c.join("d"))
		c.must(op.Wait(t.Context()))
		if steps := c.taken(); len(steps) != 4 || time.Since(start) != 0 {
			t.Errorf("it took %v: %q", time.Since(start), steps)
		}
	})
}

func TestChangeThatRaftDropsIsTriedAgain(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c, start := newCluster(t, "a", "b", "c"), time.Now()
		c.drops = 3
		op := c.started(c.Remove(t.Context(), "c"))
		c.lead()
		c.must(op.Wait(t.Context()))
		if want := 3 * electionTimeout / retriesPerTimeout; time.Since(start) != want {
			t.Errorf("it took %v, want %v", time.Since(start), want)
		}
	})
}

func TestVoterThatDiedJustNowIsNotCountedOn(t *testing.T) {
	for _, leaver := range []string{"a", "b"} {
		c := newCluster(t, "a", "b", "c")
		c.ail(3, ailment{stuckAt: c.state().index})
		if leaver == "a" {
			c.ail(2, ailment{stuckAt: c.state().index})
		}
		op := c.started(c.Remove(t.Context(), leaver))
		if c.step() {
			t.Errorf("the leader relied on a voter that has not stored the request: %q", c.taken())
		}
		if text := c.status(op).WaitingFor; text != nextStep {
			t.Errorf("nothing is known to be wrong, and the operation waits for %s", text)
		}
		c.ail(3, ailment{})
		if !c.step() {
			t.Error("the leader did not go on once the voter had stored it")
		}
	}
}

func TestStreamOfOperationsDoesNotStarveAChange(t *testing.T) {
	c, ctx := newCluster(t, "a", "b", "c"), t.Context()
	c.started(c.Remove(ctx, "b"))
	for _, name := range numberedNames("n", 3) {
		// The voter that the change needs is always one entry behind.
		c.ail(3, ailment{stuckAt: c.state().index})
		c.started(c.Add(ctx, name))
		c.step()
	}
	if steps := c.taken(); !slices.Contains(steps, "enter joint, demote b") {
		t.Errorf("got %q", steps)
	}
}

func TestStepIsRejectedOnlyIfWhatItRestsOnHasChanged(t *testing.T) {
	for what, test := range map[string]struct {
		meanwhile func(*cluster)
		stale     bool
	}{
		"another name was added": {func(c *cluster) { c.started(c.Add(t.Context(), "d")) }, false},
		"it was cancelled":       {func(c *cluster) { c.started(c.Cancel(t.Context(), "k")) }, true},
		"it was superseded":      {func(c *cluster) { c.started(c.Replace(t.Context(), "c", "d")) }, true},
		"it was taken already":   {func(c *cluster) { c.step() }, true},
	} {
		c := newCluster(t, "a", "b", "c")
		c.started(c.Remove(t.Context(), "c", membership.WithKey("k")))
		health, _ := c.latest()
		planned := c.state().plan(health).encode(c.state(), 0)
		test.meanwhile(c)
		_, err := c.propose(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Step{Step: planned}})
		if errors.Is(err, errStale) != test.stale {
			t.Errorf("after %s: %v", what, err)
		}
	}
}

func TestPolicyLosesARaceWithACaller(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.must(c.SetPolicy(t.Context(), membership.Policy{Voters: 1}))
	seen := c.state()
	c.started(c.Add(t.Context(), "d"))
	request, err := c.planner.next(c.moment(), seen)
	c.must(err)
	if err := c.carryOut(request); !errors.Is(err, errStale) {
		t.Errorf("got %v", err)
	}
}

func TestPolicyKeepsTheLeaderAndTrustsNoBriefSilence(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.elect(2)
	c.must(c.SetPolicy(t.Context(), membership.Policy{Voters: 1, DeadAfter: time.Nanosecond, RemoveAfter: time.Nanosecond}))
	c.ail(3, ailment{down: true, silence: electionTimeout / 2})
	c.run()
	if steps := strings.Join(c.taken(), "; "); strings.Contains(steps, "hand over") || strings.Contains(steps, "remove") || !c.state().member("b").votes() {
		t.Errorf("got %s", steps)
	}
}

func TestPolicySparesADeadMemberThatACallerWaitsFor(t *testing.T) {
	c := newCluster(t, "a")
	c.must(c.SetPolicy(t.Context(), membership.Policy{RemoveAfter: time.Minute}))
	op := c.started(c.Add(t.Context(), "b", membership.AsLearner()))
	c.must(c.join("b"))
	c.ail(2, ailment{down: true, silence: time.Hour})
	c.run()
	if status := c.status(c.started(c.Operation(t.Context(), op.Key))); status.State != membership.Running {
		t.Errorf("got %+v", status)
	}
}

func TestOnlyCommittedCommandsAreSeen(t *testing.T) {
	c := newCluster(t, "a")
	r := newRequest(wire.MembershipRequest_ADD, "b")
	add, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Request{Request: r}})
	c.must(err)
	before, tx := c.state(), rsm.Begin(c.log.State())

	// The replica may undo a command that the service accepted.
	_, err = tx.Run(rsm.Membership, rsm.Stamp{Index: 2}, func(tx *rsm.Tx) ([]byte, error) {
		_, err := c.service.Apply(tx, add)
		return nil, errors.Join(err, context.Canceled)
	})
	if !errors.Is(err, context.Canceled) || c.service.working != before {
		t.Fatalf("an undone command left its mark (%v)", err)
	}
	_, err = tx.Run(rsm.Membership, rsm.Stamp{Index: 2}, func(tx *rsm.Tx) ([]byte, error) { return c.service.Apply(tx, add) })
	c.must(err)
	_, changed := c.service.Roster()
	if c.state() != before {
		t.Error("an open transaction was published")
	}
	tx.Committed()
	if <-changed; !c.state().member("b").wanted() {
		t.Error("a committed transaction was not published")
	}
}

// The tasks are stepped after every commit, whichever service it was for.
func TestTasksAllocateNothingWhenMembershipHasNotChanged(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.started(c.Replace(t.Context(), "c", "d"))
	c.downObserver("o", time.Hour)
	now := c.moment()
	for _, task := range c.service.Lead(leadership(1)) {
		if n := testing.AllocsPerRun(10, func() { _, _ = task.Step(now, rsm.StateChanged{}) }); n != 0 {
			t.Errorf("a step of %T allocates %v times", task, n)
		}
	}
}
