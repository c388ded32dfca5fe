// Package rsmtest runs services on a map, with no Raft and no disk, for their
// own packages' tests.
package rsmtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// Log acts as a one-node cluster that commits every command immediately. It is an
// [rsm.Conn].
//
// Its clock is the time since New, which inside a synctest bubble is fake.
type Log struct {
	start time.Time

	mu       sync.Mutex // Stands in for the applier goroutine, and guards the rest.
	state    *State
	services map[rsm.ServiceID]rsm.Service
	stamp    rsm.Stamp
	config   rsm.Configuration
	digest   uint64
}

// New returns an empty log that runs the given services.
func New(services map[rsm.ServiceID]rsm.Service) (*Log, error) {
	l := &Log{start: time.Now(), state: &State{}}
	return l, l.Restart(services)
}

// Restart replaces the services with new ones, and loads those from the state.
func (l *Log) Restart(services map[rsm.ServiceID]rsm.Service) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.services = services
	for id, s := range services {
		if err := s.Load(l.view(id)); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) view(id rsm.ServiceID) *rsm.View { return rsm.NewView(l.state, id, l.stamp.Time) }

// State returns the store. It must not be used while a command runs.
func (l *Log) State() *State { return l.state }

// Now returns the cluster time that a command would get now.
func (l *Log) Now() rsm.Time { return rsm.Time(time.Since(l.start)) }

// Index returns the index of the last entry.
func (l *Log) Index() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stamp.Index
}

// Digest returns that of all the commands so far, as replicas compare it.
func (l *Log) Digest() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.digest
}

// Configuration returns the last configuration that a command asked for.
func (l *Log) Configuration() rsm.Configuration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.config
}

// Warm calls a service's Warm once, if it has that method.
func (l *Log) Warm(id rsm.ServiceID) (more bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w, ok := l.services[id].(rsm.Warmer)
	if !ok {
		return false, nil
	}
	return w.Warm(l.view(id))
}

// Step is one command of a transaction.
type Step struct {
	Service rsm.ServiceID
	Apply   func(*rsm.Tx) ([]byte, error)
}

// Outcome is what a Step returned.
type Outcome struct {
	Result []byte
	Err    error
}

// Step returns the step that applies command.
func (l *Log) Step(command rsm.Command) Step {
	return Step{command.Service, func(tx *rsm.Tx) ([]byte, error) {
		return l.services[command.Service].Apply(tx, command.Body)
	}}
}

// Commit runs steps as one entry in one transaction.
func (l *Log) Commit(steps ...Step) []Outcome {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stamp.Index++
	l.stamp.Time, l.stamp.Proposer = l.Now(), "test"

	t := rsm.Begin(l.state)
	outcomes := make([]Outcome, len(steps))
	for i, step := range steps {
		l.stamp.Position++
		result, err := t.Run(step.Service, l.stamp, step.Apply)
		if err != nil && !rsm.IsRejection(err) {
			panic(fmt.Errorf("this would have stopped the node: %w", err))
		}
		l.digest = t.Digest(l.digest, result, err)
		if config, ok := t.Reconfigured(); ok {
			l.config = config
		}
		outcomes[i] = Outcome{result, err}
	}
	if err := t.Flush(l.state); err != nil {
		panic(err)
	}
	t.Committed()
	for _, s := range l.services {
		if c, ok := s.(rsm.Committer); ok {
			c.Committed(l.stamp.Time)
		}
	}
	return outcomes
}

// Propose implements [rsm.Conn]. It ignores the command's idempotency key, so a repeat is applied
// again.
func (l *Log) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, rsm.NotApplied(err)
	}
	command.Body = bytes.Clone(command.Body)
	outcome := l.Commit(l.Step(command))[0]
	// Encode and decode the error, so that the test sees only what a remote caller would.
	return outcome.Result, rsm.DecodeError(rsm.EncodeError(outcome.Err))
}

// Query implements [rsm.Conn].
func (l *Log) Query(_ context.Context, query rsm.Query) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	result, err := l.services[query.Service].Query(l.view(query.Service), query.Body)
	return result, rsm.DecodeError(rsm.EncodeError(err))
}

// Watch implements [rsm.Conn].
func (l *Log) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return rsm.Stream(ctx, l.services[watch.Service], func(read func(*rsm.View) error) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		view := l.view(watch.Service)
		err := read(view)
		return cmp.Or(view.Err(), err)
	}, watch)
}

// Transfer implements [rsm.Conn]. It always fails, since there is no other voter.
func (l *Log) Transfer(context.Context, rsm.Seat) error {
	return errors.New("rsmtest: a Log has no other voter")
}
