//go:build unix

package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/lease/kv"
)

func TestKeysAndLeases(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	c.ok("list", "").prints(`[]`)
	c.ok("put", "k", "<v> é").prints(`{"revision": 1}`)
	c.ok("put", "--", "empty", "").prints(`{"revision": "<number>"}`)
	c.ok("get", "k").prints(`{"key": "k", "value": "<v> é", "revision": 1, "lease": ""}`)
	c.plain("get", "k").shows("<v> é\n")
	c.ok("list").prints(`[{"key": "empty", "value": ""}, {"key": "k"}]`)
	c.ok("del", "k").prints(`{"revision": "<number>"}`)
	c.run("get", "k").exits(exitNotFound, "no such key").prints("")
	c.run("del", "k").exits(exitNotFound).prints("")
	c.run("put", strings.Repeat("k", kv.MaxKeyBytes+1), "v").exits(exitFailed, "limit").prints("")
	begin(t, c.env(), strings.Repeat("v", kv.MaxValueBytes+1), "put", "k", "--value-file", "-").exits(exitFailed, "limit")

	id := c.ok("lease", "grant", "3600").prints(`{"id": "<string>", "ttl_seconds": 3600, "remaining_seconds": 3600}`).field("id")
	c.ok("put", "held", "v", "--lease", id)
	c.ok("list", "he").prints(fmt.Sprintf(`[{"key": "held", "lease": %q}]`, id))
	for _, verb := range []string{"renew", "show", "revoke"} {
		c.ok("lease", verb, id).prints(fmt.Sprintf(`{"id": %q, "ttl_seconds": 3600, "remaining_seconds": "<number>"}`, id))
	}
	for _, args := range [][]string{{"lease", "renew"}, {"lease", "show"}, {"lease", "revoke"}, {"put", "k", "v", "--lease"}} {
		c.run(append(args, id)...).exits(exitNotFound, "has ended").prints("")
	}
	c.run("get", "held").exits(exitNotFound)
	c.run("lease", "grant", "1ms").exits(exitFailed, "out of range")
	c.plain("lease", "grant", "1h30m").shows("1h30m0s")
}

func TestClustersBytesAreNeitherMangledNorLetLoose(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	const hostile = "\x1b[2J\a\r\n\x7f\u009b\u202e\U000e0001"
	c.ok("put", "text"+hostile, hostile)
	begin(t, c.env(), "\x00\xfe", "put", "\xff", "--value-file", "-").exits(0)

	c.ok("get", "\xff").prints(`{"key": null, "key_base64": "/w==", "value": null, "value_base64": "AP4="}`)
	if got := c.ok("get", "text"+hostile).field("value"); got != hostile {
		t.Errorf("the value came back as %q", got)
	}
	if got := c.plain("get", "\xff", "--raw").stdout.String(); got != "\x00\xfe" {
		t.Errorf("the raw value came back as %q", got)
	}
	for _, v := range []*invocation{c.ok("list"), c.plain("list"), c.plain("get", "text"+hostile), c.run("get", hostile).exits(exitNotFound)} {
		output := v.stdout.String() + v.stderr.String()
		if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
			t.Errorf("%q wrote %q", v.args, output)
		}
	}
}

func TestMembersAndLeadership(t *testing.T) {
	c := newCluster(t, "a", "Bee", "c")
	c.ok("transfer", "BEE").prints(`{"leader": "Bee"}`)
	id := c.ok("status", "--seeds", c.seeds("Bee")).field("id")
	c.ok("transfer", id).prints(`{"leader": "Bee"}`)
	c.awaitHealth()
	c.ok("status", "--seeds", c.seeds("Bee")).prints(`{"name": "Bee", "id": "<string>", "cluster_id": "<string>", "epoch": 1,
		"state": "<string>", "waiting_for": "<string>", "leader": "<string>", "term": "<number>", "commit": "<number>",
		"applied": "<number>", "leases": 0, "live_leases": 0, "overdue_leases": 0, "unloaded_leases": 0, "reaped_leases": 0}`)
	c.ok("members").prints(fmt.Sprintf(`{"version": "<number>", "joint": false, "leader": "<string>", "members": [
		{"name": "a", "id": "<string>", "role": "voter", "address": %q, "tags": {}}, {"name": "Bee"}, {"name": "c"}]}`, c.seeds("a")))
	c.ok("members", "--role", "Learner").prints(`{"members": []}`)
	c.plain("members").shows("NAME  ROLE", c.seeds("c"))

	eventually(t, "a to be dispensable", func() bool {
		v := c.run("can-stop", "a")
		<-v.done
		return v.code == 0 && v.prints(`{"safe": true}`).field("reason") != ""
	})
	c.run("can-stop", "a,", "C").exits(exitFailed, "not safe").prints(`{"safe": false, "reason": "<string>"}`)
	for _, verb := range []string{"can-stop", "transfer", "remove", "promote", "demote"} {
		c.run(verb, "nobody").exits(exitNotFound, "nobody").prints("")
	}

	c.ok("demote", "c").prints(`{"state": "done"}`)
	c.ok("members", "--role", "learner").prints(`{"members": [{"name": "c", "role": "learner"}]}`)
	c.run("transfer", "c").exits(exitFailed, "not a voter")
	c.ok("promote", "c").prints(`{"state": "done"}`)
	c.ok("set", "--voters", " A, bee,,a,", "--learners", "c").prints(`{"state": "done"}`)
	c.ok("set", "--voters", "a", "--voters", "bee").prints(`{"state": "done"}`)
	c.ok("members").prints(`{"members": [{"name": "a", "role": "voter"}, {"name": "Bee", "role": "voter"}]}`)
}

func TestOperationsFromRequestToOutcome(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	c.ok("ops").prints(`[]`)
	c.ok("replace", "a", "b", "--dry-run").prints(`{"state": "running", "dry_run": true, "effects": ["<string>", "<string>"]}`)
	c.plain("add", "b", "--dry-run").shows("Dry run", `"b" joins as a voter`, "Nothing was changed.")
	c.ok("add", "a", "--dry-run").prints(`{"state": "done", "dry_run": true, "effects": []}`)
	c.ok("ops").prints(`[]`)
	c.run("remove", "a").exits(exitFailed, "voter").prints("")

	c.ok("add", "ghost", "--key", "k1", "--no-wait").prints(`{"key": "k1", "state": "running", "waiting_for": "<string>", "effects": []}`)
	c.ok("add", "ghost", "--key", "k1", "--dry-run").prints(`{"key": "k1", "state": "running"}`)
	c.plain("add", "ghost", "--key", "k1", "--dry-run").shows(`"k1" already names this operation, which is running`, "Nothing was changed.")
	c.run("add", "other", "--key", "k1").exits(exitFailed, "k1")
	c.plain("members").shows("Still to come: ghost as a voter")
	waiter := c.run("op", "k1", "--wait").says(`waiting for "ghost" to join`)
	c.run("add", "ghost", "--key", "k1", "--timeout", "100ms").exits(exitFailed, "timed out after 100ms")
	// An interrupt ends the wait as a timeout does, at a moment that the test picks.
	impatient := c.run("add", "ghost", "--key", "k1").says("waiting for")
	impatient.signal(syscall.SIGINT)
	impatient.exits(exitFailed, `is waiting for "ghost" to join`, "it goes on").prints(`{"key": "k1", "state": "running"}`)
	c.ok("cancel", "k1").prints(`{"key": "k1", "state": "cancelled", "waiting_for": ""}`)
	waiter.exits(exitFailed, "was cancelled").prints(`{"state": "cancelled"}`)
	c.run("add", "ghost", "--key", "k1", "--no-wait").exits(exitFailed, "was cancelled").prints(`{"state": "cancelled"}`)

	waiter = c.run("add", "ghost", "--key", "k2").says("waiting for")
	c.ok("remove", "ghost", "--key", "k3")
	waiter.exits(exitFailed, `superseded by "k3"`).prints(`{"state": "superseded", "superseded_by": "k3"}`)
	c.ok("op", "k2").prints(`{"key": "k2", "state": "superseded"}`)
	c.run("cancel", "k3").exits(exitFailed, "already done")
	c.run("op", "k9").exits(exitNotFound).prints("")
	c.run("cancel", "k9").exits(exitNotFound).prints("")
	c.ok("ops").prints(`[{"key": "k1"}, {"key": "k2"}, {"key": "k3", "state": "done"}]`)
	c.plain("ops").shows("superseded by k3")

	// The only server that the command was given is the one that leaves.
	waiter = c.run("replace", "A", "b").says(`waiting for "b" to join`)
	c.serve("b")
	waiter.exits(0).prints(`{"state": "done", "waiting_for": ""}`)
	c.ok("members", "--seeds", c.seeds("b")).prints(`{"members": [{"name": "b", "role": "voter"}]}`)
}

func TestAddressIsRefusedAsANewcomersName(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a:7400")
	for _, line := range []string{"add 127.0.0.1:7404", "add http://x", "replace a:7400 localhost:7404", "set --voters a:7400,[::1]:9"} {
		c.run(strings.Fields(line)...).exits(exitUsage, "operations take names").prints("")
	}
	c.ok("set", "--voters", "A:7400")
	c.ok("add", "db:2", "--dry-run")
}

func TestDryRunIsRefusedInTheSameWords(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	c.ok("members")
	dry, wet := c.run("remove", "a", "--dry-run").exits(exitFailed), c.run("remove", "a").exits(exitFailed)
	if dry.stderr.String() != wet.stderr.String() {
		t.Errorf("the dry run said %s and the request %s", &dry.stderr, &wet.stderr)
	}
}

func TestNoHintIsGivenWhereNoServerAnswers(t *testing.T) {
	for line, hint := range map[string]string{"members": "--stale", "transfer a": "only a voter"} {
		v := begin(t, nil, "", append(strings.Fields(line), "--seeds", freeAddress(t), "--timeout", "50ms")...).exits(exitFailed, "timed out")
		if strings.Contains(v.stderr.String(), hint) {
			t.Errorf("%s said %s", line, &v.stderr)
		}
	}
}

func TestPolicyChangesOnlyTheRulesThatAreGiven(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	c.ok("policy").prints(`{"open": false, "voters": 0, "dead_after_seconds": 0, "remove_after_seconds": 0}`)
	c.ok("policy", "--open", "--voters", "3", "--dead-after", "5m")
	c.ok("policy", "--open=false", "--remove-after", "1h")
	c.run("policy", "--voters", "10").exits(exitFailed, "limit")
	c.ok("policy").prints(`{"open": false, "voters": 3, "dead_after_seconds": 300, "remove_after_seconds": 3600}`)
	c.plain("policy").shows("dead after      5m0s")
}

func TestWatchPrintsEachChangeAndOutlivesItsServer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	watch := spawn(t, "watch", "members", "--json", "--seeds", c.seeds("a")).shows(`"type":"roster"`)
	plain := c.run("watch", "members", "--json=false").shows("NAME")
	c.serve("b")
	c.ok("add", "b", "--learner")
	watch.shows(`"type":"joined"`)
	c.nodes["a"].kill()
	c.serve("a")
	c.ok("promote", "b")
	plain.shows("joined   b, learner at")
	eventually(t, "b to be shown as a voter", func() bool {
		return strings.Contains(watch.stdout.String(), fmt.Sprintf(`"role":"voter","address":%q`, c.seeds("b")))
	})

	watch.signal(syscall.SIGINT)
	var types []string
	for line := range strings.Lines(watch.exits(0).stdout.String()) {
		types = append(types, decode[struct{ Type string }](t, line).Type)
	}
	if types[0] != "roster" || slices.Contains(types, "") {
		t.Errorf("the events were %q", types)
	}
	c.run("watch", "members", "--timeout", "100ms").exits(exitFailed, "timed out")
}

func TestWrongUsageExitsWithTwoAndSaysWhy(t *testing.T) {
	env := map[string]string{"QUORATE_SEEDS": freeAddress(t), "QUORATE_JSON": "1"}
	for line, words := range map[string]string{
		"":                              "a command is needed",
		"membrs":                        "did you mean members?",
		"lease":                         "grant, keys",
		"watch everything":              "unknown command",
		"status --bogus":                "unknown flag",
		"status extra":                  `unexpected argument "extra"`,
		"status --timeout soon":         "--timeout",
		"status --timeout -1s":          "negative",
		"status --seeds http://[::1]:9": "write HOST:PORT, such as [::1]:9",
		"status --seeds ,":              "no seeds",
		"replace a":                     "quorate replace OLD NEW",
		"can-stop ,":                    "too few arguments",
		"set":                           "--voters is required",
		"members --role none":           "voter, learner or observer",
		"put k":                         "VALUE",
		"put k v --value-file -":        "either",
		"put k v --lease=":              "not a lease ID",
		"put k v --lease 0":             "ID 0",
		"get k --raw":                   "not both",
		"lease grant soon":              "not a TTL",
		"lease show x":                  "not a lease ID",
		"serve":                         "--dir: a data directory is required",
		"serve --election-timeout 1ms":  "--election-timeout: 1ms",
		"serve --seeds=":                "--seeds is empty",
		"serve --tag x":                 "KEY=VALUE",
		"serve --tag x=1 --tag x=2":     "already",
		"serve --advertise 0.0.0.0":     "wildcard",
		"serve --log-level loud":        "--log-level",
	} {
		begin(t, env, "", strings.Fields(line)...).exits(exitUsage, words, "--help").prints("")
	}
	begin(t, map[string]string{"QUORATE_TIMEOUT": "soon"}, "", "version").exits(exitUsage, "QUORATE_TIMEOUT")
}

func TestHelpAndVersion(t *testing.T) {
	spawn(t, "--json", "version").exits(0).prints(`{"version": "<string>", "protocol": 2, "go": "<string>"}`)
	begin(t, nil, "", "lease", "grant", "--help").exits(0).shows("Examples:", "--seeds")
	begin(t, nil, "", "members", "--json", "--help").exits(0, "Examples:").prints("")
}
