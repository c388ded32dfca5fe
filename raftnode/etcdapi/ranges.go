package etcdapi

import (
	"cmp"
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
)

func (s kvService) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	if err := validateRange(r); err != nil {
		return nil, err
	}
	c := clientOf(ctx)
	l := s.newListing(c, r)
	response, err := l.next(ctx)
	if err != nil || response.GetHeader() != nil {
		return response, err
	}
	// The answer has several pages. A call that must wait for its turn to gather them holds none meanwhile.
	if !c.large.TryAcquire(1) {
		if l, response = s.newListing(c, r), new(pb.RangeResponse); c.large.Acquire(ctx, 1) != nil {
			return nil, rpctypes.ErrGRPCRequestTooManyRequests
		}
	}
	defer c.large.Release(1)
	for response.GetHeader() == nil {
		page, err := l.next(ctx)
		switch {
		case errors.Is(err, kv.ErrHistoryGone) && r.GetRevision() <= 0:
			l, response = s.newListing(c, r), new(pb.RangeResponse) // The revision that it began at has been compacted.
		case err != nil:
			return nil, err
		default:
			page.Kvs = append(response.GetKvs(), page.GetKvs()...)
			response = page
		}
	}
	return response, nil
}

func (s kvService) RangeStream(r *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	order := r.GetSortOrder()
	switch err := validateRange(r); {
	case err != nil:
		return err
	case order == pb.RangeRequest_DESCEND || order == pb.RangeRequest_ASCEND && r.GetSortTarget() != pb.RangeRequest_KEY:
		return status.Error(codes.Unimplemented, "RangeStream does not support custom sort orders")
	case isFiltered(r):
		return status.Error(codes.Unimplemented, "RangeStream does not support revision filters")
	}
	c := clientOf(stream.Context())
	for l := s.newListing(c, r); ; {
		page, err := l.next(stream.Context())
		if err == nil {
			err = c.caller.SendPage(stream, &pb.RangeStreamResponse{RangeResponse: page})
		}
		if err != nil || page.GetHeader() != nil {
			return err
		}
	}
}

// listing reads the answer to a range request, a page at a time, all at one revision.
type listing struct {
	server  *server
	client  *client
	request *pb.RangeRequest
	// op reads the next page.
	op *wire.KVOp

	// These are set by the first page. Latest is the revision for the header.
	latest uint64
	// total counts the keys in the range, if the request has a limit, and read those in the pages so far.
	total, read int64
}

func (s *server) newListing(c *client, r *pb.RangeRequest) *listing {
	return &listing{server: s, client: c, request: r, op: rangeOp(r)}
}

// next returns the next page. Only the last has a header, a count and More.
func (l *listing) next(ctx context.Context) (*pb.RangeResponse, error) {
	op, first := l.op, l.read == 0
	if first && op.GetTotal() && op.GetSelection() == nil {
		l.total, op.Total = l.client.counts.take(op)
	}
	paged := op.GetKind() == wire.KVOp_KIND_RANGE && op.GetSelection() == nil
	result, err := l.fetch(ctx, paged, l.request.GetSerializable() || !first)
	if err != nil {
		return nil, err
	}
	page := rangeResponse(l.request, loneOutcome(result))
	n := len(page.GetKvs())
	l.latest, l.total, l.read = cmp.Or(l.latest, result.GetRevision()), max(l.total, page.GetCount()), l.read+int64(n)
	if paged && page.GetMore() {
		op.Revision, op.Total = cmp.Or(op.GetRevision(), l.latest), false
		op.Keys = kvproto.Rest(op.GetKeys(), page.GetKvs()[n-1].GetKey(), op.GetReverse())
		if limit := int(op.GetLimit()); n != limit {
			op.Limit = uint32(max(limit-n, 0))
			return &pb.RangeResponse{Kvs: page.GetKvs()}, nil
		}
		l.client.counts.put(op, l.total-l.read)
	}
	page.Header, page.Count = l.server.header(l.latest), max(l.total, l.read)
	return page, nil
}

func (l *listing) fetch(ctx context.Context, paged, stale bool) (*wire.KVResult, error) {
	ctx, cancel := context.WithTimeout(ctx, l.server.requestTimeout())
	defer cancel()
	if paged {
		return l.client.read(ctx, only(l.op), true, stale)
	}
	return l.client.transact(ctx, only(l.op), stale)
}
