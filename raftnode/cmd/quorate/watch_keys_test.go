//go:build unix

package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// printsLines stops a watch once it has printed last, and requires its lines to match want.
func (v *invocation) printsLines(last, want string) []map[string]any {
	v.t.Helper()
	v.shows(last).signal(syscall.SIGINT)
	got := "[" + strings.ReplaceAll(strings.TrimSpace(v.exits(0).stdout.String()), "\n", ",") + "]"
	if !covers(decode[any](v.t, got), decode[any](v.t, want)) {
		v.t.Fatalf("%q printed\n%s\nwant\n%s", v.args, got, want)
	}
	return decode[[]map[string]any](v.t, got)
}

func TestWatchKeysPrintsEveryChangeAndResumesWithinARevision(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	id := c.ok("lease", "grant", "1h").field("id")
	c.ok("put", "k/1", "one", "--lease", id)
	watch := c.run("watch", "keys", "k/", "--list").shows("watching")
	plain := c.run("watch", "keys", "--json=false").shows("watching after revision")
	c.ok("put", "other", "x")
	c.ok("put", "k/2", "\xff", "--lease", id)
	c.ok("lease", "revoke", id)
	c.ok("put", "k/3", "last")

	lines := watch.printsLines("last", `[
		{"type":"entry", "key":"k/1", "value":"one", "revision":"<number>"},
		{"type":"watching", "resume":"<number>"},
		{"type":"put", "key":"k/2", "value":null, "value_base64":"/w==", "lease":"`+id+`"},
		{"type":"delete", "key":"k/1", "lease":"`+id+`"},
		{"type":"delete", "key":"k/2"},
		{"type":"put", "key":"k/3", "lease":""}]`)
	plain.shows("put     other  x\n", "delete  k/2  (lease "+id+" ended)\n")

	c.run("watch", "keys", "k/", "--after", fmt.Sprint(lines[3]["resume"])).printsLines("last",
		`[{"type":"watching"}, {"key":"k/1"}, {"key":"k/2"}, {"key":"k/3"}]`)
	c.run("watch", "keys", "k/", "--after", fmt.Sprint(lines[4]["resume"])).printsLines("last", `[{"type":"watching"}, {"key":"k/3"}]`)

	c.run("watch", "keys", "--after", "999999").exits(1, "list the keys again").prints("")
	c.run("watch", "keys", "--after", "1", "--list").exits(2, "not both")
	c.run("watch", "keys", "--timeout", "50ms").exits(1, "timed out")
}

func TestWatchKeysReportsAnOutageAndCarriesOn(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	watch := c.run("watch", "keys", "k").shows("watching")
	c.nodes["a"].kill()
	watch.shows("interrupted")
	c.serve("a")
	c.ok("put", "k", "back")
	watch.printsLines("back", `[{"type":"watching"}, {"type":"interrupted", "reason":"<string>"}, {"type":"watching"}, {"type":"put"}]`)
}
