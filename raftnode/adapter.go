package raftnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/monitor"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/transport/auth"
)

var errNoMachine = rsm.Errorf(ErrInvalid, "this node has no machine; set Config.Machine")

// adapter runs the user's machine as a service. On a node that has none, it refuses every call.
type adapter struct {
	machine Machine
	// build has the machine's name and the highest version that it supports.
	build  *wire.Claim
	gate   *versions.Gate
	runner *machine.Runner
	keeper *outside.Keeper
	log    *slog.Logger
	// node is what [Term.Node] returns.
	node *Node
}

var _ interface {
	rsm.Leader
	rsm.BlockingLeader
} = (*adapter)(nil)

func (a *adapter) Inspect(command []byte) (rsm.Inspection, error) {
	if a.machine == nil {
		return rsm.Inspection{Access: rsm.Access{Action: auth.Propose}}, errNoMachine
	}
	return rsm.Inspection{
		Access: rsm.Access{Action: auth.Propose},
		Check: func(ctx context.Context, barrier func(context.Context) error) error {
			return a.checkLatest(ctx, barrier, command)
		},
		Describe: func() string { return a.describe(command) },
	}, nil
}

func (a *adapter) QueryAccess([]byte) rsm.Access { return rsm.Access{Action: auth.Query} }

// checkLatest checks a command against the cluster's version of the machine. Before it
// refuses one, it catches up with the leader and checks again, because the version may have
// been raised by an entry that this node has not applied yet.
func (a *adapter) checkLatest(ctx context.Context, barrier func(context.Context) error, command []byte) error {
	version := a.gate.Applied().GetMachineVersion()
	if err := a.check(version, command); err == nil || version == a.build.GetMachineVersion() {
		return err
	}
	if err := barrier(ctx); err != nil {
		return err
	}
	return a.check(a.gate.Applied().GetMachineVersion(), command)
}

func (a *adapter) check(version uint32, command []byte) error {
	if version == 0 {
		return rsm.Errorf(ErrIncompatible, "the cluster was founded with no machine; once every member has this one, call RaiseVersion or run \"quorate raise-version\"")
	}
	checker, ok := machine.As[MachineChecker](a.machine)
	if !ok {
		return nil
	}
	if err := a.serve(monitor.Check, func() error { return checker.Check(int(version), command) }); err != nil {
		return rsm.Mark(err, ErrInvalid)
	}
	return nil
}

// serve runs a method of the machine that answers one caller and changes nothing. Its failure fails
// only that call. The returned error no longer matches any of this library's sentinel errors,
// since a client might otherwise take it for a fault of the server.
func (a *adapter) serve(part monitor.Part, call func() error) error {
	encoded := rsm.EncodeError(a.runner.Serve(part, monitor.Subject{}, call))
	if encoded != nil {
		encoded.Codes = nil
	}
	return rsm.DecodeError(encoded)
}

func (a *adapter) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	if a.machine == nil {
		return nil, errNoMachine
	}
	if a.keeper.Form != outside.InLibrary {
		return a.keeper.Apply(tx, command)
	}
	subject := a.subject(tx.Stamp(), command)
	command = bytes.Clone(command) // The machine may keep it.
	return a.runner.ApplyAs(subject, tx, func(tx *machine.Tx) ([]byte, error) { return a.machine.Apply(tx, command) })
}

// subject describes a command before it is applied, because Describe may not be called while Apply
// is blocked. A panic in Describe leaves the command undescribed: it may be one that Apply rejects.
func (a *adapter) subject(stamp rsm.Stamp, command []byte) monitor.Subject {
	s := monitor.Subject{Bytes: len(command), Index: stamp.Index, Proposer: stamp.Proposer}
	if describer, ok := machine.As[MachineDescriber](a.machine); ok {
		a.runner.Run(monitor.Describe, s, func() {
			defer func() { _ = recover() }()
			s.Detail = describer.Describe(bytes.Clone(command))
		})
	}
	return s
}

func (a *adapter) Query(view *rsm.View, query []byte) (answer []byte, err error) {
	querier, ok := machine.As[MachineQuerier](a.machine)
	if a.machine == nil {
		return nil, errNoMachine
	} else if !ok {
		return nil, rsm.Errorf(ErrInvalid, "the machine answers no queries: it has no Query method")
	}
	err = a.serve(monitor.Query, func() error {
		return machine.Look(view, func(v *machine.View) (err error) {
			answer, err = querier.Query(v, query)
			return err
		})
	})
	switch {
	case err != nil:
		return nil, err
	case len(answer) > rsm.MaxAnswerBytes:
		return nil, rsm.Errorf(ErrLimit, "the answer has %d bytes; the limit is %d (4 MiB)", len(answer), rsm.MaxAnswerBytes)
	}
	return answer, nil
}

func (a *adapter) Load(view *rsm.View) error {
	loader, ok := a.machine.(MachineLoader)
	if !ok {
		return nil
	}
	return machine.Look(view, func(v *machine.View) (err error) {
		a.runner.Run(monitor.Load, monitor.Subject{}, func() { err = loader.Load(v) })
		return machine.Failed(err)
	})
}

func (a *adapter) describe(command []byte) string {
	what := "command"
	if describer, ok := machine.As[MachineDescriber](a.machine); ok {
		a.runner.Run(monitor.Describe, monitor.Subject{}, func() { what = describer.Describe(bytes.Clone(command)) })
	}
	return strings.TrimSpace(fmt.Sprintf("%s %.200s", a.build.GetMachine(), what))
}

// Lead returns a task that keeps the cluster clock advancing while the cluster is idle, since the
// user's machine may have deadlines of its own.
func (a *adapter) Lead(rsm.Leadership) []rsm.Task {
	if a.machine == nil {
		return nil
	}
	return []rsm.Task{keepClockRunning{}}
}

type keepClockRunning struct{}

func (keepClockRunning) Step(rsm.Moment, rsm.TaskEvent) (rsm.TaskEffects, error) {
	return rsm.TaskEffects{ClockDue: rsm.Never}, nil
}

func (a *adapter) RunLeader(ctx context.Context, t rsm.Term) error {
	leader, ok := machine.As[MachineLeader](a.machine)
	if !ok {
		return nil
	}
	// A cluster that was founded with no machine accepts no command for it until
	// RaiseVersion is called.
	for changed := a.gate.Changed(); a.gate.Applied().GetMachineVersion() == 0; changed = a.gate.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
	var err error
	a.runner.RunUntil(ctx, monitor.Lead, func() { err = leader.Lead(ctx, term{adapter: a, term: t}) })
	// If there is no other voter to transfer leadership to, a node that is shutting down
	// refuses proposals while it is still the leader. Lead may return that error too.
	if errors.Is(err, ErrDeposed) || errors.Is(err, errShuttingDown) && a.node.clients.drainTime.Load() != nil {
		return nil
	}
	return machine.Failed(err)
}

// term implements [Term].
type term struct {
	machine.Seal
	adapter *adapter
	term    rsm.Term
}

func (t term) Time() time.Duration { return time.Duration(t.term.Now()) }
func (t term) Node() *Node         { return t.adapter.node }

func (t term) Propose(ctx context.Context, command []byte) ([]byte, error) {
	err := rsm.Command{Body: command}.CheckSize()
	if err == nil {
		err = t.adapter.checkLatest(ctx, t.term.Barrier, command)
	}
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	return t.term.Propose(ctx, bytes.Clone(command))
}
