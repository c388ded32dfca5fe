package fsm_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

var soak = flag.Bool("soak", false, "run the random tests with many more seeds")

func TestFoundersAcceptTheFirstFoundersRecord(t *testing.T) {
	w := newWorld(t, 1)
	nodes := w.founders("a", "b", "c")
	jobs := []*outcome{nodes[0].seek(), nodes[1].seek(), nodes[2].seek()}
	w.run(timeout/4 + 50*ms) // The last founders may see the record one pause later.
	for i, n := range nodes {
		n.wantEnd(jobs[i], nil)
		if n.disk.Seat != uint64(i+1) || n.disk.ClusterID != nodes[0].disk.ClusterID {
			t.Errorf("founder %d stored %+v", i+1, n.disk)
		}
	}
	if first := w.stored[0].Name; first != "a" {
		t.Errorf("%s stored a record first", first)
	}
}

func TestWhatPreventsFounding(t *testing.T) {
	// Each case spoils a world in which a and b would otherwise found a cluster.
	for name, c := range map[string]struct {
		spoil   func(w *world, a, b *node)
		waiting string
	}{
		"a silent seed": {func(_ *world, a, _ *node) { a.config.Seeds = addresses("a", "b", "x") }, "every seed to answer"},
		"a silent seed of another founder": {
			func(_ *world, _, b *node) { b.config.Seeds = addresses("a", "b", "x") }, `founder "b", which waits for every seed`,
		},
		"a missing founder": {func(_ *world, a, b *node) {
			a.config.Founders = []string{"a", "b", "c"}
			b.config.Founders = a.config.Founders
		}, `founder "c" to start`},
		"different founders":      {func(_ *world, _, b *node) { b.config.Founders = []string{"a", "b", "c"} }, `"b" lists the founders`},
		"different cluster names": {func(_ *world, _, b *node) { b.config.ClusterName = "other" }, `calls the cluster "other"`},
		"different machines":      {func(_ *world, _, b *node) { b.config.Claim.MachineVersion = 1 }, `the founders to agree: "a" has`},
		"its own cluster ID":      {func(w *world, a, _ *node) { a.config.ClusterID = w.uuid() }, "a member of cluster"},
		"another's cluster ID":    {func(w *world, _, b *node) { b.config.ClusterID = w.uuid() }, "will not found a second cluster"},
		"a copied directory":      {func(_ *world, a, b *node) { b.disk = a.disk }, "their own ID and directory"},
		"no list of founders":     {func(_ *world, a, _ *node) { a.config.Founders = nil }, "it only joins"},
		"two nodes with one name": {func(w *world, a, _ *node) {
			twin := w.add("twin")
			twin.config.Claim.Name, twin.config.Claim.NameKey, twin.config.Founders = "b", "b", a.config.Founders
			twin.boot()
			a.config.Seeds = addresses("a", "b", "twin")
		}, `one node to be named "b"`},
		"a founder on loopback": {func(_ *world, a, b *node) {
			b.config.Claim.Address = "127.0.0.1:7400"
			a.config.Seeds, b.config.Seeds = addresses("a"), addresses("a")
		}, "is on loopback"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			nodes := w.founders("a", "b")
			c.spoil(w, nodes[0], nodes[1])
			job := nodes[0].seek()
			nodes[1].seek()
			w.run(10 * timeout)
			nodes[0].wantWaiting(job, c.waiting)
			if len(w.stored) > 0 {
				t.Fatalf("a node stored %+v", w.stored[0])
			}
		})
	}
}

func TestLoneNodeListensForTwoSecondsOnlyAtAFixedAddress(t *testing.T) {
	w := newWorld(t, 1)
	fixed, random := w.add("a"), w.add("b")
	random.config.FixedAddress = false
	slow, quick := fixed.seek(), random.seek()
	w.run(5 * ms)
	random.wantEnd(quick, nil)
	w.run(1990 * ms)
	fixed.wantWaiting(slow, "former peer")
	w.run(10 * ms)
	fixed.wantEnd(slow, nil)
}

func TestSoleFounderDistrustsADNSNameThatResolvesOnlyToItself(t *testing.T) {
	w := newWorld(t, 1)
	a := w.add("a", "all")
	a.config.Founders, w.dns[address("all")] = []string{"a"}, addresses("a")
	job := a.seek()
	w.run(10 * timeout)
	a.wantWaiting(job, "lead only to this one")
}

func TestWhatAWipedFounderDoesWhenItsFormerClusterCalls(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(n *node)
		want string
	}{
		"as it was": {func(*node) {}, "rejoins"},
		"with its address spelt differently": {func(n *node) {
			n.config.Claim.Address, n.w.dns[address("a")] = address("alias"), addresses("alias")
		}, "rejoins"},
		"under another name":  {func(n *node) { n.config.Claim.Name, n.config.Claim.NameKey = "z", "z" }, "waits"},
		"at another address":  {func(n *node) { n.config.Claim.Address = address("z") }, "founds"},
		"for another cluster": {func(n *node) { n.config.ClusterName = "other" }, "founds"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			old := w.found(w.uuid(), 1, "b", "a", "c")
			old[0].cluster.health = answering(1, 3)
			n := old[1]
			n.wipe()
			c.edit(n)
			job := n.seek()
			w.run(1900 * ms)
			n.dial(old[0])
			if w.run(timeout); c.want == "waits" {
				w.run(time.Minute)
				n.wantWaiting(job, `has a member "a"`)
				return
			}
			if n.wantEnd(job, nil); (n.disk.ClusterID == old[0].disk.ClusterID) != (c.want == "rejoins") {
				t.Errorf("it stored %+v", n.disk)
			}
		})
	}
}

func TestWhichFounderStopsWhenAnotherClusterCalls(t *testing.T) {
	// The old cluster's first voter is a, whose address now belongs to the first of the new founders.
	// Only the next few old voters run, and the first of them calls.
	for name, c := range map[string]struct {
		old, founders string
		running       int
		leader        rsm.Seat
		edit          func(a *node, old []*node)
		stops         bool
	}{
		"a leader":                {old: "abcde", founders: "a", running: 1, leader: 2, stops: true},
		"both other voters":       {old: "abc", founders: "a", running: 2, stops: true},
		"the other of two voters": {old: "ab", founders: "a", running: 1, stops: true},
		"one stale node":          {old: "abc", founders: "a", running: 1},
		"half the other voters":   {old: "abcde", founders: "a", running: 2},
		"several founders":        {old: "abc", founders: "axy", running: 2, leader: 2},
		"a lone founder that has gained voters": {old: "abc", founders: "axy", running: 2, leader: 2, edit: func(a *node, _ []*node) {
			a.disk.Founding, _ = proto.Marshal(&wire.Founding{Founders: []*wire.Claim{a.fsm.Claim()}})
		}},
		"a founder that is replaying its log": {old: "abc", founders: "a", running: 2, edit: func(a *node, _ []*node) { a.cluster.leader = 0 }},
		"a configured ID":                     {old: "abc", founders: "a", running: 2, edit: func(a *node, _ []*node) { a.config.ClusterID = a.disk.ClusterID }},
		"another stored cluster name":         {old: "abc", founders: "a", running: 2, edit: func(a *node, _ []*node) { a.disk.ClusterName = "other" }},
		"a caller whose roster is out of date": {old: "abc", founders: "a", running: 2, edit: func(a *node, old []*node) {
			old[2].cluster, old[2].applied = a.w.found(a.w.uuid(), 1, "x")[0].cluster, 1
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			old := w.found(w.uuid(), 1, strings.Split(c.old, "")...)
			for _, n := range append(old[:1:1], old[1+c.running:]...) {
				n.crash()
			}
			a := w.found(w.uuid(), 1, strings.Split(c.founders, "")...)[0]
			if c.edit != nil {
				c.edit(a, old)
			}
			job := a.boot().serve()
			w.setLeader(old[1].cluster, c.leader)
			a.dial(old[1])
			if w.run(20 * ms); c.stops {
				a.wantEnd(job, fsm.ErrSecondCluster)
				return
			}
			w.run(10 * timeout)
			a.wantWaiting(job, "")
		})
	}
}

// restart starts a new process that seeks a seat and then serves, as a real node does. Serving
// matters: a seed that has restarted learns of a founder only from that founder's probes.
func (n *node) restart() {
	n.boot().startThen(fsm.Seek{}, func(done fsm.Done) {
		n.w.must(done.Err)
		n.serve()
	})
}

// chaos runs for a while with lost and reordered messages, and crashes and restarts the nodes.
func (w *world) chaos() {
	w.loss, w.maxDelay = 0.3*w.random.Float64(), []time.Duration{ms, 30 * ms, 600 * ms}[w.random.IntN(3)]
	for range 30 {
		switch n := w.nodes[w.random.IntN(len(w.nodes))]; {
		case n.fsm == nil:
			n.restart()
		case w.random.IntN(4) == 0:
			n.crash()
		case w.random.IntN(3) == 0:
			n.restart()
		}
		w.run(time.Duration(w.random.Int64N(int64(4*w.maxDelay + 100*ms))))
	}
	w.loss, w.maxDelay = 0, ms
	for _, n := range w.nodes {
		if n.fsm == nil {
			n.restart()
		}
	}
	w.run(6 * timeout)
}

// wantAtMostOneCluster checks every identity that was ever stored.
func (w *world) wantAtMostOneCluster() {
	w.t.Helper()
	disks := map[uint64]uuid.UUID{}
	for _, id := range w.stored {
		if id.ClusterID != w.stored[0].ClusterID {
			w.t.Fatalf("%s stored cluster %s, and %s stored %s", w.stored[0].Name, w.stored[0].ClusterID, id.Name, id.ClusterID)
		}
		if other, ok := disks[id.Seat]; ok && other != id.Disk {
			w.t.Fatalf("two disks stored seat %d", id.Seat)
		}
		disks[id.Seat] = id.Disk
	}
}

func forSeeds(t *testing.T, test func(w *world, names []string)) {
	seeds := bubble.Size[uint64](100, 10)
	if *soak {
		seeds = 10_000
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			test(w, []string{"a", "b", "c", "d", "e"}[:2+w.random.IntN(4)])
		})
	}
}

func TestFoundersFoundExactlyOneClusterUnderFaults(t *testing.T) {
	forSeeds(t, func(w *world, names []string) {
		nodes := w.founders(names...)
		if w.random.IntN(2) == 0 { // The founders must learn of each other through one seed.
			seed := addresses(names[w.random.IntN(len(names))])
			for _, n := range nodes {
				n.config.Seeds = seed
			}
		}
		w.chaos()
		w.wantAtMostOneCluster()
		for _, n := range nodes {
			if n.disk.Seat == 0 {
				w.t.Fatalf("%s still waits for %s", n.config.Claim.GetName(), n.fsm.Report().Waiting)
			}
		}

		// One surviving disk is enough to prevent a second founding.
		survivor := w.random.IntN(len(nodes))
		for _, n := range slices.Delete(nodes, survivor, survivor+1) {
			n.wipe()
		}
		w.chaos()
		w.wantAtMostOneCluster()
	})
}

func TestNodesWithConflictingFoundersNeverFoundTwoClusters(t *testing.T) {
	forSeeds(t, func(w *world, names []string) {
		split := 1 + w.random.IntN(len(names)-1)
		for i, n := range w.founders(names...) {
			if n.config.Founders = names[:split]; i >= split {
				n.config.Founders = names[split:]
			}
		}
		w.chaos()
		w.wantAtMostOneCluster()
	})
}

func TestSameSeedGivesTheSameRun(t *testing.T) {
	run := func() []string {
		w := newWorld(t, 7)
		for _, n := range w.founders("a", "b", "c", "d", "e") {
			n.config.Seeds = addresses("c")
		}
		w.chaos()
		return append(w.trace, fmt.Sprint(w.stored))
	}
	if !slices.Equal(run(), run()) {
		t.Fatal("two runs differ")
	}
}
