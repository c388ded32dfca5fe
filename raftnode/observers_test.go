package raftnode_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func observerNamed(name string) func(*client.Config) {
	return func(config *client.Config) { config.Name = name }
}

func observerTTL(ttl time.Duration) func(*client.Config) {
	return func(config *client.Config) { config.TTL = ttl }
}

func clientDir(dir string) func(*client.Config) {
	return func(config *client.Config) { config.Dir = dir }
}

func (c cluster) clientSeeds(hosts ...string) func(*client.Config) {
	return func(config *client.Config) {
		config.Seeds = nil
		for _, host := range hosts {
			config.Seeds = append(config.Seeds, c.Address(host))
		}
	}
}

// observe starts an observer and waits until it is ready.
func (c cluster) observe(host string, edits ...func(*client.Config)) *client.Client {
	c.t.Helper()
	o := c.Observer(host, edits...)
	check(c.t, o.Ready(c.ctx))
	return o
}

func (c cluster) sessionOf(o *client.Client) *lease.Session {
	c.t.Helper()
	session, err := o.Session(c.ctx)
	check(c.t, err)
	return session
}

// register attaches a key to an observer's lease.
func (c cluster) register(o *client.Client, key string) {
	c.t.Helper()
	_, err := o.KV().Put(c.ctx, key, []byte("here"), kv.WithLease(c.sessionOf(o).ID()))
	check(c.t, err)
}

// awaitRefusal waits until an observer stops by itself, and returns why it did.
func (c cluster) awaitRefusal(o *client.Client) error {
	c.t.Helper()
	c.Eventually("an observer to stop", func() bool { return o.Err() != nil })
	return o.Err()
}

// observerLog is what a watcher of the roster has been told of observers.
type observerLog struct {
	c     cluster
	mu    sync.Mutex
	lines []string
}

// logObservers watches the roster, and returns once it has been told the first.
func (c cluster) logObservers(m *membership.Manager) *observerLog {
	l := &observerLog{c: c}
	ctx, stop := context.WithCancel(c.ctx)
	var watching sync.WaitGroup
	c.t.Cleanup(func() { stop(); watching.Wait() })
	watching.Go(func() {
		for e, err := range m.Watch(ctx) {
			line := fmt.Sprint(e.Type, " ", e.Member.Name)
			switch {
			case err != nil:
				line = err.Error()
			case e.Type == membership.EventRoster:
				line = fmt.Sprint("roster of ", e.Roster.Observers)
			case e.Member.Role != membership.Observer:
				continue
			case e.Type == membership.EventHealth && e.Member.Healthy:
				line = "up " + e.Member.Name
			case e.Type == membership.EventHealth:
				line = "down " + e.Member.Name
			}
			l.mu.Lock()
			l.lines = append(l.lines, line)
			l.mu.Unlock()
		}
	})
	c.Eventually("the first roster", func() bool { return len(l.take(1)) == 1 })
	return l
}

// take removes and returns all the lines, if there are at least n.
func (l *observerLog) take(n int) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) < n {
		return nil
	}
	lines := l.lines
	l.lines = nil
	return lines
}

// want requires exactly these lines since the last call.
func (l *observerLog) want(want ...string) {
	l.c.t.Helper()
	var got []string
	l.c.Eventually(fmt.Sprintf("the events %q", want), func() bool { got = l.take(len(want)); return len(got) >= len(want) })
	time.Sleep(100 * time.Millisecond)
	if got = append(got, l.take(0)...); !slices.Equal(got, want) {
		l.c.t.Fatalf("the watcher was told %q, want %q", got, want)
	}
}

func TestObserverJoinsGoesDownComesBackAndLeaves(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		events := c.logObservers(c.members("a"))
		o := c.observe("o", observerTTL(2*time.Second), func(config *client.Config) {
			config.Zone, config.Tags = "east", map[string]string{"os": "plan9"}
		})
		first := c.sessionOf(o)
		c.register(o, "svc/o")
		if m := c.member("o"); m.Role != membership.Observer || !m.Healthy || m.ID != o.Status().ID || m.Lease != first.ID() ||
			m.Zone != "east" || m.Tags["os"] != "plan9" {
			t.Fatalf("the roster shows %+v", m)
		}
		events.want("joined o")

		c.Isolate("o")
		events.want("down o")
		c.wantNoKey("a", "svc/o")
		if view := o.Status(); !view.Stale || !slices.Equal(view.Servers, []string{c.Address("a")}) {
			t.Fatalf("cut off, its view is %+v", view)
		}
		wantWords(t, o.Ready(within(t, time.Second)).Error(), "waiting for a server")

		c.Heal()
		events.want("up o")
		wantError(t, first.Err(), lease.ErrSessionLost)
		c.register(o, "svc/o")

		check(t, o.Leave(c.ctx))
		c.wantRoster("a")
		c.wantNoKey("a", "svc/o")
		events.want("left o")
		wantError(t, o.Err(), client.ErrClosed)
		if n := c.Node("a").Status().Leases; n != 0 {
			t.Fatalf("%d leases are left", n)
		}
	})
}

func TestObserverThatStaysDownIsPrunedFromAnIdleCluster(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		events := c.logObservers(c.members("a"))
		o := c.observe("o", observerTTL(time.Second), func(config *client.Config) { config.PruneAfter = 12 * time.Second })
		check(t, o.Close())
		events.want("joined o", "down o")
		time.Sleep(11 * time.Second)
		events.want()
		events.want("left o")
	})
}

func TestOneHostUnderTwoSpellingsIsOneMemberWithNoGap(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.KeepLog(4)
		c.Found("a", "b", "c")
		o := c.observe("win", observerNamed("WIN-APP02"))
		id, held := o.Status().ID, c.sessionOf(o).ID()
		c.register(o, "svc/win")
		registered, err := o.KV().Get(c.ctx, "svc/win")
		check(t, err)
		events := c.logObservers(c.members("a"))

		for i, spelling := range []string{"win-app02", "WIN-APP02", "Win-App02.", "WIN-APP02"} {
			if i%2 == 0 {
				c.KillObserver("win")
			} else {
				check(t, o.Close())
			}
			began := time.Now()
			o = c.observe("win", observerNamed(spelling))
			if took := time.Since(began); i%2 == 1 && took > 100*time.Millisecond {
				t.Errorf("after a Close, the next process took %v to join", took)
			}
			events.want("changed " + spelling)
			entry, err := o.KV().Get(c.ctx, "svc/win")
			if err != nil || entry.Revision != registered.Revision || o.Status().ID != id || c.sessionOf(o).ID() != held {
				t.Fatalf("as %s it is %v on lease %v, and has %+v, %v", spelling, o.Status().ID, c.sessionOf(o).ID(), entry, err)
			}
			c.wantRoster("a b c (" + spelling + ")")
			c.wantStateToLoad(fmt.Sprint("learner-", i), "a b c ("+spelling+")")
		}

		// The two processes are on different servers.
		other := slices.IndexFunc(c.Running(), func(host string) bool { return c.Address(host) != o.Status().Server })
		twin := c.Observer("twin", observerNamed("win-app02"), c.clientSeeds(c.Running()[other]))
		err = twin.Ready(c.ctx)
		wantError(t, err, membership.ErrNameTaken)
		wantWords(t, err.Error(), `"WIN-APP02"`, id.String(), "answered just now")
		events.want()

		c.done(c.members("b").Remove(c.ctx, "wIN-aPP02", membership.WithReason("scrapped")))
		c.wantRoster("a b c")
		c.wantNoKey("c", "svc/win")
		err = c.awaitRefusal(o)
		wantError(t, err, client.ErrRemoved)
		wantWords(t, err.Error(), `"b"`, "scrapped")
		time.Sleep(3 * time.Second)
		events.want("left WIN-APP02")
		c.wantStateToLoad("last", "a b c")
	})
}

// wantStateToLoad requires that a snapshot and a backup taken now both load, the first on a learner
// that is added and then removed.
func (c cluster) wantStateToLoad(learner, want string) {
	c.t.Helper()
	c.Start(learner)
	c.done(c.members("a").Add(c.ctx, learner, membership.AsLearner()))
	roster, err := c.members(learner).List(c.ctx, membership.Stale())
	check(c.t, err)
	if got := strings.Replace(sketch(roster), " ("+learner+")", "", 1); got != want {
		c.t.Fatalf("a snapshot holds %q, want %q", got, want)
	}
	c.Stop(learner)
	c.done(c.members("a").Remove(c.ctx, learner))

	var backup bytes.Buffer
	_, err = c.Node("b").Backup(c.ctx, &backup)
	check(c.t, err)
	_, err = raftnode.InspectBackup(c.ctx, &backup)
	check(c.t, err)
}

func TestRestartWithinAShortTTLKeepsTheLeaseThroughTheProbe(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.register(c.observe("o", observerTTL(time.Second)), "svc/o")
		events := c.logObservers(c.members("a"))
		c.KillObserver("o")
		c.observe("o", observerTTL(time.Second))
		c.wantValue("a", "svc/o", "here")
		events.want()
	})
}

func TestFreshLeaseEndsTheLastProcessesLease(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		fresh := func(config *client.Config) { config.FreshLease = true }
		c.register(c.observe("o"), "svc/o")
		events := c.logObservers(c.members("a"))

		wantError(t, c.Observer("twin", observerNamed("o"), fresh).Ready(c.ctx), membership.ErrNameTaken)
		c.wantValue("a", "svc/o", "here")

		c.KillObserver("o")
		c.observe("o", fresh)
		c.wantNoKey("a", "svc/o")
		events.want("changed o")
	})
}

func TestHolderThatWasCutOffLosesItsNameAndIsRefusedOnItsReturn(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"), observerTTL(time.Minute))
		session := c.sessionOf(first)
		c.Isolate("one") // It was in contact a moment ago, which must not count.
		second := c.observe("two", observerNamed("o"))
		c.Heal()
		wantError(t, c.awaitRefusal(first), membership.ErrNameTaken)
		wantError(t, session.Err(), lease.ErrSessionLost)
		if got := c.sessionOf(second); got.ID() != session.ID() || got.State() != lease.Live {
			t.Fatalf("the successor is %v on lease %v, want live on %v", got.State(), got.ID(), session.ID())
		}
	})
}

func TestHolderKeepsItsNameThoughItsServerHangsAsItIsProbed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		first := c.observe("one", observerNamed("o"), c.clientSeeds("b"))
		c.Crash("b")
		wantError(t, c.Observer("two", observerNamed("o")).Ready(c.ctx), membership.ErrNameTaken)
		check(t, first.Ready(c.ctx))
	})
}

func TestRemovalStaysForAProcessThatWasAwayButNotForANewOne(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		away := c.observe("away", observerNamed("o"))
		c.Isolate("away")
		c.done(c.members("a").Remove(c.ctx, away.Status().ID.String()))
		c.done(c.members("a").Remove(c.ctx, "O"))
		check(t, c.observe("new", observerNamed("o")).Leave(c.ctx))
		c.Heal()
		wantError(t, c.awaitRefusal(away), client.ErrRemoved)
		_, err := away.KV().Put(c.ctx, "k", nil)
		wantError(t, err, client.ErrRemoved, client.ErrNotApplied)
		c.wantRoster("a")
	})
}

func TestObserversAndServersNeverShareANameOrAUUID(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		m := c.members("a")
		c.started(m.Add(c.ctx, "expected"))
		for host, edit := range map[string]func(*client.Config){
			"seated": observerNamed("A"), "wanted": observerNamed("Expected"),
			"by-id": func(config *client.Config) { config.ID = c.member("a").ID.String() },
		} {
			err := c.Observer(host, edit).Ready(c.ctx)
			wantError(t, err, membership.ErrNameTaken)
			wantWords(t, err.Error(), "server")
		}

		o := c.observe("o")
		_, err := m.Add(c.ctx, "O")
		wantError(t, err, membership.ErrNameTaken, raftnode.ErrNotApplied)
		check(t, m.SetPolicy(c.ctx, membership.Policy{Open: true}))
		c.Start("by-name", func(config *raftnode.Config) { config.Name = "O" })
		c.Start("same-id", func(config *raftnode.Config) { config.ID = o.Status().ID.String() })
		wantWords(t, c.awaitStop("by-name").Error(), "is an observer")
		wantWords(t, c.awaitStop("same-id").Error(), "is an observer")

		c.done(m.Set(c.ctx, []string{"a"}, nil))
		c.wantRoster("a (o)")
	})
}

func TestObserverWithADirectoryOrAnIDIsRenamed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		fixed := uuid.New()
		for host, edit := range map[string]func(*client.Config){
			"dir": clientDir(t.TempDir()), "id": func(config *client.Config) { config.ID = "{" + fixed.String() + "}" },
		} {
			o := c.observe(host, edit)
			id := o.Status().ID
			c.register(o, host)
			check(t, o.Close())
			o = c.observe(host, edit, observerNamed("new-"+host))
			if o.Status().ID != id || host == "id" && id != fixed {
				t.Fatalf("%s went from %v to %v", host, id, o.Status().ID)
			}
			c.wantValue("a", host, "here")
			if heir := c.observe("heir-of-"+host, observerNamed(host)); heir.Status().ID == id {
				t.Fatalf("two members have the UUID %v", id)
			}
			// Its liveness is now tracked under the new name.
			check(t, c.Node("a").Leases().Revoke(c.ctx, c.sessionOf(o).ID()))
			c.Eventually("a new lease", func() bool { m := c.member("new-" + host); return m.Healthy && m.Lease == c.sessionOf(o).ID() })
		}
		c.wantRoster("a (dir) (id) (new-dir) (new-id)")
	})
}

func TestLockOfADeadProcessIsFreedThoughItsLeaseIsResumed(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const ttl = 6 * time.Second
		c.Found("a")
		first := c.observe("one", observerNamed("o"), observerTTL(ttl))
		old, err := lock.NewMutex(first.KV(), "m").Lock(c.ctx, c.sessionOf(first))
		check(t, err)
		c.Isolate("one")

		second := c.observe("two", observerNamed("o"))
		other, err := lock.NewMutex(second.KV(), "other").Lock(c.ctx, c.sessionOf(second))
		check(t, err)
		_, err = lock.NewMutex(second.KV(), "m").Lock(within(t, 2*ttl), c.sessionOf(second))
		check(t, err)
		if old.Context().Err() == nil || other.Context().Err() != nil {
			t.Fatalf("the old process's hold: %v; the new one's: %v", old.Context().Err(), other.Context().Err())
		}
	})
}

func TestLockOfACutOffProcessOutlastsASuccessorThatClosesAtOnce(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"))
		old, err := lock.NewMutex(first.KV(), "m").Lock(c.ctx, c.sessionOf(first))
		check(t, err)
		c.Isolate("one")
		check(t, c.observe("two", observerNamed("o")).Close())

		third := c.observe("three", observerNamed("o"))
		_, err = lock.NewMutex(third.KV(), "m").Lock(within(t, 20*time.Second), c.sessionOf(third))
		if err != nil || old.Context().Err() == nil {
			t.Fatalf("the third process's hold: %v; the first's: %v", err, old.Context().Err())
		}
	})
}

func TestLockOfADeadProcessIsFreedThoughItsSuccessorsKeepDying(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("o")
		old, err := lock.NewMutex(first.KV(), "m").Lock(c.ctx, c.sessionOf(first))
		check(t, err)
		for range 5 {
			c.KillObserver("o")
			c.observe("o")
			time.Sleep(100 * ms)
		}
		c.wantNoKey("a", old.Fence().Key)
	})
}

func TestProcessThatTakesItsNameBackLeavesTheOthersLockToRunOut(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"))
		lost := c.sessionOf(first)
		c.Isolate("one")
		second := c.observe("two", observerNamed("o"))
		old, err := lock.NewMutex(second.KV(), "m").Lock(c.ctx, c.sessionOf(second))
		check(t, err)
		c.Heal()
		c.Isolate("two")
		<-lost.Done()

		_, err = lock.NewMutex(first.KV(), "m").Lock(within(t, 20*time.Second), c.sessionOf(first))
		if err != nil || old.Context().Err() == nil {
			t.Fatalf("the first process's hold: %v; the second's: %v", err, old.Context().Err())
		}
	})
}

func TestDisplacedProcessLeavesNoPlaceInALockOnItsSuccessorsLease(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		first := c.observe("one", observerNamed("o"), observerTTL(time.Second))
		session := c.sessionOf(first)
		c.Isolate("one")
		second := c.observe("two", observerNamed("o"))
		heal := time.AfterFunc(time.Second, c.Heal)
		defer heal.Stop()
		_, err := lock.NewMutex(first.KV(), "m").Lock(c.ctx, session)
		wantError(t, err, lease.ErrSessionLost)
		wantError(t, c.awaitRefusal(first), membership.ErrNameTaken)
		_, err = lock.NewMutex(second.KV(), "m").TryLock(c.ctx, c.sessionOf(second))
		check(t, err)
	})
}
