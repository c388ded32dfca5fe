//go:build unix

package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode/client"
)

var (
	soak      = flag.Bool("soak", false, "put real processes through many more faults")
	faultSeed = flag.Uint64("seed", 0, "the seed for the order of faults and the choice of calls; 0 picks one")
)

// fault is something that happens to one node of three.
type fault struct {
	name           string
	strike, repair func(r *faultRun, victim string)
	// answers says that clients can still reach the victim.
	answers bool
}

var faults = []fault{
	{name: "SIGKILL", strike: (*faultRun).kill, repair: (*faultRun).start},
	{name: "a graceful stop", strike: (*faultRun).stop, repair: (*faultRun).start},
	{
		name:   "SIGSTOP",
		strike: func(r *faultRun, victim string) { r.nodes[victim].signal(syscall.SIGSTOP) },
		repair: func(r *faultRun, victim string) { r.nodes[victim].signal(syscall.SIGCONT) },
	},
	{
		name: "a partition", answers: true,
		strike: func(r *faultRun, victim string) {
			for _, peer := range r.others(victim) {
				r.proxies.cut(link{peer, victim}, link{victim, peer})
			}
		},
		repair: func(r *faultRun, _ string) { r.proxies.heal() },
	},
	{
		name: "a partition of incoming messages", answers: true,
		strike: func(r *faultRun, victim string) {
			for _, peer := range r.others(victim) {
				r.proxies.cut(link{peer, victim})
			}
		},
		repair: func(r *faultRun, _ string) { r.proxies.heal() },
	},
}

// TestHistoryIsLinearizableUnderKillsPausesAndPartitions strikes the leader and a follower with
// each fault, and kills all the nodes at once, in a random order. It has two workloads. Clients
// that are pinned to one server each make the calls whose history is checked. Another client is
// free to change servers, and none of its writes may fail, be lost or be applied twice.
//
// The seed does not fix the timing, so a failure may take several runs to repeat.
func TestHistoryIsLinearizableUnderKillsPausesAndPartitions(t *testing.T) {
	t.Parallel()
	seed, rounds := *faultSeed, 1
	if seed == 0 {
		seed = rand.Uint64()
	}
	if *soak {
		rounds = 20
	}
	t.Logf("-seed %d", seed)
	r := newFaultRun(t, rand.New(rand.NewPCG(seed, 0)))
	defer r.dumpIfFailed()

	steps := []func(){r.killAll}
	for _, f := range faults {
		steps = append(steps, func() { r.inflict(f, true) }, func() { r.inflict(f, false) })
	}
	stopCalls := r.startCalls()
	defer stopCalls()
	for range rounds {
		r.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
		for _, step := range steps {
			r.awaitCalls(r.founders)
			step()
			r.awaitHealth()
			r.awaitCalls(r.founders)
			r.generation.Add(1)
		}
	}
	eventually(t, "enough conflicts", func() bool { return r.history.count(result{verbSwap, outcomeConflict}) >= 10 })
	stopCalls()
	r.readEveryKey()
	r.history.check()

	newcomer := r.serve("d")
	r.load.during(func() { r.ok("add", "d") })
	newcomer.says("caught up by snapshot")
	for _, name := range []string{"a", "b", "c", "d"} {
		r.load.verify(r.cluster, name)
	}
}

// faultRun is a cluster behind proxies, with its workloads. Only history and generation are used
// outside the test's goroutine.
type faultRun struct {
	*cluster
	random  *rand.Rand
	proxies *proxies
	load    *load
	clients []pinnedClient
	history *history
	// generation is part of the keys' names, and rises after each fault. That leaves each key with
	// few writes of unknown outcome, each of which can double the time that the check takes.
	generation atomic.Int64
}

func newFaultRun(t *testing.T, random *rand.Rand) *faultRun {
	r := &faultRun{cluster: newCluster(t), random: random, history: newHistory(t)}
	r.founders = []string{"a", "b", "c"}
	r.seeds(r.founders...) // This chooses the addresses.
	r.proxies = newProxies(t, maps.Clone(r.addresses))
	for _, name := range r.founders {
		r.start(name)
	}
	r.load = newLoad(r.cluster)
	for _, name := range r.founders {
		conn, err := client.Connect(t.Context(), client.Config{Seeds: []string{r.seeds(name)}, SeedsOnly: true, Cluster: r.name})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		r.clients = append(r.clients, pinnedClient{name, conn.KV()})
	}
	return r
}

// dumpIfFailed has each node add its goroutines to its log. One that adds none had ended, or was still stopped.
func (r *faultRun) dumpIfFailed() {
	if !r.t.Failed() {
		return
	}
	for name, node := range r.nodes {
		node.signal(syscall.SIGQUIT)
		select {
		case <-node.done:
			r.t.Logf("%s has exited with %d", name, node.code)
		case <-time.After(5 * time.Second):
			r.t.Logf("%s does not react to SIGQUIT", name)
		}
	}
}

func (r *faultRun) others(name string) []string {
	return slices.DeleteFunc(slices.Clone(r.founders), func(other string) bool { return other == name })
}

func (r *faultRun) start(name string) {
	r.proxies.open(name)
	r.serve(name, "--listen", r.proxies.listening[name], "--advertise", r.seeds(name))
}

func (r *faultRun) kill(name string) {
	r.proxies.refuse(name)
	r.nodes[name].kill()
}

func (r *faultRun) stop(name string) {
	r.nodes[name].signal([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT}[r.random.IntN(2)])
	r.nodes[name].exits(0, "msg=stopped").prints("")
	r.proxies.refuse(name)
}

func (r *faultRun) killAll() {
	r.t.Log("SIGKILL, of every node")
	r.load.during(func() {
		for _, name := range r.founders {
			r.nodes[name].signal(syscall.SIGKILL)
		}
		for _, name := range r.founders {
			r.kill(name)
			r.start(name)
		}
	})
}

// inflict strikes the leader or a follower. It repairs the fault only once the fault has had its
// effect, and the other nodes have served calls in spite of it.
func (r *faultRun) inflict(f fault, onLeader bool) {
	var before client.NodeStatus
	eventually(r.t, "a node in the role to strike", func() bool {
		before = r.status(r.founders[r.random.IntN(len(r.founders))])
		return before.Leader != "" && (before.Leader == before.Name) == onLeader
	})
	victim, others := before.Name, r.others(before.Name)
	r.t.Logf("%s, of %s, the %s in term %d", f.name, victim, before.State, before.Term)
	r.load.during(func() { f.strike(r, victim) })

	var leader client.NodeStatus
	eventually(r.t, "one of the others to lead", func() bool {
		return slices.ContainsFunc(others, func(name string) bool {
			leader = r.status(name)
			return leader.Leader == name && (!onLeader || leader.Term > before.Term)
		})
	})
	r.awaitCalls(others)
	if f.answers {
		eventually(r.t, victim+" to know no leader, and to fall behind", func() bool {
			cutOff := r.status(victim)
			return cutOff.Leader == "" && cutOff.Commit < r.status(leader.Name).Commit
		})
	} else {
		eventually(r.t, victim+" to be reported unhealthy", func() bool {
			roster := decode[struct{ Members []memberHealth }](r.t, r.ok("members", "--seeds", r.seeds(others...)).stdout.String())
			return slices.Contains(roster.Members, memberHealth{victim, false})
		})
	}
	r.load.during(func() { f.repair(r, victim) })
}

type memberHealth struct {
	Name    string
	Healthy bool
}

// startCalls starts two callers on each server's client. The function that it returns stops them,
// and waits until they have stopped.
func (r *faultRun) startCalls() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var callers sync.WaitGroup
	for _, c := range slices.Repeat(r.clients, 2) {
		random := rand.New(rand.NewPCG(r.random.Uint64(), 0))
		callers.Go(func() {
			for ctx.Err() == nil {
				r.call(ctx, c, random)
			}
		})
	}
	return func() { cancel(); callers.Wait() }
}

// call reads, writes or swaps a key. Some timeouts end during a fault, which leaves a write's
// outcome unknown, and others outlast it. The pauses limit the use of the CPU, and let other
// callers write between a swap's read and its write.
func (r *faultRun) call(ctx context.Context, c pinnedClient, random *rand.Rand) {
	pause := func() { time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond) }
	pause()
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond<<random.IntN(5))
	defer cancel()
	key := fmt.Sprintf("register/%d/%d", r.generation.Load(), random.IntN(2))
	switch random.IntN(3) {
	case 0:
		_, _ = r.history.read(ctx, c, key)
	case 1:
		r.history.write(ctx, c, key)
	case 2:
		if old, err := r.history.read(ctx, c, key); err == nil {
			pause()
			r.history.swap(ctx, c, key, old)
		}
	}
}

// awaitCalls waits until more writes and swaps have succeeded, and each of the servers has answered
// more reads.
func (r *faultRun) awaitCalls(servers []string) {
	r.t.Helper()
	counters := map[string]func() int{
		"writes": func() int { return r.history.count(result{verbWrite, outcomeDone}) },
		"swaps":  func() int { return r.history.count(result{verbSwap, outcomeDone}) },
	}
	for _, name := range servers {
		counters["reads at "+name] = func() int { return r.history.reads(name) }
	}
	targets := map[string]int{}
	for what, count := range counters {
		targets[what] = count() + 3
	}
	for what, count := range counters {
		eventually(r.t, "more "+what, func() bool { return count() >= targets[what] })
	}
}

// readEveryKey adds a last read at every server to each key's history. It shows a write that was
// lost in a later fault.
func (r *faultRun) readEveryKey() {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for _, key := range r.history.keys() {
		for _, c := range r.clients {
			if _, err := r.history.read(ctx, c, key); err != nil {
				r.t.Fatalf("read %s at %s, with every fault repaired: %v", key, c.server, err)
			}
		}
	}
}
