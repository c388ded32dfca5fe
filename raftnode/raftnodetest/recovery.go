package raftnodetest

import (
	"context"
	"io"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/rig"
)

// Restore runs [raftnode.Restore] on a host's disk, for the node of that host: it
// fills in the config's Dir and Name. [Cluster.Start] then starts the node.
func (c *Cluster) Restore(name string, backup io.Reader, config raftnode.RestoreConfig) (raftnode.NewEpoch, error) {
	ctx, node := c.offline(name)
	config.Dir, config.Name = node.Dir, node.Name
	return raftnode.Restore(ctx, backup, config)
}

// Recover runs [raftnode.Recover] on the directory of a host's node.
func (c *Cluster) Recover(name string) (raftnode.NewEpoch, error) {
	ctx, node := c.offline(name)
	return raftnode.Recover(ctx, node.Dir)
}

// Inspect runs [raftnode.Inspect] on the directory of a host's node.
func (c *Cluster) Inspect(name string) (raftnode.Inspection, error) {
	ctx, node := c.offline(name)
	return raftnode.Inspect(ctx, node.Dir)
}

// offline returns a context that leads to a host's disk, and its node's Config.
func (c *Cluster) offline(name string) (context.Context, raftnode.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.host(name)
	return rig.With(context.Background(), h.disk.mount(c.keep)), h.config
}
