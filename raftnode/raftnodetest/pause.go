package raftnodetest

import (
	"sync/atomic"

	"github.com/quorate/quorate/raftnode/internal/memnet"
)

// Pause stops the node, client or observer that was last started on a host, as SIGSTOP or a long
// garbage collection would, until [Cluster.Resume] or the end of the test.
//
// The process sends and receives nothing, and closes no connection. Its host still accepts
// connections. A node takes no step of Raft, writes nothing to its log and starts no Apply, so a
// leader goes on believing that it leads. The clock keeps running, and on resuming the process finds
// that its timeouts and leases have run out.
//
// Go cannot stop a goroutine, so the program's own keep running, such as a machine's Lead. A call
// that they make on the paused node or client waits, and is sent when the process resumes. Calls that
// it answers from memory or its own disk still return, such as Status and a stale read. A session's
// context still ends at its deadline.
//
// [Cluster.Kill], [Cluster.Crash] and [Cluster.KillObserver] end a paused process without letting it
// send anything more. [Cluster.Stop] resumes it first.
func (c *Cluster) Pause(name string) {
	c.t.Helper()
	p := c.process(name)
	if p.resumed.CompareAndSwap(nil, new(make(chan struct{}))) {
		p.endpoint.Pause()
		c.t.Cleanup(p.resume)
	}
}

// Resume ends a host's [Cluster.Pause]. It does nothing if the host's process is not paused.
func (c *Cluster) Resume(name string) {
	c.t.Helper()
	c.process(name).resume()
}

func (c *Cluster) process(name string) *process {
	c.t.Helper()
	p := c.copyOfHost(name).process
	if p == nil {
		c.t.Fatalf("no node, client or observer was ever started on %s", name)
	}
	return p
}

// process is one run of a node or a client on a host.
type process struct {
	endpoint *memnet.Endpoint
	// resumed is set while the process is paused, to a channel that is closed when the pause ends.
	resumed atomic.Pointer[chan struct{}]
}

func (p *process) paused() bool { return p.resumed.Load() != nil }

func (p *process) resume() {
	if resumed := p.resumed.Swap(nil); resumed != nil {
		p.endpoint.Resume()
		close(*resumed)
	}
}

// awaitResume blocks while the process is paused, unless stopping is closed.
func (p *process) awaitResume(stopping <-chan struct{}) {
	for resumed := p.resumed.Load(); resumed != nil; resumed = p.resumed.Load() {
		select {
		case <-*resumed:
		case <-stopping:
			return
		}
	}
}
