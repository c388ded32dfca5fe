package statefulset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/membership"
)

// goal is the members that a set calls for.
type goal struct {
	voters, learners []string
	// late lists the learners that are asked for one by one, after the rest. One request for all would
	// make every change of vote wait for them, and would hold the policy back for as long as one is absent.
	late []string
	// asked says that the cluster has this goal already, or one that is as good, except that it may
	// lack the late learners that are in unasked.
	asked   bool
	unasked []string
	// leftOut counts the pods that are past the cluster's limits.
	leftOut int
}

// pod is a pod as a roster shows it. Either half may be zero.
type pod struct {
	membership.Member
	target membership.Role
	// awaited says that a member waits for this one before it leaves.
	awaited bool
}

// present reports whether giving the pod a vote would need no wait.
func (p pod) present() bool { return p.Role == membership.Voter || p.Healthy }

// podsOf returns the set's pods by name, and the goal for the members that are not among them.
func podsOf(set statefulSet, roster membership.Roster) (pods map[string]pod, others goal) {
	pods = map[string]pod{}
	for _, m := range roster.Members {
		pods[key(m.Name)] = pod{Member: m}
	}
	for _, t := range roster.Goal {
		switch p := pods[key(t.Name)]; {
		case t.Role == 0: // It is to leave.
			for _, name := range t.After {
				p := pods[key(name)]
				p.awaited = true
				pods[key(name)] = p
			}
		case set.isPodName(t.Name):
			p.target = t.Role
			pods[key(t.Name)] = p
		case t.Role == membership.Voter:
			others.voters = append(others.voters, t.Name)
		default:
			others.learners = append(others.learners, t.Name)
		}
	}
	return pods, others
}

// wantedGoal returns the goal for a set that has replicas. It keeps the members that are not the
// set's pods, and moves as few votes as it can. If the policy has a number of voters, the policy
// goes on to choose among the pods, and any choice counts as asked.
//
// Votes normally move in one step, once every newcomer is there. Hurry says that voters which were
// scaled away cannot wait for that any longer, so only the pods that are present get a vote for now.
// Each pod decides that by its own clock, so while such voters remain, the others accept its goal.
func wantedGoal(set statefulSet, roster membership.Roster, policy membership.Policy, hurry bool) goal {
	pods, g := podsOf(set, roster)
	// So far g has the members that are not pods. The pods get the votes and the places that are left.
	votes := max(cmp.Or(policy.Voters, maxVoters)-len(g.voters), 0)
	names := set.pods(votes + maxLearners - len(g.learners))
	votes, g.leftOut = min(votes, len(names)), set.replicas-len(names)

	leaving := len(set.unwantedVoters(roster)) > 0
	byPolicy := policy.Voters != 0 && !leaving
	present := len(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !pods[name].present() }))
	onlyPresent := (hurry || byPolicy) && present+len(g.voters) > 0
	if onlyPresent {
		votes = min(votes, present)
	}
	// The votes go first to pods that are meant to vote already, then to voters, then to healthy pods.
	rank := map[bool]int{true: 0, false: 1}
	cost := func(p pod) []int {
		return []int{rank[!onlyPresent || p.present()], rank[p.target == membership.Voter], rank[p.Role == membership.Voter], rank[p.Healthy]}
	}
	slices.SortStableFunc(names, func(a, b string) int { return slices.Compare(cost(pods[a]), cost(pods[b])) })
	g.voters, g.learners = append(g.voters, names[:votes]...), append(g.learners, names[votes:]...)

	g.asked = true
	anyRole := !hurry && (leaving || byPolicy)
	for i, name := range names {
		switch p := pods[name]; {
		case i >= votes && (p.Role == 0 || hurry && p.awaited && !p.present()):
			if g.late = append(g.late, name); p.target == 0 {
				g.unasked = append(g.unasked, name)
			}
			g.asked = g.asked && p.target != membership.Voter && (!hurry || !p.awaited)
		default:
			g.asked = g.asked && p.target != 0 && (anyRole || (p.target == membership.Voter) == (i < votes))
		}
		delete(pods, name)
	}
	for _, p := range pods {
		g.asked = g.asked && p.target == 0
	}
	return g
}

func (g goal) String() string {
	list := func(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ", ") }
	if len(g.learners) == 0 {
		return "voters " + list(g.voters)
	}
	return fmt.Sprintf("voters %s; learners %s", list(g.voters), list(g.learners))
}

// reached reports whether the members are as the roster's goal asks.
func reached(roster membership.Roster) bool {
	return !roster.Joint && slices.EqualFunc(roster.Members, roster.Goal, func(m membership.Member, t membership.Target) bool {
		return m.Name == t.Name && m.Role == t.Role
	})
}

// presentGoal returns the goal that the cluster has now.
func presentGoal(roster membership.Roster) (g goal) {
	for _, t := range roster.Goal {
		switch t.Role {
		case membership.Voter:
			g.voters = append(g.voters, t.Name)
		case membership.Learner:
			g.learners = append(g.learners, t.Name)
		}
	}
	return g
}
