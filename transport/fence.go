package transport

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// This file carries a command whose guard has a fence. Such a command has a gRPC method of its own,
// because a server of protocol 1 would drop the guard and apply the command.

// proposeFenced sends a command with a fence. If the server lacks the method, the answer is a refusal.
func (c *Conn) proposeFenced(ctx context.Context, request *wire.ProposeRequest, options ...grpc.CallOption) (*wire.Answer, error) {
	a, err := c.calls.ProposeFenced(ctx, request, options...)
	if status.Code(err) == codes.Unimplemented {
		return answer(nil, rsm.NotApplied(rsm.Errorf(rsm.ErrIncompatible,
			"%s cannot check a command's fence, which needs protocol %d on every member; upgrade it", c.address, rsm.GuardProtocol))), nil
	}
	return a, err
}

func (h handlers) ProposeFenced(ctx context.Context, request *wire.ProposeRequest) (*wire.Answer, error) {
	return h.Propose(ctx, request)
}

// addFence adds a client's fence to a command that has been through [authorizer.prepare]. The
// outcome reveals the revision of the fence's key, so the caller must be allowed to read that key.
func (a authorizer) addFence(ctx context.Context, command *rsm.Command, fence *wire.KVFence) {
	command.Guard = cmp.Or(command.Guard, &wire.Guard{})
	command.Guard.Fence = &wire.KVFence{Key: fence.GetKey(), Token: fence.GetToken()} // Unknown fields stay out of the log.
	if a.Authorize == nil {
		return
	}
	allow := command.Allow
	command.Allow = func(in rsm.Inspection) error {
		if err := allow(in); err != nil {
			return err
		}
		return a.require(ctx, auth.ReadKey, string(fence.GetKey()), "that its fence names")
	}
}
