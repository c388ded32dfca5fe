package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// Access says whom a [Server] serves. The zero value serves anyone, in plaintext.
type Access struct {
	// TLS, if set, requires a certificate from every caller, and limits the caller to what the
	// certificate's role allows.
	TLS *auth.Credentials
	// Plaintext, if set with TLS, also admits callers that do not speak TLS, and records them. They
	// have no role, so as on a server without TLS only Authorize limits them.
	Plaintext *PlaintextCallers
	// Authorize, if set, can refuse a request that the role allows.
	Authorize func(context.Context, auth.Request) error
	// Logger, if set, records refusals.
	Logger *slog.Logger
}

// authorizer enforces an Access.
type authorizer struct {
	Access
	refusals *refusalLog
}

// enabled reports whether any request can be denied.
func (a authorizer) enabled() bool { return a.TLS != nil || a.Authorize != nil }

// checkMethod authorizes a call before its handler runs. A method that is not listed here is
// refused to every role, so a new one cannot be left open by mistake.
func (a authorizer) checkMethod(ctx context.Context, method string) error {
	var action auth.Action
	switch method {
	case rpc.Calls_Propose_FullMethodName, rpc.Calls_ProposeFenced_FullMethodName, rpc.Calls_ProposeMany_FullMethodName,
		rpc.Calls_Query_FullMethodName, rpc.Calls_Watch_FullMethodName:
		return nil // The action depends on the request's body, so the handler calls check.
	case rpc.Peer_Stream_FullMethodName, rpc.Peer_Data_FullMethodName, rpc.Peer_Snapshot_FullMethodName, rpc.Peer_Probe_FullMethodName, rpc.Peer_Join_FullMethodName:
		action = auth.Replicate
	case rpc.Calls_Status_FullMethodName, rpc.Calls_Follow_FullMethodName:
		action = auth.Connect
	case rpc.Calls_Transfer_FullMethodName:
		action = auth.Transfer
	case rpc.Calls_Backup_FullMethodName:
		action = auth.Backup
	}
	return a.check(ctx, rsm.Access{Action: action}, nil)
}

// check returns a gRPC error unless the caller may take the action, on the key, that access names.
// Body is the command or the query.
func (a authorizer) check(ctx context.Context, access rsm.Access, body []byte) error {
	if !a.enabled() {
		return nil
	}
	r := auth.Request{Caller: connOf(ctx).caller, Action: access.Action, Key: access.Key}
	if (r.Action == auth.Propose || r.Action == auth.Query) && !access.NoBody {
		r.Body = body
	}
	if err := a.decide(ctx, r); err != nil {
		a.refusals.note("a request was denied", connOf(ctx), err)
		return status.Error(codes.PermissionDenied, err.Error())
	}
	for _, also := range access.Also {
		if err := a.check(ctx, also, body); err != nil {
			return err
		}
	}
	return nil
}

// decide returns why a request is denied, or nil. The Authorize hook is asked only about a request
// that the caller's role allows.
func (a Access) decide(ctx context.Context, r auth.Request) error {
	plaintext := a.TLS == nil || a.Plaintext != nil && r.Caller.Certificate == nil
	switch {
	case r.Action == "":
		return errors.New("this node does not accept that kind of request from the network; it may need an upgrade")
	case !plaintext && !r.Caller.Role.Allows(r.Action):
		needed := auth.Operator
		if !needed.Allows(r.Action) {
			needed = auth.Peer
		}
		return fmt.Errorf("%v may not %s; that takes a certificate with the role %s", r.Caller, r.Action, needed)
	case a.Authorize != nil:
		if err := a.Authorize(ctx, r); err != nil {
			return fmt.Errorf("%v may not %s: %w", r.Caller, r.Action, err)
		}
	}
	return nil
}

const (
	refusalPeriod     = time.Minute
	refusalsPerPeriod = 20
)

// refusalLog logs refused connections and requests. Callers retry and may be many, so in each
// period it logs a message at most once for each host, and at most refusalsPerPeriod lines in all.
type refusalLog struct {
	log *slog.Logger

	mu     sync.Mutex // Protects the fields below.
	since  time.Time
	logged [][2]string // The message and host of each line in this period.
}

func (r *refusalLog) note(message string, from net.Addr, reason error) {
	host, _, _ := net.SplitHostPort(from.String())
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > refusalPeriod {
		r.since, r.logged = time.Now(), nil
	}
	if line := [2]string{message, host}; len(r.logged) < refusalsPerPeriod && !slices.Contains(r.logged, line) {
		r.logged = append(r.logged, line)
		r.log.Warn(message, "from", host, "reason", reason.Error())
	}
}
