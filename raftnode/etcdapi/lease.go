package etcdapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/wire"
)

// leaseService is etcd's Lease service. The replicated service resolves the IDs that callers chose. Renewals
// are in keepalive.go.
type leaseService struct {
	pb.UnimplementedLeaseServer
	*server
}

// leaseRequests returns what the client's lease manager sends its requests with.
func (c *client) leaseRequests() *leaseproto.Client { return (*leaseproto.Client)(c.leases) }

// minTTL returns the seconds to which a shorter TTL is raised: as in etcd, one and a half election timeouts.
func minTTL(electionTimeout time.Duration) int64 {
	return int64((3*electionTimeout/2 + time.Second - 1) / time.Second)
}

// ttlSeconds returns a TTL as etcd reports it. One from the Go API is rounded down, so that its holder does
// not count on more than it has, but not to zero, which means that there is no lease.
func ttlSeconds(ttl time.Duration) int64 {
	if ttl == 0 {
		return 0
	}
	return max(int64(ttl/time.Second), 1)
}

func (s leaseService) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	if r.GetTTL() > ttlSeconds(leaseproto.MaxEtcdTTL) {
		return nil, rpctypes.ErrGRPCLeaseTTLTooLarge
	}
	ttl := max(r.GetTTL(), minTTL(s.front.ElectionTimeout))
	id, err := clientOf(ctx).leaseRequests().GrantForEtcd(ctx, r.GetID(), time.Duration(ttl)*time.Second)
	if err != nil {
		return nil, err
	}
	return &pb.LeaseGrantResponse{Header: s.latestHeader(), ID: id, TTL: ttl}, nil
}

func (s leaseService) LeaseRevoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	if err := clientOf(ctx).leaseRequests().RevokeForEtcd(ctx, r.GetID()); err != nil {
		return nil, err
	}
	return &pb.LeaseRevokeResponse{Header: s.latestHeader()}, nil
}

func (s leaseService) LeaseTimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	query := &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LOOKUP, Ids: []uint64{uint64(r.GetID())}, Etcd: true}
	if r.GetKeys() {
		query.Kind = wire.LeaseQuery_KIND_KEYS
	}
	response := &pb.LeaseTimeToLiveResponse{ID: r.GetID()}
	for {
		page, err := clientOf(ctx).leaseRequests().Query(ctx, query)
		if err != nil {
			return nil, err
		}
		if page.GetStatuses()[0] != wire.LeaseStatus_LEASE_STATUS_OK {
			return &pb.LeaseTimeToLiveResponse{Header: s.latestHeader(), ID: r.GetID(), TTL: -1}, nil
		}
		// Some time has passed since the entry that the lease's time is as of, so it never has its whole TTL left.
		response.TTL = (page.GetRemainingNanos()[0] - 1) / int64(time.Second)
		response.GrantedTTL = ttlSeconds(leaseproto.FromMillis(page.GetTtlMillis()[0]))
		if response.Keys = append(response.Keys, page.GetKeys()...); !page.GetMore() {
			response.Header = s.latestHeader()
			return response, nil
		}
		query.After = response.GetKeys()[len(response.GetKeys())-1]
	}
}

// listedLease is what a listing holds for a lease until it is sorted.
type listedLease struct{ etcdID, remaining int64 }

// LeaseLeases lists the leases in the order of their deadlines, as etcd does.
func (s leaseService) LeaseLeases(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	c := clientOf(ctx)
	listed, next, err := s.listLeases(ctx, nil, 0)
	if next != 0 {
		if err := c.large.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer c.large.Release(1)
	}
	for next != 0 {
		listed, next, err = s.listLeases(ctx, listed, next)
	}
	if err != nil {
		return nil, err
	}
	slices.Reverse(listed) // Of those that tie, the oldest is then first.
	slices.SortStableFunc(listed, func(a, b listedLease) int { return cmp.Compare(a.remaining, b.remaining) })
	statuses, leases := make([]pb.LeaseStatus, len(listed)), make([]*pb.LeaseStatus, len(listed))
	for i, l := range listed {
		statuses[i].ID, leases[i] = l.etcdID, &statuses[i]
	}
	return &pb.LeaseLeasesResponse{Header: s.latestHeader(), Leases: leases}, nil
}

// listLeases appends a page of the leases whose IDs are below before. If more follow, next is the before of
// their page.
func (s leaseService) listLeases(ctx context.Context, listed []listedLease, before uint64) (_ []listedLease, next uint64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	page, err := clientOf(ctx).leaseRequests().Query(ctx, &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LIST, Before: before, Etcd: true})
	for i, id := range page.GetEtcdIds() {
		listed = append(listed, listedLease{id, page.GetRemainingNanos()[i]})
	}
	if page.GetMore() {
		next = page.GetIds()[len(page.GetIds())-1]
	}
	return listed, next, err
}
