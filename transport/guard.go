package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// Access says whom a [Server] serves. The zero value serves anyone, in plaintext.
type Access struct {
	// TLS, if set, requires a certificate of every caller, and holds each to
	// what its role allows.
	TLS *auth.Credentials
	// Authorize, if set, can refuse what is left.
	Authorize func(context.Context, auth.Request) error
	// Logger hears of refusals. It is required with either of the others.
	Logger *slog.Logger
}

// options returns what a gRPC server needs to enforce g.
func (g guard) options() []grpc.ServerOption {
	if !g.enabled() {
		return nil
	}
	options := []grpc.ServerOption{grpc.ChainUnaryInterceptor(g.call), grpc.ChainStreamInterceptor(g.stream)}
	if g.TLS != nil {
		options = append(options, grpc.Creds(serverTLS{credentials.NewTLS(nil), g.TLS, g.refusals}))
	}
	return options
}

// guard authorizes every request before its handler sees it, so that no handler can forget to.
type guard struct {
	Access
	services rsm.Services
	refusals *refusalLog
}

// methodActions has the action of each method whose permission does not depend on its request.
// A method that is neither here nor in the two interceptors is refused to every role.
var methodActions = map[string]auth.Action{
	rpc.Peer_Stream_FullMethodName: auth.Replicate, rpc.Peer_Snapshot_FullMethodName: auth.Replicate,
	rpc.Peer_Probe_FullMethodName: auth.Replicate, rpc.Peer_Join_FullMethodName: auth.Replicate,
	rpc.Calls_Status_FullMethodName: auth.Connect, rpc.Calls_Follow_FullMethodName: auth.Connect,
	rpc.Calls_Transfer_FullMethodName: auth.Transfer, rpc.Calls_Backup_FullMethodName: auth.Backup,
}

func (g guard) call(ctx context.Context, message any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	// A command is authorized once the node has inspected it, through rsm.Command.Allow.
	if info.FullMethod != rpc.Calls_Propose_FullMethodName {
		if err := g.check(ctx, rsm.Access{Action: methodActions[info.FullMethod]}, nil); err != nil {
			return nil, err
		}
	}
	return handle(ctx, message)
}

func (g guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if info.FullMethod == rpc.Calls_Query_FullMethodName || info.FullMethod == rpc.Calls_Watch_FullMethodName {
		return handle(server, guardedStream{stream, g, info.FullMethod})
	}
	if err := g.check(stream.Context(), rsm.Access{Action: methodActions[info.FullMethod]}, nil); err != nil {
		return err
	}
	return handle(server, stream)
}

// guardedStream is a query or a watch. Its service says what permission its request needs.
type guardedStream struct {
	grpc.ServerStream
	guard  guard
	method string
}

func (s guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	var access rsm.Access
	read, _ := message.(*wire.ReadRequest)
	service := s.guard.services[rsm.ServiceOf(read.GetService())]
	if service != nil && s.method == rpc.Calls_Query_FullMethodName {
		access = service.QueryAccess(read.GetBody())
	} else if watcher, ok := service.(rsm.Watcher); ok {
		access = watcher.WatchAccess(read.GetBody())
	}
	return s.guard.check(s.Context(), access, read.GetBody())
}

// check returns a gRPC error unless the caller has the access. Body is the command or the query.
func (g guard) check(ctx context.Context, access rsm.Access, body []byte) error {
	request := auth.Request{Caller: callerOf(ctx), Action: access.Action, Key: access.Key}
	if access.Action == auth.Propose || access.Action == auth.Query {
		request.Body = body
	}
	err := g.judge(ctx, request)
	if err == nil {
		return nil
	}
	g.note(ctx, err)
	return status.Error(codes.PermissionDenied, err.Error())
}

// enabled reports whether any request can be denied.
func (g guard) enabled() bool { return g.TLS != nil || g.Authorize != nil }

func (g guard) note(ctx context.Context, denial error) {
	if p, ok := peer.FromContext(ctx); ok {
		g.refusals.note("a request was denied", p.Addr, denial)
	}
}

func (g guard) judge(ctx context.Context, r auth.Request) error {
	if r.Action == "" {
		return errors.New("this node does not take that kind of request from the network; it may need an upgrade")
	}
	if g.TLS != nil && !r.Caller.Role.Allows(r.Action) {
		needed := auth.Operator
		if !needed.Allows(r.Action) {
			needed = auth.Peer
		}
		return fmt.Errorf("%v may not %s; that takes a certificate with the role %s", r.Caller, r.Action, needed)
	}
	if g.Authorize != nil {
		if err := g.Authorize(ctx, r); err != nil {
			return fmt.Errorf("%v may not %s: %w", r.Caller, r.Action, err)
		}
	}
	return nil
}
