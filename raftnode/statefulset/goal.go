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
	// asked says that the cluster has this goal already, or one that is as good, so no request is needed.
	asked bool
	// leftOut counts the pods that are past the cluster's limits.
	leftOut int
}

// wantedGoal returns the goal for a set that has replicas. It keeps the members that are not the
// set's pods, and moves as few votes as it can. If the policy has a number of voters, the policy
// goes on to choose among the pods, and any choice counts as asked.
func wantedGoal(set statefulSet, roster membership.Roster, policy membership.Policy) (g goal) {
	roles := map[string]membership.Role{} // Of the pods that are in the present goal.
	for _, t := range roster.Goal {
		switch {
		case t.Role == 0: // It is to leave.
		case set.isPodName(t.Name):
			roles[key(t.Name)] = t.Role
		case t.Role == membership.Voter:
			g.voters = append(g.voters, t.Name)
		default:
			g.learners = append(g.learners, t.Name)
		}
	}
	// So far g has the members that are not pods. The pods get the votes and the places that are left.
	votes := max(cmp.Or(policy.Voters, maxVoters)-len(g.voters), 0)
	pods := set.pods(votes + maxLearners - len(g.learners))
	votes, g.leftOut = min(votes, len(pods)), set.replicas-len(pods)

	// The votes go first to pods that are meant to vote already, then to voters, then to healthy pods.
	members := map[string]membership.Member{}
	for _, m := range roster.Members {
		members[key(m.Name)] = m
	}
	rank := map[bool]int{true: 0, false: 1}
	cost := func(pod string) []int {
		return []int{rank[roles[pod] == membership.Voter], rank[members[pod].Role == membership.Voter], rank[members[pod].Healthy]}
	}
	slices.SortStableFunc(pods, func(a, b string) int { return slices.Compare(cost(a), cost(b)) })
	g.voters, g.learners = append(g.voters, pods[:votes]...), append(g.learners, pods[votes:]...)

	g.asked = len(roles) == len(pods)
	for i, pod := range pods {
		g.asked = g.asked && roles[pod] != 0 && (policy.Voters != 0 || (roles[pod] == membership.Voter) == (i < votes))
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
