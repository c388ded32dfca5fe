package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"

	"github.com/quorate/quorate/raftnode"
)

// cluster runs several nodes in one process. In production each would have its own host.
type cluster struct {
	dir      string
	founders []string
	seeds    []string

	mu    sync.Mutex // Guards nodes, which the writer reads.
	nodes []*raftnode.Node
}

// start uses one configuration for founders and joiners alike. It would also be
// right for a restart, or after the loss of the disk.
func (c *cluster) start(ctx context.Context, name string, listener net.Listener) error {
	node, err := raftnode.Start(ctx, raftnode.Config{
		Name:            name,
		Dir:             filepath.Join(c.dir, name),
		Listener:        listener, // Nil takes a free port. For a fixed one, set Listen: "HOST:7400".
		Seeds:           c.seeds,
		Founders:        c.founders,
		StopWhenRemoved: true,
	})
	if err != nil {
		return fmt.Errorf("starting %s: %w", name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = append(c.nodes, node)
	return nil
}

// found starts the first voters, and waits until they are a cluster.
func (c *cluster) found(ctx context.Context, names ...string) error {
	// The system picks the ports, so they are opened first to learn the seeds.
	c.founders = names
	var listeners []net.Listener
	for range names {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		listeners = append(listeners, listener)
		c.seeds = append(c.seeds, listener.Addr().String())
	}
	for i, name := range names {
		if err := c.start(ctx, name, listeners[i]); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := c.node(name).Ready(ctx); err != nil {
			return err
		}
	}
	return nil
}

// join starts blank nodes. Each waits until a membership operation adds its name.
func (c *cluster) join(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := c.start(ctx, name, nil); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) all() []*raftnode.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// node returns the node of that name, or nil.
func (c *cluster) node(name string) *raftnode.Node {
	for _, node := range c.all() {
		if node.Status().Name == name {
			return node
		}
	}
	return nil
}

// serving returns the voters that are running.
func (c *cluster) serving() []*raftnode.Node {
	return slices.DeleteFunc(c.all(), func(node *raftnode.Node) bool {
		state := node.Status().State
		return state != raftnode.Leader && state != raftnode.Follower
	})
}

// close stops every node, and reports any that had stopped for a fault.
func (c *cluster) close() error {
	var errs []error
	for _, node := range c.all() {
		errs = append(errs, node.Close())
		if err := node.Err(); !nodeIsGone(err) {
			errs = append(errs, fmt.Errorf("%s: %w", node.Status().Name, err))
		}
	}
	return errors.Join(errs...)
}

// nodeIsGone reports whether err means that a node was closed or removed, both of which this
// example does on purpose.
func nodeIsGone(err error) bool {
	return errors.Is(err, raftnode.ErrClosed) || errors.Is(err, raftnode.ErrRemoved)
}
