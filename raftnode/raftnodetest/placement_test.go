package raftnodetest

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
)

// foundWith founds a cluster of a, b and c, in which the given member leads, and then sets the policy.
func foundWith(c *Cluster, leader string, policy membership.Policy) {
	c.t.Helper()
	c.Found("a", "b", "c")
	m := c.Node(leader).Members()
	if err := errors.Join(m.Transfer(patient(c.t), leader), m.SetPolicy(patient(c.t), policy)); err != nil {
		c.t.Fatal(err)
	}
	time.Sleep(time.Second / 2)
}

// awaitLeader returns how long it takes until a member leads.
func awaitLeader(c *Cluster, name string) time.Duration {
	c.t.Helper()
	began := time.Now()
	c.Eventually(name+" to lead", func() bool { return c.Node(name).Status().State == raftnode.Leader })
	return time.Since(began)
}

func wantUnmet(c *Cluster, through, text string) {
	c.t.Helper()
	roster, err := c.Node(through).Members().List(patient(c.t))
	if verdict := c.Node(through).Status().Verdict; err != nil || !strings.Contains(roster.Placement.Unmet, text) || !strings.Contains(verdict, text) {
		c.t.Errorf("got %+v, %v and the verdict %q, want %q in both", roster.Placement, err, verdict, text)
	}
}

func TestLeadershipReturnsLaterEachTimeThatThePreferredMemberLosesIt(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		foundWith(c, "b", membership.Policy{LeaderMembers: "A."})
		awaitLeader(c, "a")
		for _, holdDown := range []time.Duration{10 * time.Second, 20 * time.Second} {
			c.Kill("a")
			// The count of transfers must outlast the leader that made them.
			if leader := c.Leader(); holdDown == 20*time.Second {
				if err := c.Node(leader).Members().Transfer(t.Context(), map[string]string{"b": "c", "c": "b"}[leader]); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(time.Second / 2)
			wantUnmet(c, "b", `"a" is not answering`)
			c.Start("a")
			if took := awaitLeader(c, "a"); took < holdDown || took > holdDown+2*time.Second {
				t.Errorf("leadership returned after %v, want %v", took, holdDown)
			}
		}
	})
}

func TestPreferredMemberThatCannotReachAVoterDoesNotTakeOver(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		foundWith(c, "b", membership.Policy{LeaderMembers: "a"})
		c.Cut("a", "c")
		term := c.Node("b").Status().Term
		if time.Sleep(8 * time.Second); c.Node("b").Status().Term != term {
			t.Error("there was an election")
		}
		wantUnmet(c, "c", `"a" cannot reach every voter`)
		c.Heal()
		awaitLeader(c, "a")
	})
}

func TestLastResortDoesNotFollowALeaderWhenAnotherCan(t *testing.T) {
	for how, lose := range map[string]func(*Cluster, string){
		"killed": (*Cluster).Kill, "crashed": (*Cluster).Crash, "shut down": (*Cluster).Stop,
		"demoted": func(c *Cluster, name string) { sure(c.Node(name).Members().Demote(patient(c.t), name)) },
	} {
		t.Run(how, func(t *testing.T) {
			Run(t, func(t *testing.T, c *Cluster) {
				foundWith(c, "c", membership.Policy{LastResort: "a"}) // By its seat, a would come first.
				term := c.Node("b").Status().Term
				lose(c, "c")
				if awaitLeader(c, "b"); c.Node("b").Status().Term != term+1 {
					t.Errorf("b leads in term %d, want %d", c.Node("b").Status().Term, term+1)
				}
			})
		})
	}
}

func TestLastResortWithTheLongestLogLeadsAtOnceAndHandsOver(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		foundWith(c, "c", membership.Policy{LastResort: "a"})
		c.Cut("c", "b")
		sure(c.Node("c").KV().Put(t.Context(), "k", nil))
		c.Crash("c")
		if took := awaitLeader(c, "a"); took > 4*time.Second {
			t.Errorf("it left the election to the others for %v", took)
		}
		if took := awaitLeader(c, "b"); took > 2*time.Second {
			t.Errorf("it led for %v", took)
		}
		if _, err := c.Node("b").KV().Get(t.Context(), "k"); err != nil {
			t.Error(err)
		}
	})
}

func TestNextInTheListFollowsAPreferredLeaderThatEnds(t *testing.T) {
	for _, lose := range []func(*Cluster, string){(*Cluster).Kill, (*Cluster).Stop} {
		Run(t, func(t *testing.T, c *Cluster) {
			foundWith(c, "a", membership.Policy{LeaderMembers: "a,c"})
			if p := sure(c.Client("app").Members().List(t.Context())).Placement; !slices.Equal(p.Preferred, []string{"a", "c"}) || p.Unmet != "" {
				t.Errorf("got %+v", p)
			}
			if lose(c, "a"); c.Leader() != "c" {
				t.Errorf("%s leads", c.Leader())
			}
		})
	}
}

func TestPreferenceIsKeptOutOfTheLogWhileAMemberHasProtocolOne(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.host("c").pretend = func(r *env.Env) { r.Protocol = 1 }
		foundWith(c, "a", membership.Policy{Open: true})
		err := c.Node("a").Members().SetPolicy(t.Context(), membership.Policy{LastResort: "b"})
		if !errors.Is(err, raftnode.ErrIncompatible) || !errors.Is(err, raftnode.ErrNotApplied) || !strings.Contains(err.Error(), `"c" has protocol 1`) {
			t.Errorf("got %v, want a refusal that names c", err)
		}
	})
}
