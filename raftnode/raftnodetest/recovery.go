package raftnodetest

import (
	"context"
	"io"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/offline"
)

// Restore runs [raftnode.Restore] on a host's disk, for the node of that host: it
// fills in the config's Dir and Name. [Cluster.Start] then starts the node.
func (c *Cluster) Restore(name string, backup io.Reader, config raftnode.RestoreConfig) (raftnode.NewEpoch, error) {
	e, node := c.mount(name)
	config.Dir, config.Name, config.Env = node.Dir, node.Name, &e
	return raftnode.Restore(context.Background(), backup, config)
}

// Recover runs [raftnode.Recover] on the directory of a host's node.
func (c *Cluster) Recover(name string) (raftnode.NewEpoch, error) {
	e, node := c.mount(name)
	epoch, err := offline.Recover(context.Background(), e, node.Dir)
	return raftnode.NewEpoch(epoch), err
}

// Inspect runs [raftnode.Inspect] on the directory of a host's node.
func (c *Cluster) Inspect(name string) (raftnode.Inspection, error) {
	e, node := c.mount(name)
	in, err := offline.Inspect(context.Background(), e, node.Dir)
	return raftnode.Inspection(in), err
}

// mount returns an environment with a host's disk, and its node's Config.
func (c *Cluster) mount(name string) (env.Env, raftnode.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.host(name)
	return h.disk.mount(c.keep), h.config
}
