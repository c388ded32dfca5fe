package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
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
	clip := func(name string) string { return strings.ToValidUTF8(name[:min(len(name), maxClientBytes)], "") }
	name := cmp.Or(clip(sent), "client")
	if caller := connOf(ctx).caller; caller.Certificate != nil {
		caller.Name = clip(caller.Name)
		name = caller.String()
	}
	if host, _, err := net.SplitHostPort(connOf(ctx).String()); err == nil {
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
	if !h.commands.TryAcquire(weight(c.GetBody())) {
		return answer(nil, errServerOverloaded), nil
	}
	defer h.commands.Release(weight(c.GetBody()))
	command := rsm.Command{
		Service: rsm.ServiceOf(c.GetService()), Body: c.GetBody(), Repeatable: request.GetRepeatable(),
		Key: string(c.GetKey()), KeyTime: rsm.Time(c.GetKeyTime()), Client: clientName(ctx, c.GetClient()),
	}
	if err := h.access.prepare(ctx, &command, c.GetGuard().GetObserver()); err != nil {
		return answer(nil, rsm.NotApplied(err)), nil
	}
	result, err := h.host.Propose(ctx, command)
	if denial, ok := errors.AsType[grpcError](err); ok && denial.GRPCStatus().Code() == codes.PermissionDenied {
		return nil, denial
	}
	return answer(result, err), nil
}

// Query sends its answer in pieces. gRPC queues a stream's first message whatever its size, and
// only later ones wait for the network. With pieces, the handler blocks until most of a long answer
// has been sent, so it can count the answer against maxAnswerBacklog meanwhile.
func (h handlers) Query(r *wire.ReadRequest, stream rpc.Calls_QueryServer) error {
	ctx := stream.Context()
	query := rsm.Query{Service: rsm.ServiceOf(r.GetService()), Body: r.GetBody(), Stale: r.GetStale(), AtLeast: r.GetAtLeast()}
	var access rsm.Access
	if h.access.enabled() && h.host.Services()[query.Service] != nil {
		access = h.host.Services()[query.Service].QueryAccess(query.Body)
	}
	if err := h.access.check(ctx, access, query.Body); err != nil {
		return err
	}
	result, err := h.access.query(ctx, h.host, query)
	if size := int64(len(result)); size > answerPiece {
		backlog := connOf(ctx).answers
		if !backlog.TryAcquire(size) {
			// Holding the answer while waiting would use the memory that maxAnswerBacklog is meant
			// to limit. So reserve room for the largest possible answer, and then run the query
			// again.
			size = rsm.MaxAnswerBytes
			if err := backlog.Acquire(ctx, size); err != nil {
				return err
			}
			result, err = h.access.query(ctx, h.host, query)
		}
		defer backlog.Release(size)
	}
	if err != nil {
		return stream.Send(answer(nil, err))
	}
	for piece := range slices.Chunk(result, answerPiece) {
		if err := stream.Send(answer(piece, nil)); err != nil {
			return err
		}
	}
	return nil
}

func (h handlers) Watch(r *wire.ReadRequest, stream rpc.Calls_WatchServer) error {
	ctx, service := stream.Context(), rsm.ServiceOf(r.GetService())
	var access rsm.Access
	if watcher, ok := h.host.Services()[service].(rsm.Watcher); ok {
		access = watcher.WatchAccess(r.GetBody())
	}
	if err := h.access.check(ctx, access, r.GetBody()); err != nil {
		return err
	}
	defer connOf(ctx).watches.Add(-1)
	if connOf(ctx).watches.Add(1) > maxWatches {
		return stream.Send(answer(nil, errTooManyWatches))
	}
	for event, err := range h.host.Watch(ctx, rsm.Watch{Service: service, Body: r.GetBody()}) {
		if denial := h.access.checkEvents(ctx, service, event); denial != nil {
			return stream.Send(answer(nil, denial))
		}
		if err := stream.Send(answer(event, err)); err != nil {
			return err
		}
	}
	return nil
}

func (h handlers) Transfer(ctx context.Context, r *wire.TransferRequest) (*wire.Answer, error) {
	return answer(nil, h.host.Transfer(ctx, rsm.Seat(r.GetTo()))), nil
}

func (h handlers) Status(context.Context, *wire.StatusRequest) (*wire.NodeStatus, error) {
	s := h.host.Status()
	if h.access.Authorize != nil {
		// In LastSlowApply, the text after the semicolon describes a command, and may name a key
		// that the caller must not see. The node logs it in full.
		s.LastSlowApply, _, _ = strings.Cut(s.GetLastSlowApply(), ";")
	}
	return s, nil
}

func (h handlers) Follow(r *wire.FollowRequest, stream rpc.Calls_FollowServer) error {
	follows := &connOf(stream.Context()).follows
	defer follows.Add(-1)
	if follows.Add(1) > maxWatches {
		return stream.Send(&wire.Beacon{Unfit: rsm.EncodeError(errTooManyFollows)})
	}
	return h.host.Follow(stream.Context(), r, stream.Send)
}

func (h handlers) Backup(_ *wire.BackupRequest, stream rpc.Calls_BackupServer) error {
	send := func(chunk []byte) error { return stream.Send(answer(chunk, nil)) }
	if err := h.host.Backup(stream.Context(), chunkWriter(send)); err != nil {
		return stream.Send(answer(nil, err))
	}
	return nil
}
