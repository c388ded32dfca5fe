package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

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
	if r.leavingSince = cmp.Or(r.leavingSince, time.Now()); len(set.unwantedVoters(roster)) == 0 {
		r.leavingSince = time.Time{}
	}
	g := wantedGoal(set, roster, policy, !r.leavingSince.IsZero() && time.Since(r.leavingSince) >= set.grace/2)
	if g.leftOut > 0 {
		s.advice = append(s.advice, fmt.Sprintf("the cluster is at its limit of %d learners, so the last %d pods stay out of it", maxLearners, g.leftOut))
	}
	switch {
	case !g.asked || len(g.unasked) > 0:
		r.ask(ctx, set, g, s)
	case !c.Leads:
	case reached(roster):
		s.change = notice{scaled, fmt.Sprintf("the members follow %s: %v", set.size(), presentGoal(roster))}
	default:
		s.change = r.blockers(ctx)
	}
}

func (r *runner) ask(ctx context.Context, set statefulSet, g goal, s *situation) {
	reason, late := membership.WithReason(fmt.Sprintf("StatefulSet %s has %s", set.name, set.size())), g.unasked
	var err error
	if !g.asked {
		late = g.late
		learners := slices.DeleteFunc(slices.Clone(g.learners), func(name string) bool { return slices.Contains(late, name) })
		_, err = r.node.Members.Set(ctx, g.voters, learners, reason)
	}
	for _, name := range late {
		if err == nil {
			_, err = r.node.Members.Add(ctx, name, membership.AsLearner(), reason)
		}
	}
	switch {
	case err == nil:
		s.change = notice{scaling, fmt.Sprintf("the goal for %s is %v", set.size(), g)}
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
