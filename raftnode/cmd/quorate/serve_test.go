//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/client"
)

// load writes through one client. No write may fail.
type load struct {
	t    *testing.T
	conn *client.Client
	// rounds counts the pairs of a put and a grant that were acknowledged.
	// Their keys are the numbers up to it.
	begun, rounds atomic.Int64
}

func newLoad(c *cluster) *load {
	conn, err := client.Connect(c.t.Context(), client.Config{Seeds: splitList(c.seeds(c.founders...)), Cluster: c.name, Insecure: c.bridged})
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = conn.Close() })
	return &load{t: c.t, conn: conn}
}

// during writes continuously from before the first event until after the last, and requires
// progress after each event. It pauses between calls to keep the log short, since every
// restart replays the log.
func (l *load) during(events ...func()) {
	l.t.Helper()
	var (
		stopping atomic.Bool
		writers  sync.WaitGroup
	)
	defer writers.Wait()
	defer stopping.Store(true)
	for range 8 {
		writers.Go(func() {
			for !stopping.Load() && l.write() {
				l.rounds.Add(1)
			}
		})
	}
	l.advance()
	for _, event := range events {
		event()
		l.advance()
	}
}

func (l *load) write() bool {
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	key := fmt.Sprint(l.begun.Add(1))
	// A grant that was applied twice would show in the count of leases. It runs concurrently
	// with the put, so that grants are in flight whenever a node dies.
	var both errgroup.Group
	both.Go(func() error { _, err := l.conn.Leases().Grant(ctx, lease.MaxTTL); return err })
	both.Go(func() error { _, err := l.conn.KV().Put(ctx, key, []byte("value "+key)); return err })
	err := both.Wait()
	if err != nil {
		l.t.Errorf("a write failed: %v", err)
	}
	return err == nil
}

func (l *load) advance() {
	l.t.Helper()
	target := l.rounds.Load() + 16
	eventually(l.t, "more writes", func() bool { return l.rounds.Load() >= target })
}

// verify requires that a node's own copy holds every write, once.
func (l *load) verify(c *cluster, name string) {
	l.t.Helper()
	entries := decode[[]struct{ Key, Value string }](l.t, c.ok("list", "", "--seeds", c.seeds(name)).stdout.String())
	values := map[string]string{}
	for _, entry := range entries {
		values[entry.Key] = entry.Value
	}
	for n := range l.rounds.Load() {
		if key := fmt.Sprint(n + 1); values[key] != "value "+key {
			l.t.Fatalf("%s has %q under the acknowledged key %s", name, values[key], key)
		}
	}
	var leases int64
	eventually(l.t, name+" to have every lease", func() bool {
		leases = decode[struct{ Leases int64 }](l.t, c.ok("status", "--seeds", c.seeds(name)).stdout.String()).Leases
		return leases >= l.rounds.Load()
	})
	if leases != l.rounds.Load() {
		l.t.Errorf("%s has %d leases after %d grants", name, leases, l.rounds.Load())
	}
}

func TestKilledNodesLoseNoAcknowledgedWrite(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	l := newLoad(c)
	for i, victim := range c.founders {
		// Each node dies once as a follower, and once as the leader.
		for _, leader := range []string{c.founders[(i+1)%3], victim} {
			c.ok("transfer", leader)
			l.during(c.nodes[victim].kill)
			c.serve(victim)
			c.awaitHealth()
		}
	}
	l.during(func() {
		for _, name := range c.founders {
			c.nodes[name].signal(syscall.SIGKILL)
		}
		for _, name := range c.founders {
			c.nodes[name].kill()
			c.serve(name)
		}
	})

	newcomer := c.serve("d")
	l.during(func() { c.ok("add", "d") })
	newcomer.says("caught up by snapshot")
	for _, name := range []string{"a", "b", "c", "d"} {
		l.verify(c, name)
	}
	t.Logf("%d puts and as many grants", l.rounds.Load())
}

func TestWritesGoOnPastFrozenAndStoppingServers(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	l := newLoad(c)
	for _, name := range c.founders {
		c.ok("transfer", name)
		l.during(func() { c.nodes[name].signal(syscall.SIGSTOP) }, func() { c.nodes[name].signal(syscall.SIGCONT) })
		c.awaitHealth()
	}
	for name, signal := range map[string]syscall.Signal{"a": syscall.SIGTERM, "b": syscall.SIGINT, "c": syscall.SIGTERM} {
		c.ok("transfer", name)
		l.during(func() {
			c.nodes[name].signal(signal)
			c.nodes[name].exits(0, "msg=stopped").prints("")
		})
		c.serve(name)
		c.awaitHealth()
	}
	l.verify(c, "a")
}

func TestRemovingTheNodeThatIsAsked(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.ok("transfer", "a")
	c.ok("remove", "A", "--reason", "too loud", "--seeds", c.seeds("a")).prints(`{"state": "done"}`)
	c.awaitState("a", "removed")
	c.plain("status", "--seeds", c.seeds("a")).shows("too loud", caller())
	c.ok("members").prints(`{"members": [{"name": "b"}, {"name": "c"}]}`)

	// This node's process exits while the command is running.
	c.nodes["b"].kill()
	c.serve("b", "--stop-when-removed")
	c.ok("remove", "b", "--reason", "too slow", "--seeds", c.seeds("b")).prints(`{"state": "done"}`)
	c.nodes["b"].exits(exitRemoved, "quorate: ", "too slow")

	c.ok("add", "a").prints(`{"state": "done"}`)
	c.ok("status", "--seeds", c.seeds("a")).prints(`{"set_aside": [{"path": "<string>", "bytes": "<number>"}]}`)
	c.plain("status", "--seeds", c.seeds("a")).shows("--purge-set-aside")
	c.nodes["a"].kill()
	c.serve("a", "--purge-set-aside")
	eventually(t, "the purge", func() bool {
		return strings.Contains(c.ok("status", "--seeds", c.seeds("a")).stdout.String(), `"set_aside":[]`)
	})
}

func TestSeedsThatCannotServeArePassedOver(t *testing.T) {
	c, other := newCluster(t, "a"), newCluster(t, "x")
	c.serve("waiting")
	hung, err := net.Listen("tcp", "127.0.0.1:0") // The kernel accepts, and nobody reads.
	if err != nil {
		t.Fatal(err)
	}
	defer hung.Close()
	bad := fmt.Sprintf(" %s , %s,", hung.Addr(), c.seeds("down", "waiting")+", "+other.seeds("x"))

	c.ok("put", "k", "v", "--seeds", bad+c.seeds("a"))
	c.ok("get", "k").prints(`{"value": "v"}`)
	c.ok("status", "--seeds", bad).prints(`{"name": "waiting", "state": "waiting", "leader": "", "set_aside": []}`)

	stuck := c.run("get", "k", "--seeds", bad).says("still looking for a server")
	stuck.signal(syscall.SIGINT)
	stuck.exits(exitFailed, "does not answer", "connection refused", "not a member", other.name).prints("")
}

func TestWithoutAQuorumOnlyStaleReadsAndStatusAnswer(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.ok("put", "k", "v")
	c.ok("get", "k", "--seeds", c.seeds("b"))
	c.nodes["a"].kill()
	eventually(t, "b to know no leader", func() bool { return c.ok("status").field("leader") == "" })

	c.ok("members", "--stale").prints(`{"leader": "", "members": [{"name": "a", "healthy": false, "lag": null, "last_contact_seconds": null}, {"name": "b"}]}`)
	c.plain("members", "--stale").shows("unknown", "knows no leader")
	c.ok("get", "k", "--stale").prints(`{"value": "v"}`)
	c.run("members", "--timeout", "200ms").exits(exitFailed, "timed out after 200ms", "--stale").prints("")
	c.run("put", "k", "w", "--timeout", "200ms").exits(exitFailed, "(not applied)").prints("")
}

func TestDirectoryOrPortInUseIsRefused(t *testing.T) {
	c := newCluster(t, "a")
	c.ok("put", "k", "v")
	dir := filepath.Join(c.dir, "a")
	spawn(t, "serve", "--dir", dir, "--listen", c.seeds("twin")).exits(exitFailed, dir, "in use")
	blank := filepath.Join(t.TempDir(), "data")
	spawn(t, "serve", "--dir", blank, "--listen", c.seeds("a")).exits(exitFailed, "address already in use")
	if exists(blank) {
		t.Error("a start on a busy port left a directory behind")
	}
	c.ok("get", "k").prints(`{"value": "v"}`)
}

func TestServeTakesItsFlagsFromTheEnvironment(t *testing.T) {
	address, id := freeAddress(t), "4f1c2a9e-7b3d-4e58-9a60-0c5d8e7f1b24"
	node := begin(t, map[string]string{
		"QUORATE_DIR": t.TempDir(), "QUORATE_LISTEN": address, "QUORATE_NAME": "overruled", "QUORATE_ID": strings.ToUpper(id),
		"QUORATE_TAG": "rack=4, disk=ssd,", "QUORATE_ZONE": "east", "QUORATE_LOG_LEVEL": "error", "QUORATE_MEMORY_MIB": "64",
	}, "", "serve", "--name", "solo")
	begin(t, nil, "", "--json", "--seeds", address, "members").exits(0).prints(fmt.Sprintf(
		`{"members": [{"name": "solo", "id": %q, "zone": "east", "tags": {"rack": "4", "disk": "ssd"}}]}`, id))
	node.signal(syscall.SIGTERM)
	if log := node.exits(0).stderr.String(); log != "" {
		t.Errorf("logged below the level:\n%s", log)
	}
}
