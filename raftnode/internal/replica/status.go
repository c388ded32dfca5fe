package replica

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// Status is a replica's place in Raft, and its applier's progress.
type Status struct {
	core.Status
	Applied uint64
	// Time is the cluster time of the last entry applied.
	Time          rsm.Time
	SlowApplies   uint64
	LastSlowApply string
}

// Status never blocks for long.
func (r *Replica) Status() Status {
	r.status.mu.Lock()
	s, progress := Status{Status: r.status.latest}, &r.applier.Progress
	r.status.mu.Unlock()
	s.Applied = r.state.Applied().Index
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

// LeaderChanged returns a channel that is closed when Leader, CutOff, Stalled or Suspended next
// changes in the [Status].
func (r *Replica) LeaderChanged() <-chan struct{} { return r.status.changed.Changed() }

// Serving returns a context that ends when the replica stops or is suspended. Its cause is the
// error for a call.
func (r *Replica) Serving() context.Context {
	serving, _ := r.status.contexts()
	return serving
}

var errCutOff = rsm.Errorf(rsm.ErrInterrupted, "this node has lost touch with the leader")

// statusBoard publishes the core's status to other goroutines.
type statusBoard struct {
	changed rsm.Signal
	current atomic.Pointer[periods]

	mu     sync.Mutex // It guards latest.
	latest core.Status
}

// periods has the contexts with which callers wait for a change of status. Each is the child of
// the one before. Serving ends with a suspension, and connected when the replica is cut off.
type periods struct {
	life, serving, connected context.Context //nolint:containedctx // They are only ever waited on.
	suspend, cutOff          context.CancelCauseFunc
}

// open begins a period of serving.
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

// publish is called only by the loop.
func (b *statusBoard) publish(s core.Status) {
	old := b.latest
	suspended, wasSuspended := s.Suspended != nil, old.Suspended != nil
	if p := b.current.Load(); suspended {
		p.suspend(s.Suspended)
	} else if wasSuspended {
		b.open(p.life)
	} else if old.CutOff && !s.CutOff {
		b.connect(*p)
	}
	if s.CutOff {
		b.current.Load().cutOff(errCutOff)
	}
	b.mu.Lock()
	b.latest = s
	b.mu.Unlock()
	if s.Leader != old.Leader || s.CutOff != old.CutOff || s.Stalled != old.Stalled || suspended != wasSuspended {
		b.changed.Notify()
	}
}

// HealthBoard holds the latest [rsm.Health]. It may outlive a replica and serve the next. The zero
// value is ready.
type HealthBoard struct {
	health  atomic.Pointer[rsm.Health]
	changed rsm.Signal
}

// Latest is an [rsm.HealthSource].
func (b *HealthBoard) Latest() (rsm.Health, <-chan struct{}) {
	changed := b.changed.Changed()
	return *cmp.Or(b.health.Load(), &rsm.Health{}), changed
}

func (b *HealthBoard) publish(health rsm.Health) {
	b.health.Store(&health)
	b.changed.Notify()
}
