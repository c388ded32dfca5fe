package main

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/etcdapi"
	"github.com/quorate/quorate/transport/auth"
)

// quorateCluster runs quorate with every setting at its default.
type quorateCluster struct {
	site
	nodes [maxNodes]*raftnode.Node
	tls   *auth.Credentials // Nil for plaintext.
	// machines is filled by useMachine.
	machines [maxNodes]raftnode.Machine
	// etcdAPI is nil unless the nodes serve etcd's API. Each does so until it stops.
	etcdAPI *errgroup.Group
}

var _ interface {
	granter
	proposer
	reader
	forwarder
	clientServer
	etcdAPIServer
	reconfigurer
	stopper
} = (*quorateCluster)(nil)

func openQuorate(s site) cluster { return &quorateCluster{site: s} }

func (c *quorateCluster) found(ctx context.Context) error { return c.start(ctx, founders) }

func (c *quorateCluster) start(ctx context.Context, nodes []node) error {
	return together(nodes, func(n node) error {
		listen, err := c.listen(n)
		if err != nil {
			return err
		}
		c.nodes[n], err = raftnode.Start(ctx, raftnode.Config{
			Name: n.String(), Dir: c.dir(n), Listen: listen, Advertise: c.address(n), Seeds: c.seeds(), Founders: founderNames,
			TLS: c.tls, Machine: c.machines[n],
		})
		if err != nil || c.etcdAPI == nil {
			return err
		}
		listener, err := net.Listen("tcp", c.clientAddress(n))
		if err == nil {
			c.etcdAPI.Go(func() error { return etcdapi.Serve(context.WithoutCancel(ctx), c.nodes[n], listener) })
		}
		return err
	})
}

func (c *quorateCluster) serveEtcdAPI() { c.etcdAPI = new(errgroup.Group) }

func (c *quorateCluster) leads(n node) bool {
	select {
	case <-c.nodes[n].Done():
		return false
	default:
		return c.nodes[n].Status().Leader == n.String()
	}
}

func (c *quorateCluster) put(ctx context.Context, n node, key string, value []byte) error {
	_, err := c.nodes[n].KV().Put(ctx, key, value)
	return err
}

func (c *quorateCluster) holds(ctx context.Context, n node, key string) (bool, error) {
	_, err := c.nodes[n].KV().Get(ctx, key, kv.Stale())
	return err == nil, ignoring(kv.ErrNotFound, err)
}

func (c *quorateCluster) read(ctx context.Context, n node, key string) ([]byte, error) {
	entry, err := c.nodes[n].KV().Get(ctx, key)
	return entry.Value, err
}

func (*quorateCluster) forwards() {}

// serveClients has nothing to do, as clients use the same port as peers.
func (*quorateCluster) serveClients() {}

func (c *quorateCluster) connect(ctx context.Context, n node) (remote, error) {
	connected, err := client.Connect(ctx, client.Config{Seeds: []string{c.address(n)}, SeedsOnly: true, TLS: c.tls})
	if err != nil {
		return remote{}, err
	}
	return remote{close: connected.Close, put: func(ctx context.Context, key string, value []byte) error {
		_, err := connected.KV().Put(ctx, key, value)
		return err
	}}, nil
}

func (c *quorateCluster) grant(ctx context.Context, n node, ttl time.Duration) error {
	_, err := c.nodes[n].Leases().Grant(ctx, ttl)
	return err
}

func (*quorateCluster) settle(context.Context) error { return nil }

// change is one operation, in which newcomers are learners until caught up. They start while it
// is requested, since the two may come in either order.
func (c *quorateCluster) change(ctx context.Context, leader node, newcomers, leavers []node) error {
	var voters []string
	for n := range node(maxNodes) {
		if (c.nodes[n] != nil || slices.Contains(newcomers, n)) && !slices.Contains(leavers, n) {
			voters = append(voters, n.String())
		}
	}
	members := c.nodes[leader].Members()
	var starting errgroup.Group
	starting.Go(func() error { return c.start(ctx, newcomers) })
	var op *membership.Operation
	var err error
	if len(newcomers) == 1 && len(leavers) == 1 {
		op, err = members.Replace(ctx, leavers[0].String(), newcomers[0].String())
	} else {
		op, err = members.Set(ctx, voters, nil)
	}
	if err := errors.Join(err, starting.Wait()); err != nil {
		return err
	}
	return op.Wait(ctx)
}

func (c *quorateCluster) voters(ctx context.Context, leader node) ([]string, error) {
	roster, err := c.nodes[leader].Members().List(ctx)
	var addresses []string
	for _, m := range roster.Members {
		if m.Role == membership.Voter {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses, err
}

func (c *quorateCluster) halt(_ context.Context, n node) error     { return c.nodes[n].Close() }
func (c *quorateCluster) retire(ctx context.Context, n node) error { return c.nodes[n].Shutdown(ctx) }

// putDespite writes through one surviving follower, which finds the leader by
// itself. The peers are instead told who leads, within a millisecond.
func (c *quorateCluster) putDespite(ctx context.Context, doomed node, key string, value []byte) error {
	return c.put(ctx, doomed.nextFounder(), key, value)
}

func (c *quorateCluster) close() error {
	var errs []error
	for _, n := range c.nodes {
		if n != nil {
			errs = append(errs, n.Close())
		}
	}
	if c.etcdAPI != nil {
		errs = append(errs, c.etcdAPI.Wait())
	}
	return errors.Join(errs...)
}
