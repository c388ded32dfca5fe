package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/storage"
)

// Config configures a [Replica].
type Config struct {
	Seat rsm.Seat
	// Name is the node's name, which its commands carry.
	Name            string
	Store           *storage.Store
	Services        rsm.Services
	ElectionTimeout time.Duration
	// Outside, if set, is as in [apply.Config].
	Outside *outside.Keeper
	// NameOf returns the name of the member that has a seat, for error messages, or "" if it is
	// unknown.
	NameOf func(rsm.Seat) string
	// Priorities is as in [core.Config].
	Priorities func() rsm.Priorities
	// Health is where the replica publishes what the leader observes.
	Health *HealthBoard
	// Meters is where the replica counts and times its work.
	Meters *Meters
	Logger *slog.Logger
	Env    env.Env
}

// Peers sends to the other seats.
type Peers interface {
	// Send and SendData never block. They report false if they dropped the frame. SendData is for
	// the frames that [core.Envelope] marks as data.
	Send(to rsm.Seat, frame *wire.Frame) bool
	SendData(to rsm.Seat, frame *wire.Frame) bool
	SendSnapshot(ctx context.Context, to rsm.Seat, message []byte, state io.WriterTo) error
}

// Replica is one seat's copy of the log. It is an [rsm.Conn] that proposes whatever it is given,
// so its caller must have inspected the command.
type Replica struct {
	config  Config
	log     *storage.Log
	state   *storage.State
	core    *core.Core     // Once Run has started, only the loop uses it.
	applier *apply.Applier // Only the applier's goroutine uses it, except for Progress.

	// inbox carries events, and calls carries callers' requests, to the goroutine that steps the
	// core.
	inbox chan core.Event
	calls *calls

	// leading is a lock that is held while the Lead method of the user's machine runs. StateMu is
	// read-locked while a query runs. The applier takes both to install a snapshot.
	leading chan struct{}
	stateMu sync.RWMutex

	// interludes carries work that the applier's goroutine does between two transactions.
	interludes chan func() error
	images     imageWriters

	// life ends when the replica stops, and its cause is the error that callers get.
	life   context.Context //nolint:containedctx // It is only ever waited on.
	end    context.CancelCauseFunc
	status statusBoard
}

// New loads the services from the store. The replica does nothing until Run. Ctx applies only to the
// loading.
func New(ctx context.Context, config Config) (*Replica, error) {
	r := &Replica{
		config: config, log: config.Store.Log(), state: config.Store.State(),
		inbox: make(chan core.Event, 128), calls: newCalls(), leading: make(chan struct{}, 1), interludes: make(chan func() error),
	}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.status.open(r.life)
	defer context.AfterFunc(ctx, func() { r.end(rsm.Mark(context.Cause(ctx), rsm.ErrClosed)) })()
	random := config.Env.NewRand()
	origin, applied := random.Uint64(), r.state.Applied()
	return r, r.contain("start", func() (err error) {
		applying := applierConfig(config, origin, r.post, func() bool { return r.life.Err() != nil })
		applying.Meter = config.Meters
		if r.applier, err = apply.New(applying); err != nil {
			return err
		}
		if err := r.applier.CheckOutside(r.log); err != nil {
			return err
		}
		r.core, err = core.New(core.Config{
			Seat: config.Seat, Name: config.Name, Origin: origin, ElectionTimeout: config.ElectionTimeout,
			Retention: cmp.Or(config.Env.Retention, core.DefaultRetention), Log: r.log,
			Applied: core.EntryID{Index: applied.Index, Term: applied.Term}, Configuration: raftconf.FromConfState(applied.Conf), Cursor: r.applier.Cursor(),
			Rand: random, NameOf: config.NameOf, Priorities: config.Priorities, Logger: config.Logger, Trace: config.Env.Trace,
		})
		r.status.latest.Term, r.status.latest.Commit = r.log.HardState().GetTerm(), r.log.HardState().GetCommit()
		return err
	})
}

func applierConfig(config Config, origin uint64, report func(core.Event), stopping func() bool) apply.Config {
	if config.Outside != nil {
		config.Outside.Use(state{config.Store.State()}, stopping)
	}
	return apply.Config{
		State: applierState{state{config.Store.State()}}, Services: config.Services, Outside: config.Outside, Origin: origin,
		Leadership: rsm.Leadership{Seat: config.Seat, ElectionTimeout: config.ElectionTimeout, Rand: config.Env.NewRand()},
		Report:     report, Now: time.Now, Stopping: stopping, Logger: config.Logger, Trace: config.Env.Trace,
	}
}

// CheckSoleVoter is [core.Core.CheckSoleVoter]. It must be called before Run.
func (r *Replica) CheckSoleVoter(othersApplied uint64) error {
	return r.core.CheckSoleVoter(othersApplied)
}

// Run works until ctx ends or the replica cannot go on, and returns the reason. Calls that are
// still waiting then fail with it. Run may be called once.
func (r *Replica) Run(ctx context.Context, peers Peers) error {
	group, groupCtx := errgroup.WithContext(ctx)
	spawn := func(name string, run func() error) { group.Go(func() error { return r.contain(name, run) }) }
	l := newLoop(r, peers, spawn)
	spawn("write the log", func() error { return r.runWriter(l.writes) })
	spawn("apply", func() error { return r.runApplier(l.jobs) })
	spawn("truncate the log", func() error { return r.runTruncator(l.truncations) })
	spawn("lead", func() error { return r.runLeaders(l.terms) })
	stopped := make(chan struct{})
	group.Go(func() error {
		defer close(stopped)
		return r.contain("raft", l.run)
	})

	<-groupCtx.Done()
	cause := context.Cause(groupCtx)
	if errors.Is(cause, core.ErrRolledBack) {
		cause = rsm.Mark(cause, rsm.ErrNotMember)
	} else if !errors.Is(cause, rsm.ErrClosed) && !errors.Is(cause, rsm.ErrRemoved) && !errors.Is(cause, rsm.ErrNotMember) {
		cause = rsm.Errorf(rsm.ErrClosed, "the node has stopped: %w", cause)
	}
	r.end(cause)
	r.calls.refuse(cause)
	<-stopped
	l.stop(cause)

	err := group.Wait()
	r.stateMu.Lock() // The last query must be over before the store is closed.
	defer r.stateMu.Unlock()
	r.config.Health.publish(rsm.Health{})
	return cmp.Or(err, cause)
}

// post sends the loop an event, unless the replica has stopped.
func (r *Replica) post(event core.Event) {
	select {
	case r.inbox <- event:
	case <-r.life.Done():
	}
}

// contain runs f and turns a panic into an error, like the function [contain]. If f fails and the
// disk has failed too, it returns the disk's error. Raft panics when it cannot read the log, and
// that panic would hide the cause.
func (r *Replica) contain(what string, f func() error) error {
	if err := contain(what, f); err != nil {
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
