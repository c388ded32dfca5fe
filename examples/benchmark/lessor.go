package main

import (
	"context"
	"errors"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	etcdlease "go.etcd.io/etcd/server/v3/lease"

	"github.com/quorate/quorate/lease"
)

// A lessor takes part in the leases command.
type lessor interface {
	granter
	etcdAPIServer
	// bulk says how to grant fastest: from how many callers, and how many
	// leases to a call of grantMany.
	bulk() (callers, perCall int)
	// grantMany grants a lease for each TTL. A cluster that has granted in no
	// other way numbers them from one.
	grantMany(ctx context.Context, n node, ttls []time.Duration) ([]lease.ID, error)
	renew(ctx context.Context, n node, id lease.ID) error
	// ended says whether a lease is gone, and not merely past its deadline.
	ended(ctx context.Context, n node, id lease.ID) (bool, error)
	// leaseCount counts the leases that have not ended. It may be slow.
	leaseCount(ctx context.Context, n node) (int, error)
	// reopen starts the founders again after close, and waits for no leader.
	reopen(ctx context.Context) error
}

var _, _ lessor = (*quorateCluster)(nil), (*etcdCluster)(nil)

func (*quorateCluster) bulk() (callers, perCall int) { return 4, 1000 }

func (c *quorateCluster) grantMany(ctx context.Context, n node, ttls []time.Duration) ([]lease.ID, error) {
	outcomes, err := c.nodes[n].Leases().GrantMany(ctx, ttls)
	ids := make([]lease.ID, len(outcomes))
	for i, o := range outcomes {
		ids[i] = o.ID
	}
	return ids, err
}

func (c *quorateCluster) renew(ctx context.Context, n node, id lease.ID) error {
	_, err := c.nodes[n].Leases().Renew(ctx, id)
	return err
}

func (c *quorateCluster) ended(ctx context.Context, n node, id lease.ID) (bool, error) {
	_, err := c.nodes[n].Leases().Lookup(ctx, id)
	return errors.Is(err, lease.ErrNotFound), ignoring(lease.ErrNotFound, err)
}

func (c *quorateCluster) leaseCount(_ context.Context, n node) (int, error) { //nolint:unparam // Other systems can fail.
	return c.nodes[n].Status().Leases, nil
}

func (c *quorateCluster) reopen(ctx context.Context) error { return c.start(ctx, founders) }

// etcd has no call that grants more than one lease.
func (*etcdCluster) bulk() (callers, perCall int) { return 512, 1 }

// wholeSeconds rounds a TTL up to what etcd takes.
func wholeSeconds(ttl time.Duration) int64 { return int64(math.Ceil(ttl.Seconds())) }

func (c *etcdCluster) grantMany(ctx context.Context, n node, ttls []time.Duration) (ids []lease.ID, err error) {
	for _, ttl := range ttls {
		request := &etcdserverpb.LeaseGrantRequest{ID: c.lastLease.Add(1), TTL: wholeSeconds(ttl)}
		if _, err := c.nodes[n].Server.LeaseGrant(ctx, request); err != nil {
			return nil, err
		}
		ids = append(ids, lease.ID(request.GetID()))
	}
	return ids, nil
}

// renew changes the leader's memory alone: etcd does not replicate renewals.
func (c *etcdCluster) renew(ctx context.Context, n node, id lease.ID) error {
	_, err := c.nodes[n].Server.LeaseRenew(ctx, etcdlease.LeaseID(id))
	return err
}

func (c *etcdCluster) ended(ctx context.Context, n node, id lease.ID) (bool, error) {
	_, err := c.nodes[n].Server.LeaseTimeToLive(ctx, &etcdserverpb.LeaseTimeToLiveRequest{ID: int64(id)})
	return errors.Is(err, etcdlease.ErrLeaseNotFound), ignoring(etcdlease.ErrLeaseNotFound, err)
}

func (c *etcdCluster) leaseCount(ctx context.Context, n node) (int, error) {
	reply, err := c.nodes[n].Server.LeaseLeases(ctx, &etcdserverpb.LeaseLeasesRequest{})
	return len(reply.GetLeases()), err
}

func (c *etcdCluster) reopen(context.Context) error {
	return together(founders, func(n node) error { return c.start(n, founders, embed.ClusterStateFlagExisting) })
}
