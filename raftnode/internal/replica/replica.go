package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/storage"
)

// ticksPerTimeout is the number of heartbeats in an election timeout.
const ticksPerTimeout = 10

// Config configures a [Replica].
type Config struct {
	Seat rsm.Seat
	// Name is the node's name, which its commands carry.
	Name            string
	Store           *storage.Store
	Services        map[rsm.ServiceID]rsm.Service
	ElectionTimeout time.Duration
	// Vet, if set, may refuse any command before this replica proposes it. It
	// runs on the caller's goroutine.
	Vet func(ctx context.Context, r *Replica, service rsm.ServiceID, command []byte) error
	// Retention says how much of the log is kept. Zero means the default.
	Retention Retention
	// WriteDelay, if set, says how long to wait before each write to the log.
	// Tests slow a disk down here, because a sleep under one of pebble's
	// mutexes would stop their clock.
	WriteDelay func() time.Duration
	// Trace, if set, is told of each command that goes into the digest, on the
	// applier's goroutine.
	Trace func(Applied)
	// NameOf, if set, returns a seat's name for an error, or "".
	NameOf func(rsm.Seat) string
	// Health is where the replica publishes what the leader observes.
	Health *HealthBoard
	// Meters, if set, is where it counts and times its work.
	Meters *Meters
	Logger *slog.Logger
}

// Peers is the way to the other seats.
type Peers interface {
	// Send never blocks. It reports false if it dropped the frame.
	Send(to rsm.Seat, frame *wire.Frame) bool
	SendSnapshot(ctx context.Context, to rsm.Seat, message []byte, state io.WriterTo) error
}

// Replica is one seat's copy of the log. It is an [rsm.Conn].
type Replica struct {
	config Config
	log    *storage.Log
	state  *storage.State
	order  []rsm.ServiceID // The services, sorted.
	peers  Peers           // Set by Run.

	outbox  *outbox
	reads   *readQueue
	applier *applier
	writer  *writer
	loop    *loop

	// inbox and errands lead to the loop. Wake says that the outbox or the
	// read queue has something new.
	inbox   chan delivery
	errands chan func(*loop)
	wake    chan struct{}
	terms   chan *term
	trims   chan uint64

	// leading is held while Lead runs, and stateMu while a query does. The
	// applier takes both to install a snapshot.
	leading chan struct{}
	stateMu sync.RWMutex

	// life ends when the replica stops, and its cause is what callers are told.
	life      context.Context //nolint:containedctx // It is only ever waited on.
	end       context.CancelCauseFunc
	admission atomic.Pointer[admission]

	now           atomic.Int64 // The stamp of the last entry applied.
	slowApplies   atomic.Uint64
	lastSlowApply atomic.Pointer[string]

	statusMu      sync.Mutex // Guards status and inTouch.
	status        Status
	inTouch       context.Context //nolint:containedctx // Ends once the leader has been lost for a while.
	leaderChanged rsm.Signal
}

// Status is a replica's place in Raft.
type Status struct {
	// Leader is zero while none is known.
	Leader                rsm.Seat
	Term, Commit, Applied uint64
	// CutOff means that no leader has been known for an election timeout.
	CutOff bool
	// Stalled means that the replica is behind, and has applied nothing for
	// two election timeouts.
	Stalled bool
	// Suspended, if set, is why the replica refuses every call.
	Suspended     error
	SlowApplies   uint64
	LastSlowApply string
	// Time is the stamp of the last entry applied.
	Time rsm.Time
}

// New loads the services from the store. The replica does nothing until Run.
func New(config Config) (*Replica, error) {
	if config.Retention == (Retention{}) {
		config.Retention = defaultRetention
	}
	if config.Meters == nil {
		config.Meters = new(Meters)
	}
	r := &Replica{
		config:  config,
		log:     config.Store.Log(),
		state:   config.Store.State(),
		order:   slices.Sorted(maps.Keys(config.Services)),
		inbox:   make(chan delivery, 64),
		errands: make(chan func(*loop), 64),
		wake:    make(chan struct{}, 1),
		terms:   make(chan *term, 1),
		trims:   make(chan uint64),
		leading: make(chan struct{}, 1),
	}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.admit()
	origin := rand.Uint64() //nolint:gosec // It must only differ from the others.
	r.outbox = newOutbox(origin, config.Name, r.wake, config.Logger)
	r.reads = &readQueue{wake: r.wake}
	r.writer = &writer{r: r, jobs: newQueue[writeJob]()}
	r.applier = &applier{r: r, jobs: newQueue[applyJob](), tx: rsm.Begin(r.state)}

	err := r.contain("start", func() (err error) {
		if err := r.applier.load(); err != nil {
			return err
		}
		r.loop, err = newLoop(r)
		return err
	})
	return r, err
}

// Run works until ctx ends or the replica cannot go on, and returns the reason.
// Calls that are still waiting then fail with it. Run may be called once.
func (r *Replica) Run(ctx context.Context, peers Peers) error {
	r.peers = peers
	group, groupCtx := errgroup.WithContext(ctx)
	start := func(name string, run func(context.Context) error) {
		group.Go(func() error { return r.contain(name, func() error { return run(groupCtx) }) })
	}
	r.loop.spawn = start
	start("raft", r.loop.run)
	start("write the log", r.writer.run)
	start("apply", r.applier.run)
	start("trim the log", r.runTrimmer)
	start("lead", r.runLeaders)

	<-groupCtx.Done()
	cause := context.Cause(groupCtx)
	if errors.Is(cause, ErrRolledBack) {
		cause = rsm.Mark(cause, rsm.ErrNotMember)
	} else if !errors.Is(cause, rsm.ErrClosed) && !errors.Is(cause, rsm.ErrRemoved) && !errors.Is(cause, rsm.ErrNotMember) {
		cause = rsm.Errorf(rsm.ErrClosed, "the node has stopped: %w", cause)
	}
	r.end(cause)
	r.outbox.close(cause)

	err := group.Wait()
	r.stateMu.Lock() // The last query must be over before the store is closed.
	defer r.stateMu.Unlock()
	r.config.Health.publish(rsm.Health{})
	if err != nil {
		return err
	}
	return cause
}

// contain is [contain], and blames the disk if that has failed. Raft panics when
// it cannot read the log, which would hide the cause behind a stack trace.
func (r *Replica) contain(what string, f func() error) error {
	err := contain(what, f)
	if err != nil {
		return cmp.Or(r.config.Store.Err(), err)
	}
	return nil
}

// contain runs f, and turns a panic in Raft or in a service into an error.
func contain(what string, f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s: panic: %v\n%s", what, p, debug.Stack())
			if cause, ok := p.(error); ok && errors.Is(cause, rsm.ErrMachineFailed) {
				err = rsm.Mark(err, rsm.ErrMachineFailed)
			}
		}
	}()
	if err := f(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// ask has the loop run errand, unless ctx or the replica ends first. It does
// not wait for the errand to run.
func (r *Replica) ask(ctx context.Context, errand func(*loop)) {
	select {
	case r.errands <- errand:
	case <-ctx.Done():
	case <-r.life.Done():
	}
}

// Status never blocks for long.
func (r *Replica) Status() Status {
	r.statusMu.Lock()
	defer r.statusMu.Unlock()
	s := r.status
	s.Applied = r.state.Applied().Index
	s.Commit, s.Suspended = max(s.Commit, s.Applied), r.suspended()
	s.SlowApplies, s.Time = r.slowApplies.Load(), rsm.Time(r.now.Load())
	if last := r.lastSlowApply.Load(); last != nil {
		s.LastSlowApply = *last
	}
	return s
}

// Leader returns the Leader and CutOff of the [Status].
func (r *Replica) Leader() (leader rsm.Seat, cutOff bool) {
	r.statusMu.Lock()
	defer r.statusMu.Unlock()
	return r.status.Leader, r.status.CutOff
}

// LeaderChanged returns a channel that is closed when Leader, CutOff, Stalled or
// Suspended next changes in the [Status].
func (r *Replica) LeaderChanged() <-chan struct{} { return r.leaderChanged.Changed() }

func (r *Replica) heartbeat() time.Duration { return r.config.ElectionTimeout / ticksPerTimeout }
