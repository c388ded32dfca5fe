//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/lease/kv"
)

// revision returns the revision that a write printed.
func (v *invocation) revision() string {
	v.t.Helper()
	return fmt.Sprint(decode[struct{ Revision uint64 }](v.t, v.stdout.String()).Revision)
}

func (c *cluster) txn(text string, args ...string) *invocation {
	return begin(c.t, c.env(), text, append([]string{"txn"}, args...)...)
}

// The stories share a node, to save starting one for each.
func TestKeyCommands(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	for _, story := range []func(*cluster){conditionalWrites, fencedWrites, prefixDeletes, transactions, readsOfThePast} {
		story(c)
		c.ok("del", "--every-key", "--batches")
		c.ok("list").prints(`[]`)
	}
}

func conditionalWrites(c *cluster) {
	for _, extra := range []string{"--previous=false", "--previous"} {
		first := c.ok("put", "k", "one", "--if-absent", extra).revision()
		c.run("put", "k", "lost", "--if-absent", extra).exits(exitConflict, `put "k"`).prints("")
		second := c.ok("put", "k", "two", "--if-revision", first, extra).revision()
		c.run("put", "k", "lost", "--if-revision", first, extra).exits(exitConflict)
		c.run("put", "k", "lost", "--if-revision", "0", extra).exits(exitConflict)
		c.run("del", "k", "--if-revision", first, extra).exits(exitConflict)
		c.ok("get", "k").prints(fmt.Sprintf(`{"value": "two", "revision": %s, "created": %s, "version": 2}`, second, first))
		c.ok("del", "k", "--if-revision", second, extra)
		c.run("del", "k", "--if-revision", second, extra).exits(exitConflict)
		c.run("del", "k", extra).exits(exitNotFound).prints("")
	}
	c.ok("put", "k", "\xff", "--previous").prints(`{"previous": []}`)
	c.ok("put", "k", "new", "--previous").prints(`{"previous": [{"key": "k", "value_base64": "/w==", "version": 1}]}`)
	c.plain("del", "k", "--previous").shows("revision ", "VERSION", "new\n")
	c.run("put", "k", "v", "--if-revision=").exits(exitUsage, "is empty")
	c.run("put", "k", "v", "--if-revision=1", "--if-absent").exits(exitUsage, "not both")
}

func fencedWrites(c *cluster) {
	underLock := c.env()
	underLock["QUORATE_FENCE"], underLock["QUORATE_FENCE_KEY"] = "1", "lost"
	const txn = `{"then": [{"put": {"key": "k", "value": ""}}]}`
	token := c.ok("put", "held", "").revision()
	for _, line := range []string{"put k v", "put k v --previous", "del k", "del k --previous", "del k --prefix", "del k --prefix --batches", "txn"} {
		run := func(flags string) *invocation { return begin(c.t, underLock, txn, strings.Fields(line+flags)...) }
		before := c.ok("put", "k", "v").revision()
		run(" --fence 1 --fence-key held").exits(exitFailed, "held")
		run(" --fence "+token).exits(exitUsage, "needs both")
		c.ok("get", "k").prints(`{"revision": ` + before + `}`)
		run(" --fence-key held --fence " + token).exits(0)
		c.ok("put", "k", "v")
		if said := run("").exits(0).stderr.String(); said != "" {
			c.t.Errorf("under a lock, %q says %s", line, said)
		}
	}
}

func prefixDeletes(c *cluster) {
	for _, key := range []string{"a", "a 1", "a/1", "a/2", "b"} {
		c.ok("put", key, "v")
	}
	for _, args := range [][]string{
		{"--prefix"}, {"--prefix", ""}, {"--prefix=", ""}, {"--prefix", "", "--batches"}, {"--prefix", "--batches"}, {"--batches", "a"}, {"--every-key", "a"},
		{"--every-key="}, {"--every-key", "--prefix"}, {"--prefix", "a", "--if-revision=1"}, {"--prefix", "a", "--batches", "--previous"},
	} {
		c.run(append([]string{"del"}, args...)...).exits(exitUsage).prints("")
	}
	c.run("del", "--prefix=a/").exits(exitUsage, "with a space")
	wide := c.env()
	wide["QUORATE_PREFIX"], wide["QUORATE_EVERY_KEY"], wide["QUORATE_BATCHES"] = "true", "true", "true"
	begin(c.t, wide, "", "del").exits(exitUsage)
	begin(c.t, wide, "", "del", "a").exits(0, "no effect")
	c.ok("del", "--prefix", "a ").prints(`{"deleted": 1}`)
	c.ok("del", "--prefix", "a", "--previous").prints(`{"deleted": 2, "revision": "<number>", "previous": [{"key": "a/1"}, {"key": "a/2"}]}`)
	c.plain("del", "--prefix", "a").shows("deleted 0")
	c.ok("del", "--every-key").prints(`{"deleted": 1}`)

	for i := 0; i <= kv.MaxDeletedKeys; i += kv.MaxTxnOps {
		var puts []string
		for n := i; n < min(i+kv.MaxTxnOps, kv.MaxDeletedKeys+1); n++ {
			puts = append(puts, fmt.Sprintf(`{"put": {"key": "many/%d", "value": ""}}`, n))
		}
		c.txn(`{"then": [` + strings.Join(puts, ",") + `]}`).exits(0)
	}
	c.run("del", "--prefix", "many/").exits(exitFailed, "10000 keys", "--batches")
	c.ok("del", "--prefix", "many/", "--batches").prints(fmt.Sprintf(`{"deleted": %d}`, kv.MaxDeletedKeys+1))
}

func transactions(c *cluster) {
	id := c.ok("lease", "grant", "1h").field("id")
	create := `{"if": [{"prefix": "t/", "exists": false}],
		"then": [{"put": {"key": "t/1", "value": "one", "lease": "` + id + `"}}, {"put": {"key_base64": "dC//", "value_base64": "AP4="}}],
		"else": [{"get": {"prefix": "t/", "reverse": true, "limit": 1}}, {"count": {"from": "t/"}}, {"get": {"key": "t/1", "keys_only": true}}]}`
	file := filepath.Join(c.t.TempDir(), "txn.json")
	if err := os.WriteFile(file, []byte(create), 0o600); err != nil {
		c.t.Fatal(err)
	}
	revision := c.ok("txn", file, "--key", "once").prints(`{"succeeded": true, "results": [{"count": 1, "entries": []}, {}]}`).revision()
	c.txn(create, "-", "--key", "once").exits(0).prints(`{"revision": ` + revision + `}`)
	c.txn(create).exits(exitConflict, "does not hold").prints(`{"succeeded": false, "revision": ` + revision + `, "results": [
		{"more": true, "entries": [{"key_base64": "dC//", "value_base64": "AP4="}]}, {"count": 2}, {"entries": [{"value": null, "lease": "` + id + `"}]}]}`)
	c.txn(create, "--json=false").exits(exitConflict).shows(`ran "else"`, "1, and there are more", `"t/\xff"`, `count the keys from "t/": 2`, "\n  t/1\n")
	c.txn(`{"if": [{"key": "t/1", "lease": "` + id + `"}], "then": [{"delete": {"from": "t/", "to": "t/2", "previous": true}}]}`).exits(0).
		prints(`{"results": [{"count": 1, "entries": [{"value": "one"}]}]}`)
	c.txn(`{"then": [{"put": {"key": "k", "value": "", "lease": "999999"}}]}`).exits(exitNotFound).prints("")
	c.txn(`{"then": [{"delete": {"prefix": ""}}]}`).exits(exitUsage, `item 1 of "then"`).prints("")
}

func readsOfThePast(c *cluster) {
	first := c.ok("put", "p/1", "old").revision()
	watch := c.run("watch", "keys", "p/", "--previous").shows("watching")
	c.ok("put", "p/1", "new")
	watch.printsLines("new", `[{}, {"value": "new", "version": 2, "created": `+first+`, "previous": [{"value": "old"}]}]`)
	last := c.ok("put", "p/2", "v").revision()
	c.ok("get", "p/1", "--revision", first).prints(`{"value": "old"}`)
	c.run("get", "p/2", "--revision", first).exits(exitNotFound)
	c.ok("list", "--revision", first).prints(`[{"value": "old"}]`)
	c.ok("list", "p/", "--count", "--revision", first).prints(`{"count": 1}`)
	c.ok("list", "p/", "--reverse", "--limit", "1", "--keys-only").prints(`[{"key": "p/2", "value": null}]`)
	c.plain("list", "--keys-only").printsExactly("p/1\np/2\n")
	c.plain("list", "--count").printsExactly("2\n")
	c.run("list", "--count", "--limit", "1").exits(exitUsage)
	c.run("list", "--revision", "0").exits(exitUsage, "start at 1")
	c.run("get", "p/1", "--revision=").exits(exitUsage, "is empty")
	c.run("get", "p/1", "--revision", last+"0").exits(exitFailed, "past the latest")

	c.ok("history", "show").prints(`{"oldest": 0, "latest": ` + last + `, "retention_seconds": 3600, "retention_bytes": 268435456}`)
	c.run("history", "retain", "--age", "1d").exits(exitUsage, "both")
	c.run("history", "retain", "--age", "1ms", "--size-mib", "0").exits(exitFailed, "at least a second")
	c.plain("history", "retain", "--age", "1d", "--size-mib", "5000").shows("24h0m0s, and at most 5000 MiB")
	c.run("history", "trim", "").exits(exitUsage, "not a revision")
	c.ok("history", "trim", last).prints(`{"oldest": ` + last + `, "retention_seconds": 86400}`)
	c.run("get", "p/1", "--revision", first).exits(exitFailed, "no longer kept")
}
