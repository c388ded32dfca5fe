package statefulset

import (
	"context"
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// reconcile asks the cluster for the members that the set calls for, unless that has been done. It
// compares the two as they are now, so a request that comes late, from a pod with an older reading,
// is reversed in the next round of any pod.
func (r *runner) reconcile(ctx context.Context, set statefulSet, s *situation) {
	ctx, cancel := r.clusterContext(ctx)
	defer cancel()
	c, members := r.node.Condition(), r.node.Members
	if c.CutOff {
		roster, _ := members.List(ctx, membership.ServersOnly(), membership.Stale()) // Without it there is no advice.
		if advice := set.strandedVoters(roster); advice != "" {
			s.advice = append(s.advice, advice)
		}
	}
	if !c.HasLeader || c.Cluster != r.recorded || set.wantsNoPods() {
		return
	}
	// If these fail, the node's status says why, and the next round tries again.
	policy, err := members.Policy(ctx)
	if err != nil {
		return
	}
	roster, err := members.List(ctx, membership.ServersOnly())
	if err != nil {
		return
	}
	g := wantedGoal(set, roster, policy)
	if g.leftOut > 0 {
		s.advice = append(s.advice, fmt.Sprintf("the cluster is at its limit of %d learners, so the last %d pods stay out of it", maxLearners, g.leftOut))
	}
	switch {
	case !g.asked:
		r.ask(ctx, set, g, s)
	case !c.Leads:
	case reached(roster):
		s.change = notice{scaled, fmt.Sprintf("the members follow %d replicas: %v", set.replicas, presentGoal(roster))}
	default:
		s.change = r.blockers(ctx)
	}
}

func (r *runner) ask(ctx context.Context, set statefulSet, g goal, s *situation) {
	reason := fmt.Sprintf("StatefulSet %s has %d replicas", set.name, set.replicas)
	switch _, err := r.node.Members.Set(ctx, g.voters, g.learners, membership.WithReason(reason)); {
	case err == nil:
		s.change = notice{scaling, fmt.Sprintf("%d replicas call for %v", set.replicas, g)}
	case rsm.IsRejection(err):
		s.advice = append(s.advice, fmt.Sprintf("the cluster refuses %v: %v", g, err))
	}
}

// blockers says what the running operations are waiting for.
func (r *runner) blockers(ctx context.Context) notice {
	operations, _ := r.node.Members.Operations(ctx) // Without them there is nothing to say.
	var waits []string
	for _, op := range operations {
		if op.State == membership.Running {
			waits = append(waits, fmt.Sprintf("the request to %s is waiting for %s", op.Request, op.WaitingFor))
		}
	}
	return notice{waiting, strings.Join(waits, "; ")}
}
