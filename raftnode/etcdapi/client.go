package etcdapi

import (
	"context"
	"net"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/peer"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/transport"
)

// client is one connection's caller, with managers that can do only what that caller may. It doubles as the
// connection's remote address, because the address is all that gRPC tells a handler about its connection.
type client struct {
	net.Addr
	caller *transport.Caller
	keys   *kv.Manager
	leases *lease.Manager

	// large is held by the one call that is building an answer of more than a page.
	large  *semaphore.Weighted
	counts countCache
	limits *callLimits
	// watches counts those of all its streams, against maxWatches.
	watches atomic.Int64
}

func newClient(caller *transport.Caller, address net.Addr) *client {
	return &client{
		Addr: address, caller: caller, keys: kvsvc.NewManager(caller), leases: leasesvc.NewManager(caller),
		large: semaphore.NewWeighted(1), limits: newCallLimits(),
	}
}

// requests returns what keys sends its requests with. Those have options that the Go API does not offer.
func (c *client) requests() *kvproto.Client { return (*kvproto.Client)(c.keys) }

func (c *client) members() *membership.Manager { return membersvc.NewManager(c.caller) }

// clientConn is a connection that has been admitted.
type clientConn struct {
	net.Conn
	client *client
}

func (c clientConn) RemoteAddr() net.Addr { return c.client }

// clientOf returns the client whose request a handler is serving.
func clientOf(ctx context.Context) *client {
	p, _ := peer.FromContext(ctx)
	c, _ := p.Addr.(*client)
	return c
}
