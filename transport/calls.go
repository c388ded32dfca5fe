package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// This file has the handlers of clients' calls. [Conn] has the other end of each.

func answer(result []byte, err error) *wire.Answer {
	return &wire.Answer{Result: result, Error: rsm.EncodeError(err)}
}

// maxClientBytes bounds the client's name, which is stored with each of its commands.
const maxClientBytes = 128

// clientName returns who is calling, and from which host. It uses the name that the client sent
// only if the client has no certificate.
func clientName(ctx context.Context, sent string) string {
	conn := connOf(ctx)
	last := conn.named.Load()
	if last == nil || last.sent != sent {
		last = &naming{sent, conn.describe(sent)}
		if len(sent) <= maxClientBytes {
			conn.named.Store(last)
		}
	}
	return last.name
}

// naming is a result of [clientName], with the name that the client sent.
type naming struct{ sent, name string }

func (c *connState) describe(sent string) string {
	clip := func(name string) string { return strings.ToValidUTF8(name[:min(len(name), maxClientBytes)], "") }
	name := cmp.Or(clip(sent), "client")
	if caller := c.caller; caller.Certificate != nil {
		caller.Name = clip(caller.Name)
		name = caller.String()
	}
	if host, _, err := net.SplitHostPort(c.String()); err == nil {
		return name + " at " + host
	}
	return name
}

// grpcError is an error made by package status.
type grpcError interface {
	error
	GRPCStatus() *status.Status
}

func (h handlers) Propose(ctx context.Context, request *wire.ProposeRequest) (*wire.Answer, error) {
	c := request.GetCommand()
	h.access.Plaintext.note(ctx, mixedtls.Client, c.GetClient()) // A client of v0.1.0 gives its name nowhere else.
	command := rsm.Command{
		Service: rsm.ServiceOf(c.GetService()), Body: c.GetBody(), Repeatable: request.GetRepeatable(),
		Key: string(c.GetKey()), KeyTime: rsm.Time(c.GetKeyTime()), Client: c.GetClient(), Guard: c.GetGuard(),
	}
	result, err := h.propose(ctx, command)
	if denial := asDenial(err); denial != nil {
		return nil, denial
	}
	return h.noted(ctx, result, err), nil
}

// asDenial returns the gRPC error with which [authorizer.check] refused a request, if err wraps one.
func asDenial(err error) error {
	if denial, ok := errors.AsType[grpcError](err); ok && denial.GRPCStatus().Code() == codes.PermissionDenied {
		return denial
	}
	return nil
}

// propose authorizes and commits a command, whose Client and Guard are as the caller sent them.
func (h handlers) propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	room, size := h.commands, weight(command.Body)
	if !room.TryAcquire(size) {
		if room = h.renewals; !command.Repeatable || !room.TryAcquire(size) {
			return nil, errServerOverloaded
		}
	}
	defer room.Release(size)
	sent := command.Guard
	command.Client, command.Guard = clientName(ctx, command.Client), nil
	if err := h.access.prepare(ctx, &command, sent.GetObserver()); err != nil {
		return nil, rsm.NotApplied(err)
	}
	if fence := sent.GetFence(); fence != nil {
		h.access.addFence(ctx, &command, fence)
	}
	command.Results = connOf(ctx).results.account
	return h.host.Propose(ctx, command)
}

// noted is like answer, and also logs that a call was refused for overload.
func (h handlers) noted(ctx context.Context, result []byte, err error) *wire.Answer {
	if errors.Is(err, rsm.ErrOverloaded) {
		h.access.refusals.note("overloaded; a client must try again", connOf(ctx), err)
	}
	return answer(result, err)
}

func (h handlers) Query(r *wire.ReadRequest, stream rpc.Calls_QueryServer) error {
	ctx := stream.Context()
	query := rsm.Query{Service: rsm.ServiceOf(r.GetService()), Body: r.GetBody(), Stale: r.GetStale(), AtLeast: r.GetAtLeast()}
	if err := h.checkQuery(ctx, query); err != nil {
		return err
	}
	conn, size := connOf(ctx), readWeight
	if query.AtLeast > 0 {
		size = callWeight // It may wait for long, and must leave room for other reads.
	}
	request := quota.Turn{Account: conn.requests}
	if !request.Try(size + len(query.Body)) {
		return stream.Send(h.noted(ctx, nil, errTooManyReads))
	}
	defer request.End()
	out := &conn.reads
	if query.Service == rsm.Machine {
		out = &conn.queries
	}
	query.Turn = &quota.Turn{Account: out.account, Remote: true}
	defer query.Turn.End()
	result, err := h.query(ctx, query)
	return out.send(stream, h.noted(ctx, result, err), query.Turn)
}

// checkQuery authorizes what a query names.
func (h handlers) checkQuery(ctx context.Context, query rsm.Query) error {
	var access rsm.Access
	if h.access.enabled() && h.host.Services()[query.Service] != nil {
		access = h.host.Services()[query.Service].QueryAccess(query.Body)
	}
	return h.access.check(ctx, access, query.Body)
}

// query runs a query that has passed checkQuery, and authorizes its answer.
func (h handlers) query(ctx context.Context, query rsm.Query) ([]byte, error) {
	result, err := h.access.query(ctx, h.host, query)
	if denial := h.access.checkLeaseKeys(ctx, query, result); denial != nil {
		return nil, denial
	}
	return result, err
}

// checkWatch authorizes what a watch names.
func (h handlers) checkWatch(ctx context.Context, service rsm.ServiceID, body []byte) error {
	var access rsm.Access
	if watcher, ok := h.host.Services()[service].(rsm.Watcher); ok {
		access = watcher.WatchAccess(body)
	}
	return h.access.check(ctx, access, body)
}

func (h handlers) Watch(r *wire.ReadRequest, stream rpc.Calls_WatchServer) error {
	ctx, service := stream.Context(), rsm.ServiceOf(r.GetService())
	if err := h.checkWatch(ctx, service, r.GetBody()); err != nil {
		return err
	}
	defer connOf(ctx).watches.Add(-1)
	if connOf(ctx).watches.Add(1) > maxWatches {
		return stream.Send(answer(nil, errTooManyWatches))
	}
	out := &connOf(ctx).events
	turn := &quota.Turn{Account: out.account}
	defer turn.End()
	for event, err := range h.host.Watch(ctx, rsm.Watch{Service: service, Body: r.GetBody(), Turn: turn}) {
		if denial := h.access.checkEvents(ctx, service, event); denial != nil {
			return stream.Send(answer(nil, denial))
		}
		if err := out.send(stream, answer(event, err), turn); err != nil {
			return err
		}
	}
	return nil
}

func (h handlers) Transfer(ctx context.Context, r *wire.TransferRequest) (*wire.Answer, error) {
	return answer(nil, h.host.Transfer(ctx, rsm.Seat(r.GetTo()))), nil
}

func (h handlers) Status(ctx context.Context, r *wire.StatusRequest) (*wire.NodeStatus, error) {
	h.access.Plaintext.note(ctx, mixedtls.Client, r.GetCaller())
	s := h.host.Status()
	// The callers include observers, whose names and addresses are part of the roster.
	if p := s.GetTlsMigration().GetPlaintext(); len(p.GetCallers()) > 0 &&
		h.access.decide(ctx, auth.Request{Caller: connOf(ctx).caller, Action: auth.ReadMembers}) != nil {
		p.Callers, p.More = nil, true
	}
	if h.access.Authorize != nil {
		// In LastSlowApply, the text after the semicolon describes a command, and may name a key
		// that the caller must not see. The node logs it in full.
		s.LastSlowApply, _, _ = strings.Cut(s.GetLastSlowApply(), ";")
	}
	return s, nil
}

func (h handlers) Follow(r *wire.FollowRequest, stream rpc.Calls_FollowServer) error {
	conn := connOf(stream.Context())
	if r.GetObserver() != "" {
		h.access.Plaintext.note(stream.Context(), mixedtls.Observer, r.GetObserver())
	} else {
		h.access.Plaintext.note(stream.Context(), mixedtls.Client, r.GetCaller())
	}
	follows := &conn.follows
	defer follows.Add(-1)
	if follows.Add(1) > maxWatches {
		return stream.Send(&wire.Beacon{Unfit: rsm.EncodeError(errTooManyFollows)})
	}
	return h.host.Follow(stream.Context(), r, func(beacon *wire.Beacon) error {
		beacon.Received = conn.received.Load()
		return stream.Send(beacon)
	})
}

func (h handlers) Backup(_ *wire.BackupRequest, stream rpc.Calls_BackupServer) error {
	send := func(chunk []byte) error { return stream.Send(answer(chunk, nil)) }
	if err := h.host.Backup(stream.Context(), chunkWriter(send)); err != nil {
		return stream.Send(answer(nil, err))
	}
	return nil
}
