package membersvc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// member returns what List shows of a name.
func (c *cluster) member(name string) membership.Member {
	c.t.Helper()
	roster, err := c.List(context.Background())
	c.must(err)
	i := slices.IndexFunc(roster.Members, func(m membership.Member) bool { return m.Name == name })
	if i < 0 {
		c.t.Fatalf("%q is not in %+v", name, roster)
	}
	return roster.Members[i]
}

func numberedNames(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

func failure(_ *membership.Operation, err error) error { return err }

func TestSenselessRequestsSayWhyAndChangeNothing(t *testing.T) {
	c, ctx := newCluster(t, "a"), t.Context()
	c.started(c.Add(ctx, "gone", membership.AsLearner()))
	c.must(c.join("gone"))
	c.started(c.Remove(ctx, "gone", membership.WithKey("used")))
	c.run()
	before := c.state()
	for _, test := range []struct {
		err, kind error
		says      string
	}{
		{failure(c.Remove(ctx, "z")), membership.ErrUnknownMember, `the members are "a"`},
		{failure(c.Remove(ctx, "z", membership.DryRun())), membership.ErrUnknownMember, `"z"`},
		{failure(c.Promote(ctx, "z")), membership.ErrUnknownMember, `"z"`},
		{failure(c.Replace(ctx, "z", "y")), membership.ErrUnknownMember, `"z"`},
		{failure(c.Add(ctx, someID)), membership.ErrUnknownMember, "added by its name"},
		{failure(c.Demote(ctx, "gone")), rsm.ErrInvalid, "add it"},
		{failure(c.Remove(ctx, "A")), membership.ErrNoVoter, "add or promote"},
		{failure(c.Set(ctx, nil, nil)), membership.ErrNoVoter, "no voter"},
		{failure(c.Add(ctx, "gone", membership.WithKey("used"))), membership.ErrKeyReused, `remove "gone"`},
		{failure(c.Add(ctx, "gone", membership.WithKey("used"), membership.DryRun())), membership.ErrKeyReused, `remove "gone"`},
		{failure(c.Set(ctx, numberedNames("v", 10), nil)), rsm.ErrLimit, "limit is 9"},
		{failure(c.Set(ctx, []string{"a"}, numberedNames("l", 33))), rsm.ErrLimit, "limit is 32"},
		{failure(c.Set(ctx, numberedNames("v", 1000), nil)), rsm.ErrLimit, "too many"},
		{failure(c.Set(ctx, []string{"a"}, []string{"A"})), rsm.ErrInvalid, "both"},
		{failure(c.Add(ctx, "b,c")), membership.ErrBadName, "comma"},
		{failure(c.Add(ctx, strings.Repeat("n", 254))), rsm.ErrLimit, "253"},
		{failure(c.Add(ctx, "b", membership.WithKey(strings.Repeat("k", 257)))), rsm.ErrLimit, "256"},
		{failure(c.Add(ctx, "b", membership.WithKey("\xff"))), rsm.ErrInvalid, "UTF-8"},
		{failure(c.Add(ctx, "b", membership.WithReason(strings.Repeat("r", 1025)))), rsm.ErrLimit, "1024"},
		{failure(c.Remove(ctx, "a", membership.AsLearner())), rsm.ErrInvalid, "only to Add"},
		{failure(c.Cancel(ctx, "nonesuch")), membership.ErrUnknownOperation, "nonesuch"},
		{failure(c.Cancel(ctx, "used")), membership.ErrTooLate, "already done"},
		{c.SetPolicy(ctx, membership.Policy{Voters: 10}), rsm.ErrLimit, "limit is 9"},
		{c.SetPolicy(ctx, membership.Policy{DeadAfter: -1}), rsm.ErrInvalid, "negative"},
		{c.SetPolicy(ctx, membership.Policy{DeadAfter: time.Hour, RemoveAfter: time.Minute}), rsm.ErrInvalid, "before it counts as dead"},
	} {
		if !errors.Is(test.err, test.kind) || !errors.Is(test.err, rsm.ErrNotApplied) || !strings.Contains(test.err.Error(), test.says) {
			t.Errorf("got %v, want %q, not applied, saying %q", test.err, test.kind, test.says)
		}
	}
	if c.state() != before {
		t.Error("a refused request changed the state")
	}
}

func TestKeyedRepeatDoesNotUndoALaterOperation(t *testing.T) {
	c, ctx := newCluster(t, "a"), t.Context()
	c.started(c.Set(ctx, []string{"a", "b"}, nil, membership.WithKey("grow")))
	c.must(c.join("b"))
	c.run()
	c.started(c.Remove(ctx, "b"))
	c.run()
	c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))

	again := c.started(c.Set(ctx, []string{"B", "A.", "a"}, nil, membership.WithKey("grow"), membership.WithReason("a retry")))
	if err := again.Wait(ctx); err != nil || c.state().member("b") != nil {
		t.Errorf("the repeat gave %v, and left\n%s", err, dump(c.state()))
	}
}

// lossy commits commands and loses the answer.
type lossy struct{ rsm.Conn }

func (l lossy) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	_, err := l.Conn.Propose(ctx, command)
	return nil, rsm.OutcomeUnknown(errors.Join(err, context.DeadlineExceeded))
}

func TestUnknownOutcomeNamesTheKeyThatWasMadeUp(t *testing.T) {
	c := newCluster(t, "a")
	_, err := NewManager(lossy{c.conn}).Add(t.Context(), "b")
	if key := c.state().running[0].key; !errors.Is(err, rsm.ErrOutcomeUnknown) || !strings.Contains(err.Error(), key) {
		t.Errorf("got %v, want an unknown outcome that names %q", err, key)
	}
}

func TestUUIDStandsForTheName(t *testing.T) {
	c, ctx := newCluster(t, "a", "b", "c"), t.Context()
	id := "{" + strings.ToUpper(c.member("c").ID.String()) + "}"
	c.must(c.Transfer(ctx, id))
	if c.leader != 3 {
		t.Errorf("seat %d leads", c.leader)
	}
	op := c.started(c.Remove(ctx, id))
	c.run()
	c.must(op.Wait(ctx))
	c.must(c.started(c.Remove(ctx, id)).Wait(ctx))

	// Once the name is another's, the old UUID must not reach it.
	c.started(c.Add(ctx, "c"))
	stranger := c.blank("c")
	stranger.IdFixed = true
	c.must(c.admit(stranger))
	if _, err := c.Remove(ctx, id); !errors.Is(err, membership.ErrUnknownMember) {
		t.Errorf("got %v", err)
	}
	if err := c.Transfer(ctx, "c"); !errors.Is(err, rsm.ErrInvalid) {
		t.Errorf("a transfer to a learner gave %v", err)
	}
}

func TestWaitTellsHowTheOperationEnded(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c, ctx := newCluster(t, "a"), t.Context()
		wait := func(op *membership.Operation) <-chan error {
			result := make(chan error, 1)
			go func() { result <- op.Wait(ctx) }()
			synctest.Wait()
			return result
		}
		superseded, cancelled := wait(c.started(c.Add(ctx, "b"))), wait(c.started(c.Add(ctx, "c", membership.WithKey("c"))))
		op := c.started(c.Add(ctx, "d"))
		done := wait(op)

		brief, stop := context.WithTimeout(ctx, time.Minute)
		defer stop()
		if err := op.Wait(brief); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), `waiting for "d" to join`) {
			t.Errorf("at the deadline: %v", err)
		}
		c.started(c.Remove(ctx, "b", membership.WithKey("later")))
		if err := <-superseded; !errors.Is(err, membership.ErrSuperseded) || !strings.Contains(err.Error(), "later") {
			t.Errorf("when superseded: %v", err)
		}
		c.started(c.Cancel(ctx, "c"))
		if err := <-cancelled; !errors.Is(err, membership.ErrCancelled) {
			t.Errorf("when cancelled: %v", err)
		}
		c.must(c.join("d"))
		c.run()
		start := time.Now()
		if err := <-done; err != nil || time.Since(start) != 0 {
			t.Errorf("when done: %v, after %v", err, time.Since(start))
		}
	})
}

func TestCanStopCountsTheHealthyVoters(t *testing.T) {
	c, ctx := newCluster(t, "a", "b", "c"), t.Context()
	c.started(c.Add(ctx, "s", membership.AsLearner()))
	c.must(c.join("s"))
	c.run()
	check := func(want bool, says string, names ...string) {
		t.Helper()
		if safe, reason, err := c.CanStop(ctx, names...); err != nil || safe != want || !strings.Contains(reason, says) {
			t.Errorf("CanStop(%q) = %t, %q, %v", names, safe, reason, err)
		}
	}
	check(true, "2 of the 3", "A", "a", "s")
	check(false, "1 of the 3", "a", "b")
	c.ail(3, ailment{lagging: true})
	check(false, `not healthy now: "c"`, "b")
	check(true, "2 of the 3", "c")

	// In a joint configuration both halves count.
	c.started(c.Replace(ctx, "c", "s"))
	c.step()
	check(false, "1 of the 3", "b")
	check(true, "2 of the 3", "s")
	c.elect(0)
	check(false, "a leader", "s")
	if _, _, err := c.CanStop(ctx, "z"); !errors.Is(err, membership.ErrUnknownMember) {
		t.Errorf("got %v", err)
	}
}

func TestLatestOutcomesAreKeptAndEveryRunningOperation(t *testing.T) {
	c, ctx := newCluster(t, "a"), t.Context()
	c.started(c.Add(ctx, "late", membership.WithKey("running")))
	for i := range maxOutcomes + 2 {
		c.started(c.Add(ctx, "a", membership.WithKey(fmt.Sprint(i)), membership.WithReason(strings.Repeat("r", 100))))
	}
	for range 2 {
		all, err := c.Operations(ctx)
		c.must(err)
		if len(all) != maxOutcomes+1 || all[0].Key != "running" || all[1].Key != "2" || all[maxOutcomes].Key != fmt.Sprint(maxOutcomes+1) {
			t.Fatalf("%d are listed, starting with %+v", len(all), all[:2])
		}
		if _, err := c.Operation(ctx, "1"); !errors.Is(err, membership.ErrUnknownOperation) {
			t.Errorf("got %v", err)
		}
		c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))
	}
}

func TestRepeatsOfAStuckRequestCannotBarTheWayOut(t *testing.T) {
	c, ctx := newCluster(t, "a"), t.Context()
	for range maxRunning {
		c.started(c.Add(ctx, "b"))
	}
	if _, err := c.Add(ctx, "b"); !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("got %v", err)
	}
	c.started(c.Add(ctx, "c"))
	c.must(c.started(c.Add(ctx, "a")).Wait(ctx))
	c.must(c.started(c.Remove(ctx, "b")).Wait(ctx))
	if n := len(c.state().running); n != 1 {
		t.Errorf("%d operations run", n)
	}
}

func TestPolicyIsStored(t *testing.T) {
	c, want := newCluster(t, "a"), membership.Policy{Open: true, Voters: 5, DeadAfter: time.Minute, RemoveAfter: time.Hour}
	c.must(c.SetPolicy(t.Context(), want))
	if got, err := c.Policy(t.Context(), membership.Stale()); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}
