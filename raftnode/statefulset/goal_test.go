package statefulset

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/membership"
)

// rosterOf reads a list of members. Each is a name and then, after a colon, letters for how it
// differs from a healthy voter that is to stay: a learner (l), down (d), to vote (v), to leave (x),
// waiting for a newcomer (w), in only one half of a joint configuration (j).
func rosterOf(text string) (roster membership.Roster) {
	for entry := range strings.FieldsSeq(text) {
		name, marks, _ := strings.Cut(entry, ":")
		m := membership.Member{Name: name, Role: membership.Voter, Healthy: !strings.Contains(marks, "d")}
		if strings.Contains(marks, "l") {
			m.Role = membership.Learner
		}
		target := membership.Target{Name: name, Role: m.Role}
		if strings.Contains(marks, "v") {
			target.Role = membership.Voter
		} else if strings.Contains(marks, "x") {
			target.Role = 0
		}
		if strings.Contains(marks, "w") {
			target.After = []string{"newcomer"}
		}
		roster.Joint = roster.Joint || strings.Contains(marks, "j")
		roster.Members, roster.Goal = append(roster.Members, m), append(roster.Goal, target)
	}
	return roster
}

func TestWantedGoal(t *testing.T) {
	for _, c := range []struct {
		name, roster            string
		first, replicas, voters int
		want                    string
		asked                   bool
	}{
		{"settled, in any spelling", "Q-0 q-1.", 0, 2, 0, "voters q-0, q-1", true},
		{"up", "q-0", 0, 3, 0, "voters q-0, q-1, q-2", false},
		{"down", "q-0 q-1 q-2", 0, 1, 0, "voters q-0", false},
		{"overtaken", "q-0 q-1:x", 0, 3, 0, "voters q-0, q-1, q-2", false},
		{"demoted by hand", "q-0 q-1:l", 0, 2, 0, "voters q-0, q-1", false},
		{"other ordinals", "q-0 q-1", 1, 2, 0, "voters q-1, q-2", false},
		{"past nine", "q-0", 0, 10, 0, "voters q-0, q-1, q-2, q-3, q-4, q-5, q-6, q-7, q-8; learners q-9", false},
		{"the policy's choice stands", "q-0:l q-1 q-2:l", 0, 3, 2, "voters q-0, q-1; learners q-2", true},
		{"a vote goes to a healthy learner", "q-0:ld q-1:l q-2 q-3", 0, 3, 2, "voters q-1, q-2; learners q-0", false},
		{"others stay, and count", "q-0 q-01 q-1:l q-2:l q-x:l far:x", 0, 3, 3, "voters q-0, q-01, q-1; learners q-2, q-x", true},
		{"newcomers are left to the policy to promote", "q-0", 0, 3, 3, "voters q-0; learners q-1, q-2", true},
		{"another pod's hurried goal stands", "q-0:ld q-1 q-2:x", 0, 2, 0, "voters q-0, q-1", true},
	} {
		g := wantedGoal(statefulSet{name: "q", first: c.first, replicas: c.replicas}, rosterOf(c.roster), membership.Policy{Voters: c.voters}, false)
		if g.String() != c.want || g.asked != c.asked {
			t.Errorf("%s: the goal is %v, and asked is %t", c.name, g, g.asked)
		}
	}
}

func TestClusterAcceptsTheGoalForAnyNumberOfReplicas(t *testing.T) {
	run(t, 1, func(t *testing.T, w *world) {
		w.found("q-0")
		w.scale(1 << 30)
		w.awaitEvent("the cluster is at its limit of 32 learners")
		if roster, err := w.Node("q-0").Members().List(t.Context()); err != nil || len(roster.Goal) != maxVoters+maxLearners {
			t.Errorf("the goal is %v: %v", roster.Goal, err)
		}
	})
}
