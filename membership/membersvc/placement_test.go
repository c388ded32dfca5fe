package membersvc

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// zonedCluster has the voters a and b in the east, c in the west and d in no zone. D leads.
func zonedCluster(t *testing.T, policy membership.Policy) *cluster {
	t.Helper()
	c := newCluster(t, "a", "b", "c", "d")
	for name, zone := range map[string]string{"a": "East", "b": "east", "c": "west"} {
		c.disks[name].Zone = zone
		c.must(c.admit(c.disks[name]))
	}
	c.elect(4)
	c.must(c.SetPolicy(t.Context(), policy))
	return c
}

// untilTransfer steps the leader's task twice in each election timeout, and returns after how many of
// those it asks for a transfer, which fails. It returns -1 if it has not after limit timeouts.
func (c *cluster) untilTransfer(limit int) int {
	for began := time.Now(); time.Since(began) <= time.Duration(limit)*electionTimeout; time.Sleep(electionTimeout / 2) {
		c.planner.placer.observe(c.moment())
		for {
			request, err := c.planner.next(c.moment(), c.state())
			if c.must(err); request == nil {
				break
			} else if request.TransferTo != 0 {
				return int(time.Since(began) / electionTimeout)
			}
			_, err = c.conn.Propose(context.Background(), rsm.Command{Service: rsm.Membership, Body: request.Command})
			c.must(err)
		}
	}
	return -1
}

func TestPrioritiesFollowTheListsInAnySpelling(t *testing.T) {
	c := zonedCluster(t, membership.Policy{})
	id := strings.ToUpper(c.state().member("b").id.String())
	c.must(c.SetPolicy(t.Context(), membership.Policy{LeaderMembers: " D. ,, {" + id + "}", LeaderZones: "WEST, east", LastResort: "A"}))
	if got, want := c.roster().Priorities(), (rsm.Priorities{4: 4, 2: 3, 3: 2, 1: rsm.LastResort}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	roster, err := c.List(t.Context())
	if p := roster.Placement; err != nil || !slices.Equal(p.Preferred, []string{"d", "b", "c"}) || !slices.Equal(p.LastResort, []string{"a"}) || p.Unmet != "" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestBadPreferenceIsRefusedWithItsCause(t *testing.T) {
	c := zonedCluster(t, membership.Policy{})
	c.started(c.Add(t.Context(), "coming"))
	for policy, want := range map[protocol.Policy]error{
		{LeaderMembers: "a", LastResort: "A."}:  rsm.ErrInvalid,
		{LastResort: "a\u200b"}:                 membership.ErrBadName,
		{LeaderZones: "e\x00"}:                  rsm.ErrInvalid,
		{LeaderZones: strings.Repeat("z,", 42)}: rsm.ErrLimit,
		{LeaderMembers: "a b"}:                  membership.ErrUnknownMember,
		{LastResort: "east"}:                    membership.ErrUnknownMember,
		{LastResort: "Coming"}:                  nil,
		{LastResort: "anyone", Open: true}:      nil,
		{LeaderZones: "north"}:                  nil, // The newcomer may be there.
	} {
		err := checkPreference(policy)
		if err == nil {
			err = c.state().checkMatches(policy)
		}
		if !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", policy, err, want)
		}
	}
}

func TestPreferenceForAMemberThatHasLeftIsKeptAndReported(t *testing.T) {
	c := zonedCluster(t, membership.Policy{LeaderZones: "west", LastResort: "c"})
	c.started(c.Remove(t.Context(), "c"))
	c.run()
	c.must(c.state().checkMatches(c.state().policy))
	if unmet := c.state().placement(c.moment().Health).Unmet; !strings.Contains(unmet, `the zone "west"`) || !strings.Contains(unmet, `names "c"`) {
		t.Errorf("got %q", unmet)
	}
}

func TestLeadershipMovesOnlyToABetterVoterThatCanServe(t *testing.T) {
	fit := rsm.Progress{Answering: true, CaughtUp: true}
	for _, test := range []struct {
		policy membership.Policy
		a      rsm.Progress
		want   rsm.Seat
	}{
		{membership.Policy{}, fit, 0},
		{membership.Policy{LeaderMembers: "d,a"}, fit, 0},
		{membership.Policy{LastResort: "a"}, fit, 0},
		{membership.Policy{LeaderMembers: "a,c"}, fit, 1},
		{membership.Policy{LeaderMembers: "a,c"}, rsm.Progress{Answering: true}, 3},
		{membership.Policy{LeaderZones: "east"}, rsm.Progress{Answering: true, CaughtUp: true, Stopping: true}, 2},
		{membership.Policy{LeaderMembers: "a"}, rsm.Progress{Answering: true, CaughtUp: true, Unreached: 1}, 0},
		{membership.Policy{LastResort: "b,c,d"}, rsm.Progress{Answering: true, CaughtUp: true, Unreached: 1}, 1},
		{membership.Policy{LastResort: "b,c,d"}, rsm.Progress{Answering: true, CaughtUp: true, Unreached: 2}, 0},
	} {
		h := rsm.Health{Leader: 4, Seats: map[rsm.Seat]rsm.Progress{1: test.a, 2: fit, 3: fit, 4: fit}}
		var got rsm.Seat
		if st := zonedCluster(t, test.policy).state().betterLeader(h, func(rsm.Seat) int { return firstHoldDown }); st != nil {
			got = st.id
		}
		if got != test.want {
			t.Errorf("under %+v, with a at %+v: got seat %d, want %d", test.policy, test.a, got, test.want)
		}
	}
}

func TestHoldDownDoublesUntilLeadershipIsKept(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := zonedCluster(t, membership.Policy{LeaderMembers: "a"})
		want := func(when string, timeouts int) {
			t.Helper()
			if got := c.untilTransfer(400); got != timeouts {
				t.Errorf("%s: a transfer after %d election timeouts, want %d", when, got, timeouts)
			}
		}
		for _, timeouts := range []int{5, 10, 20, 40, 80, 160, 320, 320} {
			want("while transfers fail", timeouts)
		}
		c.elect(1)
		c.planner.began = time.Now()
		c.untilTransfer(provenLeadership - 1)
		c.elect(2)
		want("after a term that was too short", 320)

		c.elect(1)
		c.planner.began = time.Now()
		c.untilTransfer(provenLeadership)
		c.elect(2)
		want("after a long term", 5)

		c.must(c.SetPolicy(t.Context(), membership.Policy{LeaderMembers: "a", LastResort: "c"}))
		want("after a change of the lists", 5)
	})
}

func TestMemberThatKeepsFailingIsNeverHandedLeadership(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := zonedCluster(t, membership.Policy{LeaderMembers: "a"})
		for _, a := range []ailment{{down: true}, {lagging: true}, {down: true}} {
			c.ail(1, ailment{})
			transferred := c.untilTransfer(firstHoldDown-1) >= 0
			if c.ail(1, a); transferred || c.untilTransfer(0) >= 0 {
				t.Fatal("it was handed leadership")
			}
		}
		if c.ail(1, ailment{stuckAt: c.state().index}); c.untilTransfer(2*firstHoldDown) >= 0 {
			t.Error("it was handed leadership, though it applies nothing")
		}
	})
}

func TestPreferenceWaitsForANewcomerButNotForABlockedOperation(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := zonedCluster(t, membership.Policy{LeaderMembers: "a"})
		c.started(c.Add(t.Context(), "e"))
		if got := c.untilTransfer(400); got != firstHoldDown {
			t.Errorf("with a newcomer that has not started: %d", got)
		}
		c.ail(5, ailment{lagging: true})
		c.must(c.join("e"))
		if got := c.untilTransfer(400); got != 320 {
			t.Errorf("with a newcomer that never catches up: %d", got)
		}
		c.started(c.Replace(t.Context(), "a", "f"))
		if got := c.untilTransfer(400); got != -1 {
			t.Errorf("to a member that is to leave: %d", got)
		}
	})
}

func TestLeavingLeaderPassesOverALastResort(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.must(c.SetPolicy(t.Context(), membership.Policy{LastResort: "b"}))
	c.ail(3, ailment{stuckAt: c.state().index})
	c.started(c.Remove(t.Context(), "a"))
	if c.step() {
		t.Errorf("it did not wait for the better voter to store the request: %q", c.taken())
	}
	c.ail(3, ailment{})
	c.run()
	c.started(c.Replace(t.Context(), "c", "d")) // Only the last resort stays.
	c.must(c.join("d"))
	c.run()
	if steps := strings.Join(c.taken(), "; "); strings.Contains(steps, "leadership to b") || c.leader != 4 {
		t.Errorf("got %s", steps)
	}
}

func TestPolicyGivesThePreferredMemberAVote(t *testing.T) {
	for _, policy := range []membership.Policy{{Voters: 3}, {}} {
		c := newCluster(t, "a", "b", "c")
		c.started(c.Add(t.Context(), "aa", membership.AsLearner()))
		c.must(c.join("aa"))
		c.run()
		policy.DeadAfter, policy.LeaderMembers = time.Minute, "c"
		c.must(c.SetPolicy(t.Context(), policy))
		c.ail(3, ailment{down: true, silence: time.Hour})
		if c.run(); c.state().member("c").votes() {
			t.Fatalf("%+v: a dead member keeps its vote", policy)
		}
		c.ail(3, ailment{})
		c.run()
		if voters := c.state().configuration().Voters; len(voters) != 3 || !slices.Contains(voters, 3) || policy.Voters == 0 && slices.Contains(voters, 4) {
			t.Errorf("%+v: the voters are %v", policy, voters)
		}
	}
}
