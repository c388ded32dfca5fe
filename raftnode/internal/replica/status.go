package replica

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// Status is a replica's Raft status, and its applier's progress.
type Status struct {
	core.Status
	// Applied and AppliedTerm are the index and the term of the last entry applied.
	Applied, AppliedTerm uint64
	// Time is the cluster time of the last entry applied.
	Time          rsm.Time
	SlowApplies   uint64
	LastSlowApply string
}

// Status returns the replica's current status. It does not wait for the disk or the network.
func (r *Replica) Status() Status {
	r.status.mu.Lock()
	s, progress := Status{Status: r.status.latest}, &r.applier.Progress
	r.status.mu.Unlock()
	applied := r.state.Applied()
	s.Applied, s.AppliedTerm = applied.Index, applied.Term
	s.Commit, s.Time, s.SlowApplies = max(s.Commit, s.Applied), rsm.Time(progress.Time.Load()), progress.SlowSteps.Load()
	if last := progress.LastSlowStep.Load(); last != nil {
		s.LastSlowApply = *last
	}
	return s
}

// Leader returns the Leader and CutOff of the [Status].
func (r *Replica) Leader() (leader rsm.Seat, cutOff bool) {
	s := r.Status()
	return s.Leader, s.CutOff
}

// LeaderChanged returns a channel that is closed when Leader, Trouble or Suspended next
// changes in the [Status].
func (r *Replica) LeaderChanged() <-chan struct{} { return r.status.changed.Changed() }

// Serving returns a context that ends when the replica stops or is suspended. Its cause is the
// error with which calls should then fail.
func (r *Replica) Serving() context.Context {
	serving, _ := r.status.contexts()
	return serving
}

// Connected is like [Replica.Serving], and also ends when the replica loses touch with the leader.
func (r *Replica) Connected() context.Context {
	_, connected := r.status.contexts()
	return connected
}

var errCutOff = rsm.Errorf(rsm.ErrInterrupted, "this node has lost touch with the leader")

// statusBoard publishes the core's status to other goroutines.
type statusBoard struct {
	changed rsm.Signal
	current atomic.Pointer[periods]

	mu     sync.Mutex // It guards latest.
	latest core.Status
}

// periods has three nested contexts, with which callers wait for a change of status. Life ends when
// the replica stops. Serving also ends when it is suspended. Connected also ends when it has lost
// touch with the leader, in either direction.
type periods struct {
	life, serving, connected context.Context //nolint:containedctx // They are only ever waited on.
	suspend, cutOff          context.CancelCauseFunc
}

// open creates new serving and connected contexts, when the replica starts or its suspension ends.
func (b *statusBoard) open(life context.Context) {
	p := periods{life: life}
	p.serving, p.suspend = context.WithCancelCause(life)
	b.connect(p)
}

func (b *statusBoard) connect(p periods) {
	p.connected, p.cutOff = context.WithCancelCause(p.serving)
	b.current.Store(&p)
}

func (b *statusBoard) contexts() (serving, connected context.Context) {
	p := b.current.Load()
	return p.serving, p.connected
}

// publish stores the core's latest status, ends or renews the contexts that depend on it, and wakes
// those who wait for a change. Only the loop's goroutine calls it.
func (b *statusBoard) publish(s core.Status) {
	old := b.latest
	suspended, wasSuspended := s.Suspended != nil, old.Suspended != nil
	lost, wasLost := s.CutOff || s.Unheard, old.CutOff || old.Unheard
	if p := b.current.Load(); suspended {
		p.suspend(s.Suspended)
	} else if wasSuspended {
		b.open(p.life)
	} else if wasLost && !lost {
		b.connect(*p)
	}
	if lost {
		b.current.Load().cutOff(errCutOff)
	}
	b.mu.Lock()
	b.latest = s
	b.mu.Unlock()
	if s.Leader != old.Leader || s.Trouble != old.Trouble || suspended != wasSuspended {
		b.changed.Notify()
	}
}

// HealthBoard holds the latest [rsm.Health]. A node can keep one board for all the replicas that it
// runs in turn. The zero value is ready.
type HealthBoard struct {
	health, observed atomic.Pointer[rsm.Health]
	changed          rsm.Signal
}

// Latest returns the latest health, and a channel that is closed when it changes. It is an
// [rsm.HealthSource].
func (b *HealthBoard) Latest() (rsm.Health, <-chan struct{}) {
	changed := b.changed.Changed()
	return *cmp.Or(b.health.Load(), &rsm.Health{}), changed
}

// LastObserved returns the latest health that came from a leader, who may since have been lost.
func (b *HealthBoard) LastObserved() rsm.Health { return *cmp.Or(b.observed.Load(), &rsm.Health{}) }

func (b *HealthBoard) publish(health rsm.Health) {
	if health.Leader != 0 {
		b.observed.Store(&health)
	}
	b.health.Store(&health)
	b.changed.Notify()
}
