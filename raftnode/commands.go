package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// Propose is the only path from a caller to the log. The command is inspected by its service,
// authorized if its caller is remote, admitted, and then given to the active replica.
func (c conn) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	inspection, err := c.inspect(command)
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	if !inspection.LargeResult && command.Service != rsm.Machine {
		command.Results = nil
	}
	r, err := c.replica(ctx)
	if err == nil {
		err = c.admit(ctx, r, inspection)
	}
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	if command.Guard != nil {
		return c.proposeGuarded(ctx, r, command)
	}
	return r.Propose(ctx, command)
}

var errMembersOnly = rsm.Errorf(ErrInvalid, "a client may not send this kind of command, or this version does not know it")

// inspect has the command's service describe it, and refuses a command that is invalid or that its
// caller may not send. If a command is both, a remote caller is told only that it is denied.
func (c conn) inspect(command rsm.Command) (inspection rsm.Inspection, err error) {
	if err := command.CheckSize(); err != nil {
		return inspection, err
	}
	service, err := c.services.all.Get(command.Service)
	if err == nil {
		inspection, err = service.Inspect(command.Body)
	}
	if fence := command.Guard.GetFence(); fence != nil {
		inspection.Protocol, err = max(inspection.Protocol, rsm.GuardProtocol), cmp.Or(err, kvproto.ValidateFence(fence))
	}
	if command.Allow == nil {
		return inspection, err
	}
	if err == nil && inspection.Access.Action == "" {
		err = errMembersOnly
	}
	return inspection, cmp.Or(command.Allow(inspection), err)
}

// admit waits for the service's back-pressure to end, runs the service's Check, and makes
// sure that every seat can apply the command.
func (c conn) admit(ctx context.Context, r *replica.Replica, in rsm.Inspection) error {
	if in.Held != nil {
		if err := r.Await(ctx, in.Held); err != nil {
			return fmt.Errorf("held back until the service's backlog shrinks: %w", err)
		}
	}
	if in.Check != nil {
		if err := in.Check(ctx, r.Barrier); err != nil {
			return err
		}
	}
	return c.services.gate.Require(ctx, r, in.Protocol)
}

// proposeGuarded proposes a remote caller's command, after authorizing everything that it affects
// indirectly, such as the keys on a lease that it revokes. The command carries a guard, which
// summarizes what was authorized. When it is applied, [rsm.CheckGuard] rejects it if it would
// affect anything else.
//
// The first attempt reads whatever this node has applied, which costs no round trip. If that state
// is out of date, either the guard fails in Apply or the caller is wrongly denied. So both outcomes
// are followed by an attempt on a linearizable read.
//
// Until the cluster is at [rsm.GuardProtocol], the guard is left off and every read is linearizable.
// A command with a fence is not admitted until then.
func (c conn) proposeGuarded(ctx context.Context, r *replica.Replica, command rsm.Command) ([]byte, error) {
	guarded := func() bool {
		return command.Guard.GetFence() != nil || c.services.gate.Applied().GetProtocol() >= rsm.GuardProtocol
	}
	for stale := guarded(); ; stale = false {
		attempt := command
		if command.Permit != nil {
			err := r.Read(ctx, rsm.Query{Service: command.Service, Stale: stale}, func(view *rsm.View) (err error) {
				attempt.Guard, err = authorizeAffected(c.services.all[command.Service], view, command)
				return err
			})
			if stale && errors.Is(err, rsm.ErrDenied) {
				continue
			} else if err != nil {
				return nil, rsm.NotApplied(err)
			}
		}
		if !guarded() {
			attempt.Guard = nil
		}
		if result, err := r.Propose(ctx, attempt); !errors.Is(err, rsm.ErrGuardStale) {
			return result, err
		}
	}
}

// authorizeAffected calls command.Permit for everything that the command affects in view.
// It returns the guard with which Apply checks that the command still affects only that.
func authorizeAffected(service rsm.Service, view *rsm.View, command rsm.Command) (*wire.Guard, error) {
	var summary rsm.Summary
	caller := command.Guard.GetCaller()
	for r := range rsm.Affected(service, view, command.Body, caller) {
		// The Authorize hook is not told the names of the references that the user's machine has
		// attached to a lease, so one call covers them all.
		if r.Service != rsm.Machine || !r.Own && !summary.Machine {
			if err := command.Permit(r); err != nil {
				return nil, err
			}
		}
		summary.Add(r)
	}
	return &wire.Guard{
		Caller: caller, References: summary.References(), Machine: summary.Machine,
		Observer: command.Guard.GetObserver(), Fence: command.Guard.GetFence(),
	}, nil
}
