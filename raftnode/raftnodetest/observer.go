package raftnodetest

import "github.com/quorate/quorate/raftnode/client"

// Observer starts an observer on a host, and returns without waiting for it. It is
// a [Cluster.Client] with the host's name, unless an edit changes that. To restart
// it, close or kill it and call Observer again.
func (c *Cluster) Observer(name string, edits ...func(*client.Config)) *client.Client {
	c.t.Helper()
	named := func(config *client.Config) { config.Name = name }
	return c.Client(name, append([]func(*client.Config){named}, edits...)...)
}

// KillObserver ends the observer or client that was last started on a host, as SIGKILL
// would. It does not notify the cluster, so its lease lasts until it expires.
func (c *Cluster) KillObserver(name string) {
	c.t.Helper()
	kill := c.copyOfHost(name).killClient
	if kill == nil {
		c.t.Fatalf("no observer was ever started on %s", name)
	}
	kill()
}
