package enroll

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// Parts are the parts of the node that an [Enroller] uses.
type Parts struct {
	Store   *storage.Store
	Members *membersvc.Service
	Health  rsm.HealthSource
	Network transport.Network
	Logger  *slog.Logger
	// Changed is notified when the result of [Enroller.Report] changes.
	Changed *rsm.Signal
}

// Replica is what an [Enroller] needs of the node's Raft replica.
type Replica interface {
	rsm.Conn
	// Barrier returns once every entry that was committed before the call has been applied.
	Barrier(ctx context.Context) error
	// Leader returns the leader's seat, or zero while none is known. CutOff is true once none has
	// been known for an election timeout.
	Leader() (leader rsm.Seat, cutOff bool)
	// Serving returns a context that has ended if the replica is suspended or has stopped.
	Serving() context.Context
	// LeaderChanged returns a channel that is closed when Leader's results or the suspension next change.
	LeaderChanged() <-chan struct{}
}

// Enroller runs the state machine of package fsm, which gets a node into its cluster and keeps it
// there, and does that machine's I/O. It lasts as long as its node. Its methods are safe for
// concurrent use, but only one job that writes to the directory may run at a time: see [fsm.Job].
//
// It has no goroutine of its own. Whichever goroutine has an event steps the state machine under
// mu. Each call that the machine makes runs in a new goroutine, which belongs to the call's job:
// the method that started the job waits for those goroutines before it returns.
type Enroller struct {
	parts Parts

	mu       sync.Mutex // Guards the fields below. It is never held during I/O.
	fsm      *fsm.Enrollment
	tasks    map[fsm.TaskID]*task
	lastTask fsm.TaskID
	// The replica and the mesh are nil except during Serve.
	replica Replica
	mesh    *transport.Mesh
}

// task is the Enroller's record of one running [fsm.Job].
type task struct {
	ctx        context.Context //nolint:containedctx // Calls start on other goroutines than the job's.
	replica    Replica         // The replica when the job started. A job never moves to a later one.
	goroutines sync.WaitGroup
	found      chan string
	done       chan fsm.Done
}

// New returns the enroller of a process that has just started.
func New(config fsm.Config, parts Parts) *Enroller {
	e := &Enroller{parts: parts, tasks: map[fsm.TaskID]*task{}}
	e.fsm = fsm.New(config, time.Now(), e.local())
	return e
}

// local reads the node's state from memory. The caller holds mu.
func (e *Enroller) local() fsm.Local {
	store := e.parts.Store
	local := fsm.Local{Identity: store.Identity(), Damage: store.Damage(), Applied: store.State().Applied().Index}
	local.Roster, _ = e.parts.Members.Roster()
	local.Health, _ = e.parts.Health()
	if e.mesh != nil {
		local.Serving, local.Peers = true, e.mesh.Known()
	}
	return local
}

// step passes an event to the state machine, and carries out the effects.
func (e *Enroller) step(event fsm.Event) {
	e.mu.Lock()
	if start, ok := event.(fsm.Start); ok {
		e.tasks[start.Task].replica = e.replica
	}
	effects, mesh := e.fsm.Step(time.Now(), e.local(), event), e.mesh
	for _, effect := range effects {
		// A call starts under the lock, so that it cannot start after its job was cancelled.
		if call, ok := effect.(fsm.Call); ok {
			t := e.tasks[call.Task]
			t.goroutines.Go(func() { e.call(t, call) })
		}
	}
	e.mu.Unlock()

	for _, effect := range effects {
		switch effect := effect.(type) {
		case fsm.Greet:
			mesh.Greet(effect.Seat, effect.Address)
		case fsm.Log:
			e.parts.Logger.Log(context.Background(), effect.Level, effect.Message, effect.Args...)
		case fsm.Report:
			e.parts.Changed.Notify()
		case fsm.Done:
			if t := read(e, func() *task { return e.tasks[effect.Task] }); t != nil {
				t.done <- effect
			}
		}
	}
}

func read[T any](e *Enroller, get func() T) T {
	e.mu.Lock()
	defer e.mu.Unlock()
	return get()
}

// A source returns an event, and a channel that is closed when it has a newer one.
type source func() (fsm.Event, <-chan struct{})

// run runs a job until it is done, ctx ends, or yield returns false. Meanwhile it passes the
// sources' events to the state machine, each source's first one before the job starts.
func (e *Enroller) run(ctx context.Context, job fsm.Job, yield func(string) bool, sources ...source) fsm.Done {
	ctx, cancel := context.WithCancel(ctx)
	e.mu.Lock()
	e.lastTask++
	id, t := e.lastTask, &task{ctx: ctx, found: make(chan string), done: make(chan fsm.Done, 1)}
	e.tasks[id] = t
	e.mu.Unlock()
	defer func() {
		cancel()
		e.step(fsm.Cancel{Task: id})
		t.goroutines.Wait()
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.tasks, id)
	}()

	for _, next := range sources {
		event, changed := next()
		e.step(event)
		t.goroutines.Go(func() {
			for {
				select {
				case <-changed:
					event, changed = next()
					e.step(event)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	e.step(fsm.Start{Task: id, Job: job})
	for {
		select {
		case address := <-t.found:
			if !yield(address) {
				return fsm.Done{}
			}
		case done := <-t.done:
			return done
		case <-ctx.Done():
			return fsm.Done{Err: context.Cause(ctx)}
		}
	}
}

// Run runs a job until it is done or ctx ends. [fsm.Serve], [fsm.AnswerClaim] and
// [fsm.FindMembers] have methods of their own.
func (e *Enroller) Run(ctx context.Context, job fsm.Job) fsm.Done { return e.run(ctx, job, nil) }

// Serve runs [fsm.Serve] beside a running replica. It returns nil when ctx ends.
func (e *Enroller) Serve(ctx context.Context, replica Replica, mesh *transport.Mesh) error {
	e.attach(replica, mesh)
	defer e.attach(nil, nil)
	done := e.run(ctx, fsm.Serve{}, nil, func() (fsm.Event, <-chan struct{}) {
		changed := replica.LeaderChanged()
		leader, cutOff := replica.Leader()
		return fsm.LeaderChanged{Leader: leader, CutOff: cutOff, Suspended: replica.Serving().Err() != nil}, changed
	}, func() (fsm.Event, <-chan struct{}) {
		_, changed := e.parts.Members.Roster()
		return fsm.RosterChanged{}, changed
	})
	if ctx.Err() != nil {
		return nil
	}
	return done.Err
}

func (e *Enroller) attach(replica Replica, mesh *transport.Mesh) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.replica, e.mesh = replica, mesh
}

// AnswerClaim answers another node's request for a seat.
func (e *Enroller) AnswerClaim(ctx context.Context, request *wire.JoinRequest) *wire.JoinResponse {
	done := e.run(ctx, fsm.AnswerClaim{Request: request}, nil, func() (fsm.Event, <-chan struct{}) {
		_, changed := e.parts.Health()
		return fsm.HealthChanged{}, changed
	})
	if done.Err != nil {
		return &wire.JoinResponse{Failure: rsm.EncodeError(done.Err)}
	}
	return done.Response
}

// AnswerProbe answers another node's probe. See [fsm.Probed].
func (e *Enroller) AnswerProbe(by *wire.Standing) *wire.Standing {
	e.step(fsm.Probed{By: by})
	return read(e, e.fsm.ProbeAnswer)
}

// FindMembers yields the addresses at which a member of the node's cluster answers now.
func (e *Enroller) FindMembers(ctx context.Context) iter.Seq[string] {
	return func(yield func(string) bool) { e.run(ctx, fsm.FindMembers{}, yield) }
}

// Remember records servers' addresses, so that the node can find them after it loses its seat.
func (e *Enroller) Remember(servers []*wire.Server) { e.step(fsm.Learned{Servers: servers}) }

// Direct passes on a supervisor's directions.
func (e *Enroller) Direct(directions fsm.Directions) { e.step(directions) }

// Report returns the node's progress towards a seat and a leader.
func (e *Enroller) Report() fsm.Report { return read(e, e.fsm.Report) }

// Cluster returns what the node knows of its cluster, which may be only a name, or nothing.
func (e *Enroller) Cluster() *wire.Cluster { return read(e, e.fsm.Cluster) }

// Claim returns the node's name, address, IDs and versions.
func (e *Enroller) Claim() *wire.Claim { return read(e, e.fsm.Claim) }

// Hello returns the handshake with which a node that has a seat opens its streams.
func (e *Enroller) Hello() *wire.Hello { return read(e, e.fsm.Hello) }
