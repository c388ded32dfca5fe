package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// fleet is many observers, by host.
type fleet map[string]*client.Client

func (c cluster) observeMany(n int, edits func(i int) []func(*client.Config)) fleet {
	c.t.Helper()
	f := fleet{}
	for i := range n {
		host := fmt.Sprint("agent-", i)
		f[host] = c.Observer(host, append(edits(i), func(config *client.Config) { config.Logger = nil })...)
	}
	for _, o := range f {
		check(c.t, o.Ready(c.ctx))
	}
	return f
}

func (f fleet) all(holds func(client.Status) bool) bool {
	for _, o := range f {
		if !holds(o.Status()) {
			return false
		}
	}
	return true
}

func (c cluster) observerLeases() map[string]lease.ID {
	leases := map[string]lease.ID{}
	for _, m := range c.roster().Members {
		if m.Role == membership.Observer {
			leases[m.Name] = m.Lease
		}
	}
	return leases
}

func TestFleetNeverFollowsABadAddressAndRecoversFromALostQuorum(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const bad = "127.0.0.1:7400"
		voters, root := []string{"a", "b", "c", "d"}, t.TempDir()
		c.Found(voters...)
		// Each has one seed, so most depend on the server addresses that they have learnt since.
		edits := func(i int) []func(*client.Config) {
			return []func(*client.Config){c.clientSeeds(voters[i%4]), clientDir(fmt.Sprint(root, "/", i))}
		}
		n := bubble.Size(60, 12)
		f := c.observeMany(n, edits)
		leases := c.observerLeases()
		await := func(what string, holds func(client.Status) bool) {
			t.Helper()
			c.Eventually(what, func() bool {
				if !f.all(func(v client.Status) bool { return len(v.Servers) >= 4 && !slices.Contains(v.Servers, bad) }) {
					t.Fatal("an observer has the bad address, or has lost a good one")
				}
				return f.all(holds)
			})
		}
		served := func(v client.Status) bool { return !v.Stale && v.WaitingFor == "" }

		c.Wipe("d")
		c.Start("d", advertising(bad))
		c.awaitWaiting("d", "Advertise", "loopback")
		c.put("a", "k", "v")
		await("the other three to serve everyone", served)

		c.Kill("c")
		await("every view to be stale", func(v client.Status) bool { return v.Stale })
		for i := range n / 3 {
			host := fmt.Sprint("agent-", i)
			c.KillObserver(host)
			f[host] = c.Observer(host, edits(i)...)
		}
		time.Sleep(2 * time.Second)
		await("every view to stay stale", func(v client.Status) bool { return v.Stale })

		c.Start("c")
		await("all to recover", served)
		c.Kill("d")
		c.Start("d", advertising(""))
		c.Ready("d")
		c.Eventually("d to vote again", func() bool { return strings.HasPrefix(sketch(c.roster()), "a b c d (agent-") })
		await("all to be served", served)
		for name, id := range c.observerLeases() {
			if id != leases[name] || len(leases) != n {
				t.Errorf("%s went from lease %v to %v", name, leases[name], id)
			}
		}
	})
}

func TestNoObserverGoesDownWhileEveryServerIsKilledRestartedAndReplaced(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const ttl = 8 * time.Second
		c.Found("a", "b", "c")
		seeds := c.clientSeeds("a", "b", "c")
		f := c.observeMany(9, func(int) []func(*client.Config) { return []func(*client.Config){seeds, observerTTL(ttl)} })
		events := c.logObservers(c.Client("watcher").Members())

		leader := c.Leader()
		c.Crash(leader)
		time.Sleep(ttl)
		c.Start(leader)
		for _, host := range []string{"a", "b", "c"} {
			c.Ready("a", "b", "c")
			c.Stop(host)
			c.Start(host)
		}
		for _, host := range []string{"a", "b", "c"} {
			c.Start("new-" + host)
			c.done(c.members(c.Leader()).Replace(c.ctx, host, "new-"+host))
		}
		time.Sleep(ttl)
		if !f.all(func(v client.Status) bool { return v.WaitingFor == "" && len(v.Servers) == 3 }) {
			t.Errorf("not every observer has followed; one has %+v", f["agent-0"].Status())
		}
		// A server that has restarted cannot resume a watch from before that.
		if told := slices.DeleteFunc(events.take(0), func(line string) bool { return line == "roster of 9" }); len(told) > 0 {
			t.Errorf("the watcher was told %q", told)
		}
		for name, id := range c.observerLeases() {
			if session := c.sessionOf(f[name]); id != session.ID() || id > 9 {
				t.Errorf("%s is on lease %v, which is not one of the first", name, id)
			}
		}
	})
}

func TestRosterWatchOfAClientResumesOnAnotherServerWithNoCopy(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		events := c.logObservers(c.clientOn("c").Members())
		c.observe("one", c.clientSeeds("a"))
		events.want("joined one")
		for _, peer := range []string{"a", "b"} {
			c.Cut("c", peer)
			c.Cut(peer, "c")
		}
		check(c.t, c.observe("two", c.clientSeeds("a")).Leave(c.ctx))
		events.want("joined two", "left two")
	})
}

func TestRosterWatchOfAClientWhoseServerCatchesUpBySnapshotStartsAfresh(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.KeepLog(4)
		c.Found("a", "b", "c")
		c.lead("a")
		onlyC := func(config *client.Config) { config.SeedsOnly = true }
		events := c.logObservers(c.Client("watcher", c.clientSeeds("c"), onlyC).Members())
		for _, peer := range []string{"a", "b"} {
			c.Cut("c", peer)
			c.Cut(peer, "c")
		}
		time.Sleep(3 * time.Second)
		c.observe("one", c.clientSeeds("a"))
		for i := range 30 {
			c.put("a", fmt.Sprint(i), "v")
		}
		time.Sleep(3 * time.Second)
		c.Heal()
		events.want("roster of 1")
		c.observe("two")
		events.want("joined two")
	})
}

func TestRosterWatchOfAClientThatNeverReadsSlowsNoOne(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		watcher := c.Client("watcher").Members()
		stalled, stop := iter.Pull2(watcher.Watch(c.ctx))
		defer stop()
		_, _, _ = stalled()
		reading := c.logObservers(watcher)

		// This is more than flow control lets a server send to one stream.
		const rounds = 150
		tagged := func(config *client.Config) {
			config.Tags, config.Logger = map[string]string{"k": strings.Repeat("v", 4095)}, nil
		}
		var want []string
		for range rounds {
			began := time.Now()
			check(t, c.observe("o", tagged).Leave(c.ctx))
			if took := time.Since(began); took > 50*ms {
				t.Fatalf("joining and leaving took %v", took)
			}
			want = append(want, "joined o", "left o")
		}
		reading.want(want...)
		for i := range 2 * rounds {
			if e, err, _ := stalled(); fmt.Sprint(e.Type, " ", e.Member.Name) != want[i] {
				t.Fatalf("event %d of the stalled watch is %s, %v", i, e.Type, err)
			}
		}
	})
}

func TestObserverWithEveryWatchInUseStillAnswersForItsName(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		o := c.observe("o")
		ctx, cancel := context.WithCancel(c.ctx)
		var (
			watching sync.WaitGroup
			refused  atomic.Int64
		)
		defer watching.Wait()
		defer cancel()
		for range 1005 {
			watching.Go(func() {
				for _, err := range o.KV().Watch(ctx, "k") {
					if errors.Is(err, raftnode.ErrLimit) {
						refused.Add(1)
					}
				}
			})
		}
		time.Sleep(100 * ms)
		c.Disconnect("o")
		wantError(t, c.Observer("twin", observerNamed("o")).Ready(c.ctx), membership.ErrNameTaken)
		if refused.Load() != 6 {
			t.Errorf("%d watches were refused, want all past the 999th", refused.Load())
		}
	})
}

func TestObserversLeaveACrowdedServerThatHangsWithinTheirTTL(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		seeds := c.clientSeeds("b")
		f := c.observeMany(120, func(int) []func(*client.Config) { return []func(*client.Config){seeds} })
		leases := c.observerLeases()
		time.Sleep(time.Second)
		c.Crash("b")
		time.Sleep(1600 * ms) // By now the clients would have left a server with few clients.
		if !f.all(func(v client.Status) bool { return v.Server == c.Address("b") }) {
			t.Error("an observer has taken a busy server's pause for silence")
		}
		time.Sleep(9 * time.Second)
		if !maps.Equal(c.observerLeases(), leases) || !f.all(func(v client.Status) bool { return v.WaitingFor == "" }) {
			t.Error("an observer went down")
		}
	})
}

func TestCrowdedServerSendsItsObserversAwayGraduallyAsItShutsDown(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		seeds, address := c.clientSeeds("b"), c.Address("b")
		f := c.observeMany(120, func(int) []func(*client.Config) { return []func(*client.Config){seeds} })
		stopped := make(chan error, 1)
		node := c.Node("b")
		go func() { stopped <- node.Shutdown(c.ctx) }()

		time.Sleep(100 * ms)
		if f.all(func(v client.Status) bool { return v.Server == address }) || f.all(func(v client.Status) bool { return v.Server != address }) {
			t.Error("half way, some should have left and some be served still")
		}
		check(t, <-stopped)
		time.Sleep(200 * ms) // The last to go may be cut off instead, and wait up to 120 ms.
		if !f.all(func(v client.Status) bool { return v.WaitingFor == "" && v.Server != address }) {
			t.Error("not every observer is on another server")
		}
	})
}

func TestCrowdIsToldAtOnceOfANewAddressAndOfOtherRostersInItsOwnTime(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		seeds := c.clientSeeds("a")
		f := c.observeMany(120, func(int) []func(*client.Config) { return []func(*client.Config){seeds} })
		knows := func(n int) func(client.Status) bool { return func(v client.Status) bool { return len(v.Servers) == n } }
		c.Start("b")
		c.done(c.members("a").Add(c.ctx, "b", membership.AsLearner()))
		time.Sleep(10 * ms)
		if !f.all(knows(2)) {
			t.Error("not every observer has the new address")
		}
		c.done(c.members("a").Remove(c.ctx, "b"))
		time.Sleep(10 * ms)
		if f.all(knows(1)) {
			t.Error("every client was told at once of a roster with no new address")
		}
		c.Eventually("the next beacons", func() bool { return f.all(knows(1)) })
	})
}
