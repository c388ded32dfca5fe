package proctest

import (
	"context"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

var soak = flag.Bool("soak", false, "kill more often, and bring a newcomer up from 1 GiB of state")

// Kill kills nodes under writes: in each of the machine's methods, and then at random times. Every
// node must end up with each acknowledged command, exactly once.
func (p Program) Kill(t *testing.T) {
	c := p.found(t, 3)
	c.fill(2 << 20)
	stop := c.count()

	c.length("c", "count")
	c.kill("c")
	c.start("c", inPersist)
	c.length("c", "count")
	c.fill(32 << 20)     // A machine in memory takes a snapshot after that much.
	c.ask("c", "backup") // A database takes one for this.
	c.awaitKill("c")

	points := []string{afterApply, inRestore, afterRestore}
	if machine, _ := p.Open(t.TempDir()); isDatabase(machine) {
		points = append(points, afterSync)
	}
	for _, point := range points {
		if point == inRestore {
			c.wipe("c")
		}
		c.start("c", point)
		c.awaitKill("c")
	}
	c.start("c", "")
	c.length("c", "count")

	seed, rounds := rand.Uint64(), 6 //nolint:gosec // It is a test's seed.
	if *soak {
		rounds = 60
	}
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // As above.
	for range rounds {
		// The pause chooses the moment of the kill, which may be during the last start.
		time.Sleep(time.Duration(random.Int64N(int64(700 * time.Millisecond))))
		victims := random.Perm(len(names))[:1+random.IntN(len(names))]
		for _, i := range victims {
			c.kill(names[i])
		}
		for _, i := range victims {
			c.start(names[i], "")
		}
	}
	count, _ := stop()
	c.wantAll(count, names...)
}

func isDatabase(m raftnode.MemoryMachine) bool {
	_, ok := m.(raftnode.DatabaseMachine)
	return ok
}

// Grow adds a node, under writes, to one that has 4 MiB of state, or 1 GiB with -soak.
func (p Program) Grow(t *testing.T) {
	size := 4 << 20
	if *soak {
		size = 1 << 30
	}
	c := p.found(t, 1)
	c.fill(size)
	stop, began := c.count(), time.Now()
	c.start("b", "")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	op, err := c.client.Members().Add(ctx, "b")
	c.check(err)
	c.check(op.Wait(ctx))
	c.length("b", "count")
	took := time.Since(began)
	count, longest := stop()
	c.wantAll(count, "a", "b")
	t.Logf("with %d MiB, the newcomer was a voter and had served a read after %v; the longest of %d writes meanwhile took %v", size>>20, took, count, longest)
	t.Logf("peak memory of the leader: %s; of the newcomer: %s", c.ask("a", "peak"), c.ask("b", "peak"))
}
