//go:build unix

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
)

// pairs is a machine whose command KEY=VALUE sets a key that it lacks, and returns the value. A query
// is a key.
type pairs struct{}

func (pairs) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	key, value, _ := bytes.Cut(command, []byte("="))
	if _, found := tx.Get(string(key)); found {
		return nil, raftnode.Reject("taken", "%s is set\x1b[2J", key)
	}
	tx.Set(string(key), value)
	return value, nil
}

func (pairs) Query(v raftnode.View, key []byte) ([]byte, error) {
	if value, found := v.Get(string(key)); found {
		return value, nil
	}
	return nil, raftnode.Reject("unset", "there is no such key")
}

// embed starts a cluster of one node in this process, with the machine pairs.
func embed(t *testing.T) (*cluster, *raftnode.Node) {
	c := newCluster(t)
	c.founders = []string{"a"}
	node, err := raftnode.Start(t.Context(), raftnode.Config{
		Dir: filepath.Join(c.dir, "a"), Name: "a", Listen: c.seeds("a"), Cluster: c.name, Machine: pairs{},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	return c, node
}

func (v *invocation) printsExactly(want string) {
	v.t.Helper()
	if got := v.stdout.String(); got != want {
		v.t.Fatalf("%q printed %q, want %q", v.args, got, want)
	}
}

func TestAnOperatorCommandsAndQueriesAMachine(t *testing.T) {
	t.Parallel()
	c, _ := embed(t)
	for range 2 {
		c.ok("machine", "propose", "a=1", "--key", "once").prints(`{"result": "1"}`)
	}
	c.run("machine", "propose", "a=2", "--key", "once").exits(exitFailed, "already used").prints("")
	c.run("machine", "propose", "a=2").exits(exitFailed, `the code "taken"`, `a is set\x1b[2J`).prints(`{"rejection": {"code": "taken"}}`)
	c.run("machine", "query", "b", "--json=false").exits(exitFailed, `the code "unset"`).prints("")
	c.ok("machine", "query", "a", "--stale").prints(`{"result": "1"}`)

	const binary = "\x00\xff\r\n"
	begin(t, c.env(), "\x00k="+binary, "machine", "propose", "--body-file", "-", "--raw", "--json=false").exits(0).printsExactly(binary)
	c.ok("machine", "query", "--escaped", `\x00k`).prints(`{"result": null, "result_base64": "AP8NCg=="}`)
	c.plain("machine", "query", "--escaped", `"\x00k"`).printsExactly(`"\x00\xff\r\n"` + "\n")

	for _, wrong := range [][]string{
		{}, {"x=", "--body-file", "-"}, {"x=", "--raw"}, {"--escaped", `x=\q`}, {"--escaped", "x=\xff"}, {"--escaped", "--body-file", "-"},
		{"x=", "--fence", "7"}, {"x=", "--fence-key", "k"}, {"x=", "--fence", "0", "--fence-key", "k"}, {"x=", "--fence", "", "--fence-key", ""},
	} {
		c.run(append([]string{"machine", "propose"}, wrong...)...).exits(exitUsage).prints("")
	}
	begin(t, c.env(), strings.Repeat("x", rsm.MaxCommandBytes+1), "machine", "propose", "--body-file", "-").exits(exitFailed, "past the limit")
	c.run("machine", "get", "x").exits(exitNotFound, "no such key")
}

func TestAProposalUnderALockIsFencedByIt(t *testing.T) {
	t.Parallel()
	c, _ := embed(t)
	inside := spawn(t, "lock", "--seeds", c.seeds("a"), "m", "--", "/bin/sh", "-c",
		`echo "$QUORATE_FENCE $QUORATE_FENCE_KEY"; "$0" machine propose --seeds "$1" in=time`, os.Args[0], c.seeds("a"))
	words := strings.Fields(inside.exits(0).shows("time").stdout.String())
	late := c.env()
	late["QUORATE_FENCE"], late["QUORATE_FENCE_KEY"] = words[0], words[1]
	begin(t, late, "", "machine", "propose", "too=late").exits(exitFailed, "no longer held").prints("")
	c.run("machine", "propose", "too=late", "--fence", words[0], "--fence-key", words[1]).exits(exitFailed, "no longer held")
	c.ok("machine", "list").prints(`[{"key": "in", "value": "time"}]`)
}

func TestAnOperatorReadsAMachinesKeysLiveOrFromABackup(t *testing.T) {
	t.Parallel()
	c, _ := embed(t)
	for _, command := range []string{"job=0", "job/1=one", `job/\x00\xff=\xfe`, "k=2"} {
		c.ok("machine", "propose", "--escaped", command)
	}
	c.ok("put", "job/2", "not the machine's")
	file := filepath.Join(c.dir, "backup")
	c.ok("backup", file)
	for _, source := range [][]string{{}, {"--stale"}, {"--from-backup", file, "--seeds", freeAddress(t)}} {
		machine := func(args ...string) *invocation { return c.run(slices.Concat([]string{"machine"}, args, source)...) }
		machine("list", "job/").exits(0).prints(`[{"key": null, "key_base64": "am9iLwD/", "value": null, "value_base64": "/g=="}, {"key": "job/1", "value": "one"}]`)
		machine("list", "job/", "--json=false").exits(0).printsExactly(`KEY             VALUE` + "\n" + `"job/\x00\xff"  "\xfe"` + "\njob/1           one\n")
		machine("list", "none").exits(0).printsExactly("[]\n")
		machine("get", "job").exits(0).prints(`{"key": "job", "value": "0"}`)
		machine("get", "--escaped", `job/\x00\xff`, "--raw", "--json=false").exits(0).printsExactly("\xfe")
		machine("get", "job/").exits(exitNotFound).prints("")
	}

	backup, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	begin(t, c.env(), string(backup), "machine", "get", "k", "--from-backup", "-").exits(0).prints(`{"value": "2"}`)
	backup[len(backup)-1]++
	for _, verb := range []string{"get", "list"} {
		begin(t, c.env(), string(backup), "machine", verb, "job", "--from-backup", "-").exits(exitFailed, "fails its checksum").prints("")
	}
	c.run("machine", "list", "--from-backup", file, "--cluster", "another").exits(exitFailed, "choose another file")
	c.run("machine", "list", "--from-backup", "").exits(exitUsage, "is empty")
}

func TestTheCommandListsLeasesAndTheirKeys(t *testing.T) {
	t.Parallel()
	c, node := embed(t)
	c.ok("lease", "list").printsExactly("[]\n")
	granted, err := node.Leases().GrantMany(t.Context(), slices.Repeat([]time.Duration{time.Hour}, 5000))
	if err != nil {
		t.Fatal(err)
	}
	listed := decode[[]struct{ ID lease.ID }](t, c.ok("lease", "list").stdout.String())
	for i, l := range listed {
		if len(listed) != len(granted) || l.ID != lease.ID(len(granted)-i) {
			t.Fatalf("lease %v is at %d of %d", l.ID, i, len(listed))
		}
	}
	c.plain("lease", "list").shows("REMAINING\n5000  1h", "\n1  ")

	c.ok("lease", "keys", "7").printsExactly("[]\n")
	for _, key := range []string{"b\xff", "a"} {
		c.ok("put", key, "", "--lease", "7")
	}
	c.ok("lease", "keys", "7").prints(`[{"key": "a"}, {"key": null, "key_base64": "Yv8="}]`)
	c.plain("lease", "keys", "7").printsExactly(fmt.Sprintf("a\n%q\n", "b\xff"))
	c.run("lease", "keys", "5001").exits(exitNotFound)
	c.run("lease", "keys", "seven").exits(exitUsage)
}

func TestAnOperatorWatchesAMachinesKeys(t *testing.T) {
	t.Parallel()
	c, _ := embed(t)
	c.ok("machine", "propose", "k/1=one")
	watch := c.run("machine", "watch", "k/", "--list").shows("watching")
	plain := c.run("machine", "watch", "--json=false").shows("watching after position")
	for _, command := range []string{`other=\x1b`, `k/2=\xff`, "k/3=last"} {
		c.ok("machine", "propose", "--escaped", command)
	}
	lines := watch.printsLines("last", `[
		{"type":"entry", "key":"k/1", "value":"one", "position":"<number>"},
		{"type":"watching", "resume":"<number>"},
		{"type":"put", "key":"k/2", "value":null, "value_base64":"/w=="},
		{"type":"put", "key":"k/3"}]`)
	plain.shows(`put     other  "\x1b"` + "\n")
	c.run("machine", "watch", "--escaped", `k\x2f`, "--after", fmt.Sprint(lines[2]["resume"])).printsLines("last", `[{"type":"watching"}, {"key":"k/3"}]`)
	c.run("machine", "watch", "--after", "0").exits(exitFailed, "list the keys again").prints("")
	c.run("machine", "watch", "--after", "1", "--list").exits(exitUsage, "not both")
}
