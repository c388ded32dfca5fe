package etcdapi

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport/auth"
)

// maxRenewals is how many batches of one stream may be unanswered. With that many, and one more that is full,
// the stream is not read.
const maxRenewals = 4

// renewal is the requests of a stream that share a command.
type renewal struct {
	ids []int64
	// header is from before the renewal, so that no lease is reported alive at a revision that has deleted its keys.
	header *pb.ResponseHeader

	done chan struct{} // Closed once the rest is set.
	// ttls answers the first of ids, or all of them if err is nil.
	ttls []time.Duration
	err  error
}

// LeaseKeepAlive answers a stream's requests in order. Every renewal goes through the log, so the requests that
// arrive during one command share the next. A batch that is full does not wait for those before it.
func (s leaseService) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()

	requests, cause := requestsOf(stream)
	var waiting []int64
	var sent []*renewal // Oldest first.
	for requests != nil || len(waiting)+len(sent) > 0 {
		if len(waiting) > 0 && len(sent) == 0 || len(waiting) == leaseproto.MaxPerRequest && len(sent) < maxRenewals {
			r := &renewal{ids: waiting, header: s.latestHeader(), done: make(chan struct{})}
			running.Go(func() { s.renew(ctx, r) })
			waiting, sent = nil, append(sent, r)
		}
		next, oldest := requests, (<-chan struct{})(nil)
		if len(waiting) == leaseproto.MaxPerRequest {
			next = nil
		}
		if len(sent) > 0 {
			oldest = sent[0].done
		}
		select {
		case request, ok := <-next:
			if ok {
				waiting = append(waiting, request.GetID())
			} else if requests = nil; !errors.Is(cause(), io.EOF) {
				return cause()
			}
		case <-oldest:
			if err := sent[0].answer(stream); err != nil {
				return err
			}
			sent = sent[1:]
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (r *renewal) answer(stream pb.Lease_LeaseKeepAliveServer) error {
	for i, ttl := range r.ttls {
		if err := stream.Send(&pb.LeaseKeepAliveResponse{Header: r.header, ID: r.ids[i], TTL: ttlSeconds(ttl)}); err != nil {
			return err
		}
	}
	return r.err
}

// renew commits a renewal. If one of its leases is denied to the caller, those before it are still renewed.
func (s leaseService) renew(ctx context.Context, r *renewal) {
	defer close(r.done)
	for size := len(r.ids); len(r.ttls) < len(r.ids) && r.err == nil; {
		rest := r.ids[len(r.ttls):]
		ttls, err := s.renewPatiently(ctx, rest[:min(size, len(rest))])
		if errors.Is(err, auth.ErrDenied) && size > 1 {
			size /= 2
			continue
		}
		r.ttls, r.err = append(r.ttls, ttls...), err
	}
}

// renewPatiently tries for the time of one request. A renewal is safe to repeat, so it never reports that its
// outcome is unknown.
func (s leaseService) renewPatiently(ctx context.Context, ids []int64) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	for {
		ttls, err := clientOf(ctx).leaseRequests().RenewForEtcd(ctx, ids)
		if !errors.Is(err, rsm.ErrOutcomeUnknown) && !errors.Is(err, rsm.ErrOverloaded) && !errors.Is(err, rsm.ErrInterrupted) {
			return ttls, err
		}
		if !rsm.Sleep(ctx, s.front.ElectionTimeout/20) {
			return nil, rpctypes.ErrGRPCTimeout
		}
	}
}
