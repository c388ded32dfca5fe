package statefulset

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/supervisor"
)

// A pod reads the API every busyInterval if it leads, is not ready or is stopping, and otherwise
// every idleInterval.
const (
	busyInterval = time.Second
	idleInterval = 5 * time.Second
)

// runner is the state of [podSupervisor.Run].
type runner struct {
	*podSupervisor
	node supervisor.Node
	// The record is the ConfigMap that holds the cluster's ID. Recorded is what it last held, or zero.
	// Confirmed says that it has matched the data directory's ID at some time in this run.
	recorded  uuid.UUID
	confirmed bool
	// cleanedUp says that [runner.cleanUp] has succeeded since the node last became ready.
	cleanedUp bool
	// failing says that the last round had an error from the API.
	failing bool
	// leavingSince is since when this pod has seen voters that were scaled away, or zero.
	leavingSince time.Time
	topics       topics
}

// Run implements [supervisor.Supervisor].
func (p *podSupervisor) Run(ctx context.Context, node supervisor.Node) error {
	r := &runner{podSupervisor: p, node: node}
	for ctx.Err() == nil {
		if err := r.round(ctx); err != nil {
			return err
		}
		r.pause(ctx)
	}
	return nil
}

// pause waits for the next round. That comes early if the node's condition changes, so that a new
// cluster is recorded at once and a new leader takes over the work.
func (r *runner) pause(ctx context.Context) {
	const checkInterval = 100 * time.Millisecond
	for began := time.Now(); ; {
		select {
		case <-time.After(checkInterval):
		case <-r.wake:
			return
		case <-ctx.Done():
			return
		}
		c, interval := r.node.Condition(), idleInterval
		switch {
		case c.Cluster != uuid.Nil && r.recorded == uuid.Nil && !r.failing:
			return
		case c.Leads || c.WaitingFor != "" || r.isStopping() || !r.cleanedUp:
			interval = busyInterval
		}
		if time.Since(began) >= interval {
			return
		}
	}
}

// round reads the API, acts on what it has read, and reports. It fails only if the node must stop.
func (r *runner) round(ctx context.Context) error {
	c := r.node.Condition()
	r.cleanUp(ctx, c)
	var s situation
	set, err := r.read(ctx, c, &s)
	if err != nil {
		return err
	}
	if set.uid != "" {
		r.reconcile(ctx, set, &s)
		r.announce(ctx, set, &s)
	}
	if ctx.Err() == nil {
		r.warn(s)
	}
	return nil
}

// situation collects what one round finds.
type situation struct {
	// failure is the first error from the API.
	failure error
	// advice lists what an operator should correct.
	advice []string
	// change is the state of the latest change of members, if this pod is to report it.
	change notice
}

// check keeps err if it is the round's first failure, and reports whether it is nil.
func (s *situation) check(err error) (ok bool) {
	if s.failure == nil {
		s.failure = err
	}
	return err == nil
}

// read reads the set, the record and the pods, and tells the node which cluster to join or found.
// The set that it returns has no UID if it could not be read, or does not exist. It fails only if the
// node has started on a directory of another cluster than the recorded one.
func (r *runner) read(ctx context.Context, c supervisor.Condition, s *situation) (statefulSet, error) {
	began := time.Now()
	set, err := r.api.readSet(ctx)
	r.with(func() {
		if r.view.setAt = (time.Time{}); err == nil {
			r.view.set, r.view.setAt = set, began
		}
	})
	d := fsm.Directions{Obstacle: fmt.Sprintf("StatefulSet %s to exist in namespace %s, and to have replicas", r.api.name, r.api.namespace)}
	if s.check(err) {
		s.advice = set.advice()
		if s.check(r.syncRecord(ctx, c.Cluster)) {
			d.Founders = set.founders()
		}
		if !set.deleted && (c.WaitingFor != "" || r.isStopping()) {
			d.Addresses, err = r.readAddresses(ctx, set)
			s.check(err)
		}
	}
	if s.failure != nil {
		d.Obstacle = "the Kubernetes API to say whether there is a cluster"
	}
	if d.Recorded = r.recorded; d.Recorded != uuid.Nil {
		d.IfLost = fmt.Sprintf("if its voters have no pods, scale up; if every volume is lost, restore a backup, "+
			"or delete ConfigMap %s to found an empty cluster", r.api.recordName())
	}
	r.node.Direct(d)

	if c.Cluster == uuid.Nil || r.recorded == uuid.Nil || r.recorded == c.Cluster {
		return set, nil
	}
	mismatch := fmt.Sprintf("this pod's volume belongs to the cluster %s, but ConfigMap %s has %s", c.Cluster, r.api.recordName(), r.recorded)
	if !r.confirmed {
		return set, rsm.Errorf(raftnode.ErrForeignDir, "%s; delete the volume if it is left from an earlier cluster, or else the ConfigMap", mismatch)
	}
	s.advice = append(s.advice, mismatch+", so the members stay as they are; delete the ConfigMap, or the pods will not start again")
	return set, nil
}

// syncRecord reads the record. If there is none, it records the directory's cluster, if any.
func (r *runner) syncRecord(ctx context.Context, own uuid.UUID) error {
	id, err := r.api.readRecord(ctx)
	if err != nil {
		return err
	}
	if r.recorded = id; id == uuid.Nil && own != uuid.Nil {
		if err := r.api.writeRecord(ctx, own); err != nil {
			return err
		}
		r.recorded = own
		r.node.Logger.Info("recorded the cluster's ID in Kubernetes", "configmap", r.api.recordName(), "id", own)
	}
	r.confirmed = r.confirmed || own != uuid.Nil && r.recorded == own
	return nil
}

// readAddresses returns the other pods' addresses, and notes this pod's metadata.
func (r *runner) readAddresses(ctx context.Context, set statefulSet) (addresses []string, _ error) {
	pods, err := r.api.readPods(ctx, set)
	_, port, _ := net.SplitHostPort(r.node.Address)
	for _, p := range pods {
		if p.Metadata.Name == r.pod {
			r.with(func() { r.view.pod = p.Metadata })
		} else if p.Status.PodIP != "" {
			addresses = append(addresses, net.JoinHostPort(p.Status.PodIP, port))
		}
	}
	return addresses, err
}

// cleanUp deletes, once the node is ready, what earlier runs of this pod have left: its key in the
// queue of stopping pods, and the data from before it was scaled away.
func (r *runner) cleanUp(ctx context.Context, c supervisor.Condition) {
	if c.WaitingFor != "" {
		r.cleanedUp = false
	} else if !r.cleanedUp {
		ctx, cancel := r.clusterContext(ctx)
		defer cancel()
		r.cleanedUp = r.leaveQueue(ctx) == nil
		if err := r.node.PurgeRemoved(); err != nil {
			r.node.Logger.Warn("the data from before this pod was scaled away is not all deleted", "reason", err.Error())
		}
	}
}

// clusterContext limits the calls on the cluster, so that none acts on an old reading of the set.
func (r *runner) clusterContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(2*r.node.ElectionTimeout, time.Second))
}

// warn sets the node's warning, and logs a change of it. Of a run of failures, only the first is logged.
func (r *runner) warn(s situation) {
	all := s.advice
	if s.failure != nil {
		all = append(all, fmt.Sprintf("the Kubernetes API does not serve this pod, so scaling may have no effect, and the cluster serves on: %v", s.failure))
	}
	warning, old := strings.Join(all, "; "), r.Warning()
	r.with(func() { r.warning = warning })
	switch {
	case warning == old || r.failing && s.failure != nil:
	case warning == "":
		r.node.Logger.Info("following the StatefulSet again")
	default:
		r.node.Logger.Warn("cannot follow the StatefulSet as it is", "reason", warning)
	}
	r.failing = s.failure != nil
}
