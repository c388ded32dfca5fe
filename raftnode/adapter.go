package raftnode

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/versions"
)

var errNoMachine = rsm.Errorf(ErrInvalid, "this node has no machine; set Config.Machine")

// checkMachine learns the machine's name and version.
func (s *settings) checkMachine(f *faults) {
	if s.Machine == nil {
		return
	}
	name, version := "", 1
	if versioner, ok := s.Machine.(MachineVersioner); ok {
		name, version = versioner.Version()
	}
	if version < 1 || version > math.MaxInt32 {
		f.add("Machine", fmt.Errorf("its version, %d, is not between 1 and %d", version, math.MaxInt32))
	}
	id := uuid.New() // The name is tried in a claim that is otherwise sound.
	f.add("Machine", membership.CheckClaim(&wire.Claim{Name: "node", NameKey: "node", Id: id[:], Disk: id[:], Machine: name}))
	s.machineName, s.machineVersion = name, uint32(version)
}

// addMachine adds the user's machine and the gate on versions to the node's
// services, and what they support to its claim. It refuses a directory that needs
// more than that.
func (n *Node) addMachine() error {
	claim := n.claim
	claim.Machine, claim.MachineVersion = n.settings.machineName, n.settings.machineVersion
	claim.Protocol = cmp.Or(n.rig.Protocol, claim.GetProtocol())
	n.gate = versions.NewGate(claim, n.membership, n.log)
	if err := n.gate.Load(rsm.NewView(n.store.State(), rsm.Core, 0)); err != nil {
		return fmt.Errorf("start on %s: %w", n.settings.Dir, err)
	}

	var ended func(*machine.Tx, lease.ID, string) error
	if holder, ok := n.settings.Machine.(MachineLeaseHolder); ok {
		ended = func(tx *machine.Tx, id lease.ID, ref string) error { return holder.LeaseEnded(tx, id, ref) }
	}
	if n.settings.Machine != nil {
		n.leases.KeepTime() // The machine may have deadlines of its own.
	}
	runner := machine.NewRunner(n.leases, ended)
	n.monitor = &runner.Monitor
	n.services[rsm.Core] = n.gate
	n.services[rsm.Machine] = &adapter{n: n, machine: n.settings.Machine, runner: runner}
	maps.Copy(n.services, n.rig.Services)
	return nil
}

// vet keeps a command out of the log unless every seat can apply it.
func (n *Node) vet(ctx context.Context, r *replica.Replica, id rsm.ServiceID, command []byte) error {
	switch service := n.services[id].(type) {
	case *adapter:
		return service.vet(ctx, r, command)
	case rsm.Evolved:
		return n.gate.Require(ctx, r, service.Protocol(command))
	}
	return nil
}

// adapter runs the user's machine as a service. On a node that has none, it
// refuses every call.
type adapter struct {
	n       *Node
	machine Machine
	runner  *machine.Runner
	skewed  uint64 // The last entry for which the rig's Skew was slept.
}

var _ interface {
	rsm.Service
	rsm.Leader
	rsm.Describer
} = (*adapter)(nil)

// Check leaves a client's command to vet, like any other.
func (a *adapter) Check([]byte) error { return nil }

func (a *adapter) vet(ctx context.Context, r *replica.Replica, command []byte) error {
	if a.machine == nil {
		return errNoMachine
	}
	version := a.n.gate.Applied().GetMachineVersion()
	if err := a.check(version, command); err == nil || version == a.n.settings.machineVersion {
		return err
	}
	// The version may have been raised further than this node has applied.
	if err := r.Barrier(ctx); err != nil {
		return err
	}
	return a.check(a.n.gate.Applied().GetMachineVersion(), command)
}

func (a *adapter) check(version uint32, command []byte) error {
	if version == 0 {
		return rsm.Errorf(ErrIncompatible, "the cluster was founded with no machine; once every member has this one, call RaiseVersion")
	}
	checker, ok := a.machine.(MachineChecker)
	if !ok {
		return nil
	}
	if err := a.serve(machine.Check, func() error { return checker.Check(int(version), command) }); err != nil {
		return rsm.Mark(err, ErrInvalid)
	}
	return nil
}

// serve runs a part of the machine that answers one caller and changes nothing, so
// a failure is that caller's alone. The error loses its sentinels, which a client
// might take for faults of the server.
func (a *adapter) serve(part machine.Part, call func() error) (err error) {
	a.runner.Enter(part)
	defer a.runner.Leave(part)
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the machine's %v panicked: %v", part, p)
			a.n.log.Error("the machine panicked", "method", part.String(), "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
		}
	}()
	encoded := rsm.EncodeError(call())
	if encoded != nil {
		encoded.Codes = nil
	}
	return rsm.DecodeError(encoded)
}

func (a *adapter) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	if a.machine == nil {
		return nil, errNoMachine
	}
	if skew := a.n.rig.Skew; skew > 0 && a.skewed != tx.Stamp().Index {
		a.skewed = tx.Stamp().Index
		time.Sleep(skew)
	}
	command = bytes.Clone(command) // The machine may keep it.
	return a.runner.Apply(tx, func(tx *machine.Tx) ([]byte, error) { return a.machine.Apply(tx, command) })
}

func (a *adapter) Query(view *rsm.View, query []byte) (answer []byte, err error) {
	querier, ok := a.machine.(MachineQuerier)
	if a.machine == nil {
		return nil, errNoMachine
	} else if !ok {
		return nil, rsm.Errorf(ErrInvalid, "the machine answers no queries: it has no Query method")
	}
	err = a.serve(machine.Query, func() error {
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
		a.runner.Run(machine.Load, func() { err = loader.Load(v) })
		return machine.Failed(err)
	})
}

func (a *adapter) Describe(command []byte) string {
	what := "command"
	if describer, ok := a.machine.(MachineDescriber); ok {
		a.runner.Run(machine.Describe, func() { what = describer.Describe(bytes.Clone(command)) })
	}
	return strings.TrimSpace(fmt.Sprintf("%s %.200s", a.n.settings.machineName, what))
}

func (a *adapter) Lead(ctx context.Context, t rsm.Term) error {
	leader, ok := a.machine.(MachineLeader)
	if !ok {
		return nil
	}
	// Until the cluster has taken the machine on, it could propose nothing.
	for changed := a.n.gate.Changed(); a.n.gate.Applied().GetMachineVersion() == 0; changed = a.n.gate.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	running, returned := context.WithCancel(context.WithoutCancel(ctx))
	defer returned()
	watcher.Go(func() { a.watchLead(ctx, running) })

	var err error
	a.runner.Run(machine.Lead, func() { err = leader.Lead(ctx, term{n: a.n, term: t}) })
	// A node that has nobody to hand over to still leads as it drains.
	if errors.Is(err, ErrDeposed) || errors.Is(err, errShuttingDown) && a.n.draining.Load() {
		return nil
	}
	return machine.Failed(err)
}

// leadPatience is how long Lead may outlast its term before that is logged.
const leadPatience = 5 * time.Second

// watchLead names a Lead that outlasts its term, which nothing else would show.
func (a *adapter) watchLead(term, running context.Context) {
	select {
	case <-running.Done():
	case <-term.Done():
		if rsm.Sleep(running, leadPatience) {
			a.n.log.Warn("the machine's Lead has not returned, though its context has ended; "+
				"until it does, this node cannot end leases, change members, take a snapshot in or close", "waited", leadPatience)
		}
	}
}

// term implements [Term].
type term struct {
	machine.Seal
	n    *Node
	term rsm.Term
}

func (t term) Time() time.Duration { return time.Duration(t.term.Now()) }
func (t term) Node() *Node         { return t.n }

func (t term) Propose(ctx context.Context, command []byte) ([]byte, error) {
	return t.term.Propose(ctx, bytes.Clone(command))
}
