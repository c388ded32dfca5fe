package raftnodetest

import "github.com/quorate/quorate/raftnode"

// UseMachine sets where nodes get their [raftnode.Machine] from. The factory is called for
// every start of a node, so a restart loses the machine's in-memory fields, as it would in
// a real process. Running nodes keep the machine that they have.
//
// With no hosts, it applies to every host. Otherwise it applies only to those named, which
// lets a test do a rolling upgrade:
//
//	c.UseMachine(newVersion2, "a")
//	c.Restart("a")
func (c *Cluster) UseMachine(factory func(host string) raftnode.Machine, hosts ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(hosts) == 0 {
		c.factory = factory
		for _, h := range c.hosts {
			h.factory = factory
		}
	}
	for _, name := range hosts {
		c.host(name).factory = factory
	}
}
