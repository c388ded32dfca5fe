package statefulset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/supervisor"
)

// Two pods that are told to stop together would each see the other as healthy. So each first puts a
// key, and counts those with earlier keys as stopped. A key outlives its process, until the pod is
// ready again or the key's lease ends. By then the member's health shows the truth.
const (
	queuePrefix = "quorate/stopping/"
	queueTTL    = time.Minute
)

// stopMargin is how much of its grace period a pod keeps for the shutdown itself, or a quarter if
// that is less. The last third of it is for closing the directory.
const stopMargin = 5 * time.Second

func margin(grace time.Duration) time.Duration { return min(stopMargin, grace/4) }

// grace returns the pod's grace period. It is zero if it is unknown, and the kubelet then ends the wait.
func (v view) grace() time.Duration {
	return cmp.Or(seconds(v.pod.DeletionGracePeriodSeconds), v.set.grace)
}

// AwaitStop implements [supervisor.Supervisor].
func (p *podSupervisor) AwaitStop(ctx context.Context, node supervisor.Node) (deadline time.Time, err error) {
	var began time.Time
	p.with(func() {
		p.stopping = cmp.Or(p.stopping, time.Now())
		began = p.stopping
	})
	rsm.Poke(p.wake)
	err = p.awaitTurn(ctx, node, began)
	p.with(func() {
		if grace := p.view.grace(); grace > 0 {
			deadline = began.Add(grace - margin(grace)/3)
		}
		p.stopBlocker = ""
	})
	return deadline, err
}

func (p *podSupervisor) awaitTurn(ctx context.Context, node supervisor.Node, began time.Time) error {
	w, logged := &stopWatch{pod: p.pod, node: node, answered: began}, ""
	for node.Condition().Seated {
		s := w.look(ctx)
		var v view
		p.with(func() { v = p.view })
		if s.waited = time.Since(began); !v.setAt.Before(began) {
			s.set = &v.set
		}
		blocker, grace := s.blocker(), v.grace()
		switch {
		case blocker == "":
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("the node stopped while it was waiting for %s: %w", blocker, context.Cause(ctx))
		case grace > 0 && s.waited >= grace-margin(grace):
			return fmt.Errorf("the pod's grace period of %v is ending, so the node stopped while it was waiting for %s", grace, blocker)
		case blocker != logged && s.waited >= firstGap:
			logged = blocker
			node.Logger.Warn("not stopping yet", "waiting_for", blocker)
		}
		p.with(func() { p.stopBlocker = blocker })
		rsm.Sleep(ctx, min(node.ElectionTimeout/10, 100*time.Millisecond))
	}
	return nil
}

// stopWatch reads the cluster for a pod that is stopping.
type stopWatch struct {
	pod      string
	node     supervisor.Node
	session  *lease.Session
	answered time.Time
}

// look returns the parts of a [stopState] that come from the cluster.
func (w *stopWatch) look(ctx context.Context) stopState {
	limit := max(w.node.ElectionTimeout, time.Second)
	asking, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	s := stopState{name: w.pod, electionTimeout: w.node.ElectionTimeout}
	// The queue is read first. A pod that has left it by then is in the roster as it is now.
	queue, err := w.joinQueue(asking)
	if s.queue = queue; err == nil {
		s.roster, err = w.node.Members.List(asking, membership.ServersOnly())
	}
	if err == nil {
		w.answered = time.Now()
		return s
	}
	s.unanswered = max(time.Since(w.answered), 1)
	if c := w.node.Condition(); c.HasLeader && !c.CutOff {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		s.roster, _ = w.node.Members.List(ctx, membership.ServersOnly(), membership.Stale()) // Without it, nobody is healthy.
	}
	return s
}

// joinQueue puts this pod in the queue, unless it is there, and returns the queue.
func (w *stopWatch) joinQueue(ctx context.Context) (queue []string, err error) {
	if w.session == nil || w.session.Err() != nil {
		if w.session, err = w.node.Leases.NewSession(ctx, queueTTL); err != nil {
			return nil, err
		}
	}
	for {
		entries, err := w.node.KV.List(ctx, queuePrefix)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(entries, func(e kv.Entry) bool { return e.Lease == w.session.ID() }) {
			slices.SortFunc(entries, func(a, b kv.Entry) int { return cmp.Compare(a.Revision, b.Revision) })
			for _, e := range entries {
				queue = append(queue, strings.TrimPrefix(e.Key, queuePrefix))
			}
			return queue, nil
		}
		if _, err := w.node.KV.Put(ctx, queuePrefix+w.pod, nil, kv.WithLease(w.session.ID())); err != nil {
			return nil, err
		}
	}
}

// leaveQueue deletes the key that an earlier process of this pod has left, if there is one.
func (r *runner) leaveQueue(ctx context.Context) error {
	entry, err := r.node.KV.Get(ctx, queuePrefix+r.pod)
	if errors.Is(err, kv.ErrNotFound) || r.isStopping() { // In the second case, the key may be this process's own.
		return nil
	}
	if err == nil {
		_, err = r.node.KV.Delete(ctx, entry.Key, kv.IfRevision(entry.Revision))
	}
	return err
}
