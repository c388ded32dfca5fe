//go:build unix

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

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
	t.Parallel()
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
	t.Parallel()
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

func TestNodeWhoseDirectoryIsDeletedFails(t *testing.T) {
	t.Parallel()
	for _, terminated := range []bool{false, true} {
		c := newCluster(t)
		node := spawn(t, "serve", "--dir", c.dir, "--listen", "127.0.0.1:0", "--election-timeout", "100ms").says("new leader")
		if err := os.Rename(c.dir, c.dir+"-deleted"); err != nil {
			t.Fatal(err)
		}
		if terminated {
			node.signal(syscall.SIGTERM)
		}
		node.exits(exitFailed, "quorate: ", c.dir, "was deleted, moved or unmounted")
	}
}
