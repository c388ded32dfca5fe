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
	if g.TLS == nil && g.Authorize == nil {
		return nil
	}
	options := []grpc.ServerOption{grpc.ChainUnaryInterceptor(g.call), grpc.ChainStreamInterceptor(g.stream)}
	if g.TLS != nil {
		options = append(options, grpc.Creds(serverTLS{credentials.NewTLS(nil), g.TLS, g.refusals}))
	}
	return options
}

// guard stands before every handler, so that none can forget to ask.
type guard struct {
	Access
	refusals *refusalLog
}

func (g guard) call(ctx context.Context, message any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := g.check(ctx, info.FullMethod, message); err != nil {
		return nil, err
	}
	return handle(ctx, message)
}

func (g guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if info.FullMethod == rpc.Calls_Query_FullMethodName || info.FullMethod == rpc.Calls_Watch_FullMethodName {
		return handle(server, guardedStream{stream, g, info.FullMethod})
	}
	if err := g.check(stream.Context(), info.FullMethod, nil); err != nil {
		return err
	}
	return handle(server, stream)
}

// guardedStream is a stream that is judged by the request that it carries.
type guardedStream struct {
	grpc.ServerStream
	guard  guard
	method string
}

func (s guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	return s.guard.check(s.Context(), s.method, message)
}

func (g guard) check(ctx context.Context, method string, message any) error {
	request := classify(method, message)
	request.Caller = callerOf(ctx)
	err := g.judge(ctx, request)
	if err == nil {
		return nil
	}
	g.note(ctx, err)
	return status.Error(codes.PermissionDenied, err.Error())
}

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
