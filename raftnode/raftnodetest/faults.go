package raftnodetest

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Stop shuts a host's node down gracefully.
func (c *Cluster) Stop(name string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	node := c.Node(name)
	c.Resume(name)
	if err := node.Shutdown(ctx); err != nil {
		c.t.Errorf("shut %s down: %v", name, err)
	}
}

// Kill ends a host's node as SIGKILL would. Its peers see their connections
// close, and what it had written survives, synced or not.
func (c *Cluster) Kill(name string) {
	c.t.Helper()
	c.end(name, false)
}

// Crash simulates a power loss on a host. Its peers see no connection close, and its disk
// loses what was not synced.
func (c *Cluster) Crash(name string) {
	c.t.Helper()
	c.end(name, true)
}

func (c *Cluster) end(name string, power bool) {
	c.t.Helper()
	node, h := c.Node(name), c.copyOfHost(name)
	if power {
		h.endpoint.PowerOff()
	} else {
		h.endpoint.Kill()
	}
	h.disk.freeze()
	h.process.resume()
	// The node's disk and network are gone, so Close has no effect outside it, and may
	// fail.
	_ = node.Close()
	if power {
		c.setDisk(name, h.disk.synced())
	}
}

// Restart kills a host's node, if it is running, and starts it again.
func (c *Cluster) Restart(name string) {
	c.t.Helper()
	c.Kill(name)
	c.Start(name)
}

// Wipe kills a host's node, if it is running, and gives the host a blank disk.
func (c *Cluster) Wipe(name string) {
	c.t.Helper()
	c.Kill(name)
	c.setDisk(name, newDisk())
}

// StallDisk makes every sync on a host's disk hang, until the function that it
// returns is called or the test ends.
func (c *Cluster) StallDisk(name string) (release func()) {
	stall := make(chan struct{})
	c.copyOfHost(name).disk.stall.Store(&stall)
	release = sync.OnceFunc(func() { close(stall) })
	c.t.Cleanup(release)
	return release
}

// SlowDisk adds a delay to each later write to a host's Raft log. A delay of zero, a crash
// or a wipe ends this.
func (c *Cluster) SlowDisk(name string, delay time.Duration) {
	c.copyOfHost(name).disk.delay.Store(int64(delay))
}

// FailDisk calls fault, from any goroutine, before each operation on a host's disk. If it
// returns an error, the operation fails with that error. A nil fault, a crash or a wipe
// ends this.
func (c *Cluster) FailDisk(name string, fault func(path string) error) {
	c.copyOfHost(name).disk.fault.Store(&fault)
}

// KeepLog sets how many applied entries a node keeps in its Raft log, for nodes started
// after the call. A follower that falls twice that far behind needs a snapshot. The default
// is 100.
func (c *Cluster) KeepLog(entries int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keep = entries
}

// CopyDisk replaces the disk of one host, whose node must not be running, with a
// copy of what is synced on another's. Either may be a host that is only used to
// keep a copy on.
func (c *Cluster) CopyDisk(from, to string) {
	c.t.Helper()
	if slices.Contains(c.Running(), to) {
		c.t.Fatalf("copy a disk to %s: its node is running", to)
	}
	c.setDisk(to, c.copyOfHost(from).disk.synced())
}

func (c *Cluster) setDisk(name string, d *disk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.host(name).disk = d
}

// Isolate partitions the given hosts from all others, including those that are made later, but not
// from each other. Connections are not refused or reset: traffic just stops, until [Cluster.Heal].
func (c *Cluster) Isolate(names ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isolated = append(c.isolated, slices.Clone(names))
	for other := range c.hosts {
		eachLink(names, other, c.Cut)
	}
}

// Cut stops the traffic from one host to another, in that direction only.
func (c *Cluster) Cut(from, to string) { c.net.Cut(from, to, true) }

// Delay adds a latency, in each direction, between a host and all other existing hosts. It
// also limits bandwidth, to 256 KiB per delay.
func (c *Cluster) Delay(name string, delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for other := range c.hosts {
		eachLink([]string{name}, other, func(from, to string) { c.net.Delay(from, to, delay) })
	}
}

// Disconnect resets a host's connections. Data in flight on them is lost.
func (c *Cluster) Disconnect(name string) { c.net.Reset(name) }

// Heal ends every partition, cut and delay. It does not resume a paused process.
func (c *Cluster) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isolated = nil
	c.net.Heal()
}

// eachLink calls do for both directions between each host of a group and another host, unless that
// is in the group too.
func eachLink(group []string, other string, do func(from, to string)) {
	if slices.Contains(group, other) {
		return
	}
	for _, name := range group {
		do(name, other)
		do(other, name)
	}
}
