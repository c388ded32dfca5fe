package raftnodetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/memnet"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/storage"
)

const (
	// waitTimeout is how much fake time a Cluster waits for anything.
	waitTimeout = time.Minute
	dataDir     = "/data"
	memory      = 4 << 20
)

// Cluster is a set of simulated hosts. Its methods fail the test on error, so call those
// that wait or start a node from the test's goroutine.
type Cluster struct {
	t       *testing.T
	net     memnet.Network
	log     *slog.Logger
	effects *recorder

	mu        sync.Mutex // Guards what follows, and the hosts.
	hosts     map[string]*host
	dns       map[string][]string
	isolated  [][]string                    // The groups of hosts that Isolate has cut off since the last Heal.
	addresses int                           // How many IP addresses have been given out.
	keep      int                           // See KeepLog.
	factory   func(string) raftnode.Machine // Makes the machines of hosts that are created later.
}

// host is a simulated computer.
type host struct {
	ip   string
	disk *disk
	// config is the Config with which the host's node was last started.
	config  raftnode.Config
	factory func(string) raftnode.Machine
	// skew is how long the host's node sleeps before it applies an entry with a machine command. It
	// differs between hosts, so that an Apply which reads the clock gives different results.
	skew time.Duration
	// pretend, if set, edits the node's Env to simulate another release, with another protocol
	// version or other services.
	pretend func(*env.Env)
	// These belong to the node that was started last.
	node     *raftnode.Node
	store    *storage.Store
	endpoint *memnet.Endpoint
	instance *instance
	form     outside.Form
	// accounted says that the test has already been told why the host's last node stopped, by
	// Stopped or by a failure.
	accounted bool
	// process is the node or client that was started last.
	process *process
	// killClient ends the client that was last started on the host.
	killClient func()
}

// Run runs a test on a cluster that has no hosts yet, and closes its nodes and clients
// afterwards. The test fails if the replicas then differ (see [Cluster.CompareStates]), if
// a machine's error or panic stopped a node at any point (see [Cluster.Stopped]), or if a
// goroutine has leaked.
//
// Run also checks that Apply does not depend on the machine's in-memory fields. Once the
// nodes are closed, it takes one of their machines and a new one from the same factory.
// Each applies the last few commands to a copy of the state, with no hooks run. If the
// effects differ, the test fails. For [raftnode.InMemory], the new machine is restored from a
// snapshot of the other, so this finds what a snapshot leaves out. It is skipped for a database.
func Run(t *testing.T, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) {
		c := &Cluster{t: t, log: newLogger(t), effects: &recorder{first: map[application]firstApplied{}}, hosts: map[string]*host{}, dns: map[string][]string{}}
		t.Cleanup(c.closeAll)
		t.Cleanup(func() {
			c.Heal()
			if err := c.CompareStates(); err != nil {
				t.Errorf("the replicas have diverged: %v", err)
			}
		})
		test(t, c)
	})
}

// closeAll ends a test: it closes the nodes, and makes the checks that need them stopped.
func (c *Cluster) closeAll() {
	closed := slices.DeleteFunc(c.Running(), func(name string) bool {
		err := c.Node(name).Close()
		if err != nil {
			c.t.Errorf("close %s: %v", name, err)
		}
		return err != nil
	})
	if !c.t.Failed() && !c.effects.found() {
		if err := c.checkMemory(closed); err != nil {
			c.t.Errorf("the machine's Apply depends on its memory, or is random, so replicas will diverge after a restart: %v", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.hosts)) {
		c.account(name)
	}
}

// newLogger returns a logger that writes to the test, timed from its start.
func newLogger(t *testing.T) *slog.Logger {
	start := time.Now()
	return slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime {
				return slog.Duration("at", a.Value.Time().Sub(start).Round(100*time.Microsecond))
			}
			return a
		},
	}))
}

// host returns the named host, making it if need be. The caller holds mu.
func (c *Cluster) host(name string) *host {
	h := c.hosts[name]
	if h == nil {
		h = &host{ip: c.newIP(), disk: newDisk(), factory: c.factory, skew: time.Duration(len(c.hosts)) * time.Microsecond, config: raftnode.Config{
			Name: name, Dir: dataDir, Seeds: []string{Seed}, Memory: memory, Insecure: true, Logger: c.log,
		}}
		c.hosts[name] = h
		for _, group := range c.isolated {
			eachLink(group, name, c.Cut)
		}
	}
	return h
}

// copyOfHost returns a copy of the named host, which it creates if need be.
func (c *Cluster) copyOfHost(name string) host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.host(name)
}

// Found starts the named hosts as the founders of a cluster, and waits until
// they are ready.
func (c *Cluster) Found(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Start(name, func(config *raftnode.Config) {
			config.Founders = names
			if len(names) == 1 {
				config.Seeds = nil // A single founder with seeds would wait for them to answer.
			}
		})
	}
	c.Ready(names...)
	if len(names) == 1 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.hosts[names[0]].config.Seeds = []string{Seed}
	}
}

// Start starts a node on a host and returns without waiting for it.
//
// On a new host, the node has the host's name and [Seed] as its seed, so it joins once it
// has been added to the cluster. Later starts use the previous Config and whatever the disk
// holds. Edits change the Config for this start and all later ones.
func (c *Cluster) Start(name string, edits ...func(*raftnode.Config)) *raftnode.Node {
	c.t.Helper()
	node, err := c.TryStart(name, edits...)
	if err != nil {
		c.t.Fatalf("start %s: %v", name, err)
	}
	return node
}

// TryStart is like [Cluster.Start], but returns an error instead of failing the test.
func (c *Cluster) TryStart(name string, edits ...func(*raftnode.Config)) (*raftnode.Node, error) {
	if slices.Contains(c.Running(), name) {
		return nil, fmt.Errorf("a node is running on %s already", name)
	}
	c.mu.Lock()
	h := c.host(name)
	c.account(name)
	config, parts, endpoint := h.config, h.disk.mount(c.keep), c.net.Attach(name, h.ip)
	factory, pretend, disk, skew := h.factory, h.pretend, h.disk, h.skew
	c.mu.Unlock()
	for _, edit := range edits {
		edit(&config)
	}

	wired := config
	wired.Listener, wired.Dial, wired.LookupHost = endpoint.Listen(port), c.dialer(endpoint), c.lookup
	made := new(instance)
	if factory != nil && wired.Machine == nil {
		made.machine, made.factory = factory(name), factory
		wired.Machine = made.machine
	}
	if pretend != nil {
		pretend(&parts)
	}
	var (
		store  *storage.Store
		skewed uint64 // The last entry that was delayed.
	)
	running := &process{endpoint: endpoint}
	parts.Trace = func(event trace.Event) {
		env.Of(config.Env).Trace.Emit(event)
		switch e := event.(type) {
		case trace.StoreOpened:
			store = e.Store
		case trace.Stepping:
			running.awaitResume(e.Stopping)
		case trace.Writing:
			disk.slowDown(e)
			running.awaitResume(e.Stopping)
		case trace.Applying:
			// On fake time, all replicas would otherwise read the same time.Now in Apply.
			if e.Service == rsm.Machine && e.Index != skewed && skew > 0 {
				skewed = e.Index
				time.Sleep(skew)
			}
			running.awaitResume(nil)
		case trace.Applied:
			if e.Service == rsm.Machine {
				c.effects.record(name, historyOf(store.Identity()), e)
				made.recent = append(made.recent[max(0, len(made.recent)-maxRecent+1):], bytes.Clone(e.Command))
			}
		}
	}
	parts.Random, parts.Supervisor, wired.Env = env.Of(config.Env).Random, env.Of(config.Env).Supervisor, &parts
	node, err := raftnode.Start(context.Background(), wired)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		h.config, h.node, h.store, h.endpoint, h.instance, h.accounted = config, node, store, endpoint, made, false
		h.process = running
		h.form = machine.OutsideOf(wired.Machine).Form
	}
	return node, err
}

// Node returns the node that was last started on a host, even if it has stopped.
func (c *Cluster) Node(name string) *raftnode.Node {
	c.t.Helper()
	h := c.copyOfHost(name)
	if h.node == nil {
		c.t.Fatalf("no node was ever started on %s", name)
	}
	return h.node
}

// Running returns the hosts whose nodes have not stopped, sorted.
func (c *Cluster) Running() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running()
}

func (c *Cluster) running() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.hosts)), func(name string) bool {
		node := c.hosts[name].node
		return node == nil || node.Err() != nil
	})
}

// Ready waits until the nodes on the given hosts are ready.
func (c *Cluster) Ready(names ...string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	for _, name := range names {
		if err := c.Node(name).Ready(ctx); err != nil {
			c.t.Fatalf("%s: %v", name, err)
		}
	}
}

// Stopped waits until a host's node has stopped, and returns [raftnode.Node.Err]. If a test
// expects its machine to stop a node, it must call Stopped before it restarts that host.
// Otherwise the stop fails the test.
func (c *Cluster) Stopped(name string) error {
	c.t.Helper()
	node := c.Node(name)
	c.Eventually(name+" to stop", func() bool { return node.Err() != nil })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[name].accounted = true
	if errors.Is(node.Err(), raftnode.ErrDiverged) {
		_ = c.effects.report() // The test expects a difference.
	}
	return node.Err()
}

// account fails the test if a host's node was stopped by its machine and the test did not
// call Stopped. The other nodes continue without it, so the test might not notice
// otherwise. The caller holds mu.
func (c *Cluster) account(name string) {
	h := c.hosts[name]
	if h.node == nil || h.accounted {
		return
	}
	if err := h.node.Err(); errors.Is(err, rsm.ErrMachineFailed) || errors.Is(err, raftnode.ErrDiverged) && !c.effects.found() {
		h.accounted = true
		c.t.Errorf("%s was stopped by its machine (if that is expected, call Stopped): %v", name, err)
	}
}

// Leader waits until some node is the leader and completes a linearizable read, and returns
// its host.
func (c *Cluster) Leader() (name string) {
	c.t.Helper()
	c.Eventually("a leader", func() bool {
		for _, name = range c.Running() {
			if node := c.Node(name); node.Status().State == raftnode.Leader && !c.process(name).paused() {
				ctx, cancel := context.WithTimeout(context.Background(), time.Second)
				_, err := node.Members().Policy(ctx)
				cancel()
				if err == nil && node.Status().State == raftnode.Leader {
					return true
				}
			}
		}
		return false
	})
	return name
}

// Eventually waits until holds returns true. After a minute of fake time it fails
// the test, saying what it waited for and what each node is doing.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, name := range c.Running() {
				c.t.Logf("%s: %+v", name, c.Node(name).Status())
			}
			c.t.Fatalf("waited %v for %s", waitTimeout, what)
		}
	}
}

// Client returns a client on a host of its own, which can be partitioned by name like any
// other host. Its seed is [Seed], unless an edit changes that.
func (c *Cluster) Client(name string, edits ...func(*client.Config)) *client.Client {
	c.t.Helper()
	endpoint := c.net.Attach(name, c.copyOfHost(name).ip)
	config := client.Config{
		Seeds: []string{Seed}, Caller: name, Insecure: true, Logger: c.log.With("client", name),
		Dial: c.dialer(endpoint), LookupHost: c.lookup,
	}
	for _, edit := range edits {
		edit(&config)
	}
	cl, err := client.Connect(context.Background(), config)
	if err != nil {
		c.t.Fatalf("connect %s: %v", name, err)
	}
	c.t.Cleanup(func() { _ = cl.Close() })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[name].process = &process{endpoint: endpoint}
	c.hosts[name].killClient = func() { endpoint.Kill(); _ = cl.Close() }
	return cl
}
