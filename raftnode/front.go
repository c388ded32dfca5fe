package raftnode

import (
	"context"
	"net"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/raftnode/internal/front"
	"github.com/quorate/quorate/transport"
)

// frontTap gives package etcdapi access to the node, under a name that is not exported.
type frontTap = front.Tap

// front returns the node as its front ends see it.
func (n *Node) front() front.Node {
	return front.Node{
		Open: n.openPort, Condition: n.frontCondition, Revision: n.services.keys.Revision, Changed: n.active.changed.Changed,
		OpenMux:    n.openMux,
		StateBytes: func() (int64, error) { return n.store.State().DiskBytes() },
		TLS:        n.settings.TLS != nil, Tags: n.settings.Tags, Logger: n.log, ElectionTimeout: n.settings.ElectionTimeout,
	}
}

func (n *Node) openPort(listener net.Listener) (*transport.Port, error) {
	address := listener.Addr()
	if _, tcp := address.(*net.TCPAddr); tcp && n.settings.loopbackOnly() && !hostport.IsLoopback(address.String()) {
		return nil, n.settings.beyondLoopback(address.String())
	}
	return transport.NewPort(listener, n.host(), n.access()), nil
}

func (n *Node) openMux(ctx context.Context) kvsvc.Mux {
	remote := n.host()
	return n.services.keys.OpenMux(func(read func(*rsm.View) error) error {
		r, err := remote.replica(ctx)
		if err != nil {
			return err
		}
		return r.Read(ctx, rsm.Query{Service: rsm.KV, Stale: true}, read)
	})
}

func (n *Node) frontCondition() front.Condition {
	var c front.Condition
	c.Cluster, c.Member = n.store.IDs()
	if a := n.active.Load(); a != nil {
		s := a.replica.Status()
		c.Serving = s.Applied > 0 && n.clients.drainTime.Load() == nil
		c.HasLeader, c.CutOff, c.Term = s.Leader != 0 && !s.CutOff, s.CutOff, s.Term
	}
	c.Away = !c.Serving && (n.clients.drainTime.Load() != nil || n.reporter.unwanted() != nil)
	return c
}
