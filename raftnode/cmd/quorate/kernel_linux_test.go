package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var asRoot = flag.Bool("root", false, "run the tests that need root, iproute2 and nftables")

// confined runs a test in a process with a network and mounts of its own. It
// reaches no other host, and leaves nothing behind however it ends.
func confined(t *testing.T, test func()) {
	t.Helper()
	if !*asRoot {
		t.Skip("needs -root")
	}
	if os.Getenv("BE_CONFINED") != "" {
		wantOwnNamespaces(t)
		mountTmpfs(t, "/run", "1m") // Where ip keeps the names of namespaces.
		system(t, "ip", "link", "set", "dev", "lo", "up")
		test()
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-root", "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "BE_CONFINED=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
}

// wantOwnNamespaces fails unless the process has its own namespaces, so that a stray
// variable cannot make a test change the host's network or mounts.
func wantOwnNamespaces(t *testing.T) {
	t.Helper()
	for _, kind := range []string{"net", "mnt"} {
		own, ownErr := os.Readlink("/proc/self/ns/" + kind)
		parent, parentErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", os.Getppid(), kind))
		if err := errors.Join(ownErr, parentErr); err != nil || own == parent {
			t.Fatalf("BE_CONFINED is set, but this process is in %q and its parent in %q: %v", own, parent, err)
		}
	}
}

func system(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", args, err, output)
	}
}

func mountTmpfs(t *testing.T, dir, size string) {
	t.Helper()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size); err != nil {
		t.Fatalf("mount a tmpfs on %s: %v", dir, err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

// newBridgedCluster gives each node a network namespace, named after it.
func newBridgedCluster(t *testing.T, names ...string) *cluster {
	t.Helper()
	c := newCluster(t)
	c.founders, c.bridged = names, true
	system(t, "ip", "link", "add", "name", "hub", "up", "type", "bridge")
	system(t, "ip", "address", "add", "192.0.2.254/24", "dev", "hub")
	for i, name := range names {
		ip := fmt.Sprint("192.0.2.", i+1)
		c.addresses[name] = ip + ":7400"
		system(t, "ip", "netns", "add", name)
		system(t, "ip", "link", "add", "name", "to-"+name, "up", "master", "hub", "type", "veth", "peer", "name", "eth0", "netns", name)
		system(t, "ip", "-n", name, "address", "add", ip+"/24", "dev", "eth0")
		system(t, "ip", "-n", name, "link", "set", "dev", "eth0", "up")
		system(t, "ip", "-n", name, "link", "set", "dev", "lo", "up")
	}
	for _, name := range names {
		c.serve(name)
	}
	return c
}

// filter gives one node's namespace a rule, for packets on their way in or out.
func filter(t *testing.T, name, hook, rule string) {
	t.Helper()
	system(t, "ip", "netns", "exec", name, "nft",
		fmt.Sprintf("table ip faults { chain %s { type filter hook %[1]s priority 0; %s; }; }", hook, rule))
}

func TestWritesGoOnThroughRealPartitions(t *testing.T) {
	confined(t, func() {
		c := newBridgedCluster(t, "a", "b", "c")
		l := newLoad(c)
		const peers = "192.0.2.1-192.0.2.3"
		for i, fault := range []struct {
			hook, rule string
			deposes    bool
		}{
			{"input", "drop", true},
			{"input", "ip saddr " + peers + " drop", true}, // Clients still reach it.
			{"output", "ip daddr " + peers + " drop", true},
			{"input", "ip saddr " + peers + " meta l4proto tcp reject with tcp reset", true},
			{"input", "numgen random mod 20 0 drop", false},
		} {
			leader, other := c.founders[i%3], c.founders[(i+1)%3]
			t.Logf("%s, on %s: %s", leader, fault.hook, fault.rule)
			c.ok("transfer", leader)
			l.during(func() {
				filter(t, leader, fault.hook, fault.rule)
				eventually(t, "another leader", func() bool {
					return !fault.deposes || !slices.Contains([]string{"", leader}, c.ok("status", "--seeds", c.seeds(other)).field("leader"))
				})
			}, func() { system(t, "ip", "netns", "exec", leader, "nft", "delete table ip faults") })
			c.awaitHealth()
		}
		for _, name := range c.founders {
			l.verify(c, name)
		}
	})
}

func TestNodeWhoseDiskFillsStopsAndRestartsWholeOnceThereIsRoom(t *testing.T) {
	confined(t, func() {
		c := newCluster(t)
		c.founders = []string{"a"}
		mountTmpfs(t, c.dir, "32m")
		ballast := filepath.Join(c.dir, "ballast")
		fill := func(name string) {
			t.Helper()
			if err := os.WriteFile(filepath.Join(ballast, name), make([]byte, 32<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("filling the disk gave %v", err)
			}
		}
		if err := os.Mkdir(ballast, 0o700); err != nil {
			t.Fatal(err)
		}
		node, l := c.serve("a"), newLoad(c)
		l.during()

		// The node has set space aside for its log, and large values use that up.
		fill("first")
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		go func() { <-node.done; cancel() }()
		value, acknowledged := make([]byte, 64<<10), 0
		for ; ; acknowledged++ {
			if _, err := l.conn.KV().Put(ctx, fmt.Sprint("large/", acknowledged), value); err != nil {
				break
			}
		}
		node.exits(exitFailed, "no space left on device", "free some space")
		fill("second") // The node may have freed some space as it closed its files.
		spawn(t, "serve", "--dir", filepath.Join(c.dir, "a"), "--listen", c.seeds("a")).exits(exitFailed, "no space left on device")

		if err := os.RemoveAll(ballast); err != nil {
			t.Fatal(err)
		}
		c.serve("a")
		l.during()
		l.verify(c, "a")
		large, err := l.conn.KV().List(t.Context(), "large/")
		if err != nil || len(large) < acknowledged {
			t.Fatalf("%d of %d acknowledged values are left: %v", len(large), acknowledged, err)
		}
	})
}
