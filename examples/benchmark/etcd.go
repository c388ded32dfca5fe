package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
)

// etcdCluster runs embedded etcd, silent, and with no client port unless a row
// needs one. Calls go straight to the EtcdServer, below gRPC and even below the
// in-process client.
//
// Its settings are the defaults, which have the common timeouts and are already
// the quick ones. Only its log is synced before an answer. Its backend commits
// every 100 ms or 10,000 writes, with a free list that is a map and is not synced.
// A first election is brought forward. Nothing is compacted in a run, though a put
// does more than quorate's in that it keeps the key's earlier values. It ends at
// most 1,000 leases a second, which no setting changes.
//
// By default etcd refuses a change of members whose quorum depends on a member that has been
// connected for less than five seconds. The unchecked variant has that check off.
type etcdCluster struct {
	site
	strict  bool
	serving bool // It has a port for clients.
	nodes   [maxNodes]*embed.Etcd
	stop    [maxNodes]func()

	lastLease atomic.Int64 // The last ID that grantMany chose.
}

var _ interface {
	granter
	reader
	forwarder
	clientServer
	etcdAPIServer
	reconfigurer
	stopper
} = (*etcdCluster)(nil)

func openEtcd(s site) cluster          { return &etcdCluster{site: s, strict: true} }
func openUncheckedEtcd(s site) cluster { return &etcdCluster{site: s} }

// found starts the founders in turn. Started together, they would lose seconds:
// each asks the others whether a cluster exists before it answers them.
func (c *etcdCluster) found(context.Context) error {
	for _, n := range founders {
		if err := c.start(n, founders, embed.ClusterStateFlagNew); err != nil {
			return err
		}
	}
	return nil
}

func (c *etcdCluster) peerURLs(n node) []url.URL {
	return []url.URL{{Scheme: "http", Host: c.address(n)}}
}

// start does not wait for ReadyNotify, which can take a joiner seven seconds
// longer than it takes to vote and replicate.
func (c *etcdCluster) start(n node, members []node, state string) error {
	var initial []string
	for _, m := range members {
		initial = append(initial, fmt.Sprintf("%v=http://%s", m, c.address(m)))
	}
	listen, err := c.listen(n)
	if err != nil {
		return err
	}
	config := embed.NewConfig()
	config.Name, config.Dir = n.String(), c.dir(n)
	config.ListenPeerUrls, config.AdvertisePeerUrls = []url.URL{{Scheme: "http", Host: listen}}, c.peerURLs(n)
	config.ListenClientUrls, config.AdvertiseClientUrls = nil, nil
	if c.serving {
		config.ListenClientUrls = []url.URL{{Scheme: "http", Host: c.forClients[n]}}
		config.AdvertiseClientUrls = config.ListenClientUrls
	}
	config.InitialCluster, config.ClusterState = strings.Join(initial, ","), state
	config.StrictReconfigCheck = c.strict
	config.LogLevel = "panic"

	started, err := embed.StartEtcd(config)
	if err != nil {
		return fmt.Errorf("starting %v: %w", n, err)
	}
	c.nodes[n] = started
	c.stop[n] = sync.OnceFunc(func() {
		started.Server.HardStop() // Close alone would transfer leadership.
		started.Close()
	})
	return nil
}

func (c *etcdCluster) leads(n node) bool {
	server := c.nodes[n].Server
	select {
	case <-server.StoppingNotify():
		return false
	default:
		return server.Leader() == server.MemberID()
	}
}

func (c *etcdCluster) put(ctx context.Context, n node, key string, value []byte) error {
	_, err := c.nodes[n].Server.Put(ctx, &etcdserverpb.PutRequest{Key: []byte(key), Value: value})
	return err
}

func (c *etcdCluster) holds(ctx context.Context, n node, key string) (bool, error) {
	reply, err := c.nodes[n].Server.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(key), Serializable: true})
	return reply.GetCount() > 0, err
}

func (c *etcdCluster) read(ctx context.Context, n node, key string) ([]byte, error) {
	reply, err := c.nodes[n].Server.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(key)})
	if len(reply.GetKvs()) == 0 {
		return nil, err
	}
	return reply.GetKvs()[0].GetValue(), err
}

func (*etcdCluster) forwards() {}

func (c *etcdCluster) serveClients() { c.serving = true }
func (c *etcdCluster) serveEtcdAPI() { c.serving = true }

func (c *etcdCluster) connect(_ context.Context, n node) (remote, error) {
	client, err := newClientv3(c.clientAddress(n))
	if err != nil {
		return remote{}, err
	}
	return remote{close: client.Close, put: func(ctx context.Context, key string, value []byte) error {
		_, err := client.Put(ctx, key, string(value))
		return err
	}}, nil
}

func (c *etcdCluster) grant(ctx context.Context, n node, ttl time.Duration) error {
	_, err := c.nodes[n].Server.LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{TTL: int64(ttl.Seconds())})
	return err
}

// settle waits out the first five seconds, during which etcd refuses changes, so that they
// are not timed.
func (c *etcdCluster) settle(ctx context.Context) error {
	if !c.strict {
		return nil
	}
	return pause(ctx, etcdserver.HealthInterval)
}

// change adds each newcomer straight as a voter, which saves the promotion that
// a learner would need. They go one at a time, as etcd requires.
func (c *etcdCluster) change(ctx context.Context, leader node, newcomers, leavers []node) error {
	server := c.nodes[leader].Server
	var added [maxNodes]uint64
	for _, n := range newcomers {
		var err error
		if added[n], err = c.add(ctx, server, n); err != nil {
			return err
		}
	}
	if err := awaitCaughtUp(ctx, newcomers, func(n node) bool { return c.nodes[n].Server.AppliedIndex() >= added[n] }); err != nil {
		return err
	}
	for _, n := range leavers {
		err := until(ctx, fmt.Sprintf("%v is removed", n), func() (bool, error) {
			return accepted(server.RemoveMember(ctx, uint64(c.nodes[n].Server.MemberID())))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// add returns an index no lower than that of the entry that added n.
func (c *etcdCluster) add(ctx context.Context, leader *etcdserver.EtcdServer, n node) (uint64, error) {
	member := membership.NewMember("", c.peerURLs(n), "", new(time.Now()))
	err := until(ctx, fmt.Sprintf("%v is added", n), func() (bool, error) {
		return accepted(leader.AddMember(ctx, *member))
	})
	if err != nil {
		return 0, err
	}
	index := leader.CommittedIndex()

	// A joiner takes the list of members from the first that answers, in the
	// order of their URLs, and gives up if it is not on that list.
	members := []node{n}
	for m, running := range c.nodes {
		if running == nil {
			continue
		}
		members = append(members, node(m))
		err := until(ctx, fmt.Sprintf("%v knows of %v", node(m), n), func() (bool, error) {
			return running.Server.Cluster().Member(member.ID) != nil, nil
		})
		if err != nil {
			return 0, err
		}
	}
	return index, c.start(n, members, embed.ClusterStateFlagExisting)
}

// accepted returns false and no error if the strict check refused a change for now, so that
// the caller retries.
func accepted(_ []*membership.Member, err error) (bool, error) {
	if errors.Is(err, etcderrors.ErrUnhealthy) || errors.Is(err, etcderrors.ErrNotEnoughStartedMembers) {
		return false, nil
	}
	return err == nil, err
}

func (c *etcdCluster) voters(_ context.Context, leader node) ([]string, error) {
	var addresses []string
	for _, m := range c.nodes[leader].Server.Cluster().Members() {
		if !m.IsLearner {
			addresses = append(addresses, strings.TrimPrefix(m.PeerURLs[0], "http://"))
		}
	}
	return addresses, nil
}

func (c *etcdCluster) halt(_ context.Context, n node) error {
	c.stop[n]()
	return nil
}

func (c *etcdCluster) retire(_ context.Context, n node) error {
	c.nodes[n].Server.Stop()
	return nil
}

// putDespite writes at whichever node leads. Through a follower, a write that
// was forwarded to the old leader would wait out a timeout of seven seconds.
func (c *etcdCluster) putDespite(ctx context.Context, _ node, key string, value []byte) error {
	leader, err := findLeader(ctx, c)
	if err != nil {
		return err
	}
	return c.put(ctx, leader, key, value)
}

func (c *etcdCluster) close() error {
	var wg sync.WaitGroup
	for _, stop := range c.stop {
		if stop != nil {
			wg.Go(stop)
		}
	}
	wg.Wait()
	return nil
}
