package faulttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// host is what the schedule knows of a server.
type host struct {
	name    string
	latency time.Duration
	started bool
	// node is nil while the host is known to be down.
	node *raftnode.Node
	// fault, if set, has been injected into its disk.
	fault *diskFault
}

var errDisk = errors.New("the test has failed this disk operation")

// diskFault lets some operations succeed, and fails the next or all the rest.
type diskFault struct {
	left    atomic.Int64
	lasting bool
}

func (f *diskFault) operate(string) error {
	if left := f.left.Add(-1); left == -1 || left < 0 && f.lasting {
		return errDisk
	}
	return nil
}

func (f *diskFault) struck() bool { return f != nil && f.left.Load() < 0 }

const maxDelay = 400 * ms

// take performs one step of the schedule.
func (w *world) take(st step) {
	w.inspectAll()
	c, h := w.cluster, w.hosts[st.host]
	switch st.action {
	case crash, kill:
		w.end(h, st.action == crash)
	case shutDown:
		w.shutDown(h, st.amount)
	case powerCycle:
		w.restart(h, true)
	case blackout:
		w.blackOut()
	case wipe:
		w.wipeHost(h)
	case move:
		c.Move(h.name)
		w.restart(h, st.count%2 == 0)
	case swap:
		c.Swap(h.name, st.other)
		w.end(h, st.count%2 == 0)
		w.restart(w.hosts[st.other], st.count%3 == 0)
		w.restart(h, false)
	case failDisk:
		w.plant(h, st.count%pick(w.random, 4, 12, 60))
	case failStart:
		if h.started {
			w.end(h, st.count%2 == 0)
			w.plant(h, st.count%250)
			w.start(h)
		}
	case slowDisk:
		c.SlowDisk(h.name, st.amount)
	case slowApply:
		w.call(func(ctx context.Context, random *rand.Rand) { w.ledger.stall(ctx, random, h.name, st.amount) })
	case flood:
		for range 8 {
			w.call(w.changes.putLarge)
		}
	case pause: // Everything but its clock stops, and later resumes.
		c.SlowDisk(h.name, st.amount)
		c.Isolate(h.name)
		time.Sleep(st.amount)
		w.heal()
	case isolate:
		c.Isolate(h.name)
	case split:
		c.Isolate(h.name, st.other, clientHost)
	case cut:
		c.Cut(h.name, st.other)
	case deafen:
		for _, other := range servers {
			c.Cut(other, h.name)
		}
	case delay:
		c.Delay(h.name, min(st.amount, maxDelay))
	case disconnect:
		c.Disconnect(h.name)
	case killClient:
		w.reconnect()
	case cutClient:
		c.Isolate(clientHost)
	case heal:
		w.heal()
	case revive:
		for _, name := range servers {
			if h := w.hosts[name]; h.started && h.node == nil {
				w.repair(h)
			}
		}
	default:
		w.operator.request(st)
	}
}

// start starts a node, and immediately reads from it to check that it has lost no acknowledged
// write.
func (w *world) start(h *host) {
	w.cluster.SlowDisk(h.name, h.latency)
	node, err := w.cluster.TryStart(h.name, func(c *raftnode.Config) {
		c.Name, c.Logger = pick(w.random, h.name, h.name, strings.ToUpper(h.name)), w.logger(h.name)
		c.Env = w.env(h.name)
		c.Founders, c.ClusterID, c.Seeds = w.schedule.founders, w.clusterID, []string{raftnodetest.Seed}
		if len(c.Founders) == 1 && w.clusterID == "" {
			c.Seeds = nil
		}
	})
	switch {
	case err == nil:
		h.node, h.started = node, true
		if w.clusterID != "" {
			w.call(func(ctx context.Context, _ *rand.Rand) { w.registers.readLatest(ctx, h.name, node) })
			w.call(func(ctx context.Context, _ *rand.Rand) { w.ledger.read(ctx, h.name, node) })
		}
	case h.fault.struck() && errors.Is(err, errDisk):
		w.note("%s did not start: %v", h.name, err)
		w.reach(diskStoppedStart)
	default:
		w.t.Fatalf("start %s: %v", h.name, err)
	}
}

// summon starts a server that has never run.
func (w *world) summon(name string) {
	if h := w.hosts[name]; !h.started {
		w.start(h)
	}
}

// end kills a host's node, or cuts its power.
func (w *world) end(h *host, power bool) {
	if !h.started {
		return
	}
	if h.node != nil {
		w.wentDown(h.name, power)
	}
	if power {
		w.cluster.Crash(h.name)
	} else {
		w.cluster.Kill(h.name)
	}
	w.cluster.FailDisk(h.name, nil)
	h.node, h.fault = nil, nil
}

func (w *world) restart(h *host, power bool) {
	if h.started {
		w.end(h, power)
		w.start(h)
	}
}

func (w *world) shutDown(h *host, patience time.Duration) {
	if h.node != nil {
		ctx, cancel := context.WithTimeout(w.open, patience)
		defer cancel()
		_ = h.node.Shutdown(ctx) // It may well time out.
		w.end(h, false)
	}
}

func (w *world) blackOut() {
	for _, name := range servers {
		w.end(w.hosts[name], true)
	}
	for _, name := range shuffled(w.random, servers) {
		if h := w.hosts[name]; h.started {
			w.start(h)
		}
	}
}

func (w *world) wipeHost(h *host) {
	if h.started && w.wipe(h.name) {
		w.end(h, w.random.IntN(2) == 0)
		w.cluster.Wipe(h.name)
		w.start(h)
	}
}

func (w *world) plant(h *host, after int) {
	if h.started && h.fault == nil {
		h.fault = &diskFault{lasting: w.random.IntN(2) == 0}
		h.fault.left.Store(int64(after))
		w.cluster.FailDisk(h.name, h.fault.operate)
	}
}

// repair leaves a host running, on a healthy disk.
func (w *world) repair(h *host) {
	if h.node == nil || h.fault != nil {
		w.restart(h, h.fault != nil && w.random.IntN(2) == 0)
	}
}

func (w *world) heal() {
	w.cluster.Heal()
	for _, h := range w.hosts {
		w.cluster.SlowDisk(h.name, h.latency)
	}
}

// inspectAll checks that any node that has stopped did so because its disk failed, and that its
// error says so.
func (w *world) inspectAll() {
	for _, h := range w.hosts {
		if h.node == nil || h.node.Err() == nil {
			continue
		}
		if err := h.node.Err(); !h.fault.struck() || !errors.Is(err, errDisk) {
			w.violation("%s stopped: %v", h.name, err)
		}
		w.reach(diskStoppedNode)
		h.node = nil
	}
}
