package raftnode

import (
	"context"
	"errors"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// proposeRemote proposes a remote caller's command, once all that it affects has been
// authorized. See [rsm.CheckGuard] for the other half.
//
// The first attempt reads whatever this node has applied, which costs no round trip.
// If that state is behind, the guard fails in Apply or the caller is wrongly denied, so
// either outcome is followed by an attempt on a linearizable read.
//
// Until the cluster is at [rsm.GuardProtocol] the guard is left off, and every read
// is linearizable.
func (n *Node) proposeRemote(ctx context.Context, r *replica.Replica, command rsm.Command) ([]byte, error) {
	guarded := func() bool { return n.gate.Applied().GetProtocol() >= rsm.GuardProtocol }
	for stale := guarded(); ; stale = false {
		attempt := command
		if command.Permit != nil {
			err := r.Read(ctx, rsm.Query{Service: command.Service, Stale: stale}, func(view *rsm.View) (err error) {
				attempt.Guard, err = authorize(n.services[command.Service], view, command)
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

// authorize asks about all that command affects in view, and returns the guard that
// holds Apply to it.
func authorize(service rsm.Service, view *rsm.View, command rsm.Command) (*wire.Guard, error) {
	var summary rsm.Summary
	caller := command.Guard.GetCaller()
	for r := range rsm.Affected(service, view, command.Body, caller) {
		// One question covers all of the machine's references, which the hook is not shown.
		if r.Service != rsm.Machine || !r.Own && !summary.Machine {
			if err := command.Permit(r); err != nil {
				return nil, err
			}
		}
		summary.Add(r)
	}
	return &wire.Guard{Caller: caller, References: summary.References(), Machine: summary.Machine, Observer: command.Guard.GetObserver()}, nil
}
