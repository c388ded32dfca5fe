package client

import (
	"context"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// Client is a connection to a cluster. It is safe for concurrent use, and one
// is enough for a process.
type Client struct {
	tracker *tracker
	conn    *remote
	members *membership.Manager
	leases  *lease.Manager
	kv      *kv.Manager
	// observer is nil for a client without a name.
	observer *observer
}

// Connect returns a client that looks for a server in the background. It does
// not wait for one, so it succeeds while the cluster is down, and ctx has no
// bearing on the client's life. A bad Config matches [ErrInvalid], and the
// message lists every fault.
//
// With a Name the client is an observer, and joins in the background as well.
// [Client.Ready] waits for that, and reports a refusal.
func Connect(ctx context.Context, config Config) (*Client, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	memory, err := recall(config)
	if err != nil {
		return nil, err
	}
	t := startTracker(context.WithoutCancel(ctx), config, memory)
	conn := &remote{tracker: t, caller: config.Caller}
	c := &Client{tracker: t, conn: conn, members: membersvc.NewManager(conn), leases: leasesvc.NewManager(conn), kv: kvsvc.NewManager(conn)}
	if config.Name != "" {
		startObserver(c, config.claim(), memory.GetId())
	}
	return c, nil
}

// Members returns the manager of the cluster's membership.
func (c *Client) Members() *membership.Manager { return c.members }

// Leases returns the manager of the cluster's leases.
func (c *Client) Leases() *lease.Manager { return c.leases }

// KV returns the manager of the cluster's keys.
func (c *Client) KV() *kv.Manager { return c.kv }

// Close drops the client's connections, and fails the calls under way and all
// later ones with [ErrClosed]. It revokes no lease, and may be repeated.
//
// An observer stays up until its lease runs out, so that its next process can
// resume it unnoticed. [Client.Leave] is for one that is not coming back.
// Close lets that process take over at once, so stop the session's work first.
func (c *Client) Close() error {
	if c.observer != nil {
		c.observer.release()
	}
	c.tracker.close()
	return nil
}
