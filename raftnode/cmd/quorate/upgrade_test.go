//go:build unix

package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/wire"
)

var upgradeFrom = flag.String("upgrade-from", "", "test a rolling upgrade from the command as it was at this git commit")

// build is one version of the command.
type build struct {
	name string
	// launcher is for [spawnUnder]. It is nil for this version.
	launcher []string
}

// buildFromGit compiles the command as it was at a commit.
func buildFromGit(t *testing.T, commit string) build {
	source := t.TempDir()
	tarball, binary := filepath.Join(source, "source.tar"), filepath.Join(source, "quorate")
	for _, line := range [][]string{
		{"git", "-C", "../../..", "archive", "--output", tarball, commit},
		{"tar", "-C", source, "-xf", tarball},
		{"go", "-C", source, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./raftnode/cmd/quorate"},
	} {
		if out, err := exec.Command(line[0], line[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", line, err, out)
		}
	}
	// The shift drops the name of the test's own binary.
	return build{"old", []string{"/bin/sh", "-c", `shift; exec "$0" "$@"`, binary}}
}

// script makes the writes that a user's shell script might, through one build of the
// command. It records what was acknowledged. No command may fail.
type script struct {
	build
	c       *cluster
	seeds   string
	journal string
	rounds  atomic.Int64

	// These belong to the goroutine that calls round.
	values  map[string]string
	revoked []string
	leases  int64
}

func (s *script) line(args ...string) []string {
	return slices.Concat([]string{"--json", "--seeds", s.seeds, "--timeout", patience.String()}, args)
}

// spawn starts a command, from the test's own goroutine.
func (s *script) spawn(args ...string) *invocation {
	s.c.t.Helper()
	return spawnUnder(s.c.t, s.launcher, s.line(args...)...)
}

// do runs a command from any goroutine, and returns its output.
func (s *script) do(args ...string) string {
	line := slices.Concat(s.launcher, os.Args[:1], s.line(args...))
	var stderr bytes.Buffer
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env, cmd.Stderr = []string{"BE_QUORATE=1", "GORACE=atexit_sleep_ms=0"}, &stderr
	_, err := cmd.StdinPipe()
	var out []byte
	if err == nil {
		out, err = cmd.Output()
	}
	if err != nil {
		s.c.t.Errorf("the %s build's %q: %v\n%s", s.name, args, err, &stderr)
	}
	return string(out)
}

// round writes a key, and one on a lease that it then renews or revokes, and takes a lock.
func (s *script) round() {
	n := s.rounds.Load()
	key, leased := fmt.Sprint(s.name, "/", n), fmt.Sprint(s.name, "/leased/", n)
	s.do("put", key, "value "+key)
	s.values[key] = "value " + key

	id, _, _ := strings.Cut(strings.TrimPrefix(s.do("lease", "grant", "1h"), `{"id":"`), `"`)
	s.do("put", leased, id, "--lease", id)
	if n%2 == 0 {
		s.do("lease", "renew", id)
		s.values[leased] = id
		s.leases++
	} else {
		s.do("lease", "revoke", id)
		s.revoked = append(s.revoked, leased)
	}

	s.do("lock", "shared", "--", "/bin/sh", "-c", `echo "$QUORATE_FENCE" >>"$0"; /bin/sleep 0.02; echo "$QUORATE_FENCE" >>"$0"`, s.journal)
	s.rounds.Add(1)
}

// checkJournal requires that the holders of the lock took turns, with rising tokens.
func checkJournal(t *testing.T, path string, holds int64) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	tokens := each(strings.Fields(string(text)), func(token string) uint64 { return decode[uint64](t, token) })
	if int64(len(tokens)) != 2*holds {
		t.Fatalf("%d holds of the lock wrote %d lines", holds, len(tokens))
	}
	for i := 0; i < len(tokens); i += 2 {
		if tokens[i] != tokens[i+1] || i > 0 && tokens[i] <= tokens[i-1] {
			t.Fatalf("the holders overlap, or their tokens do not rise, at line %d: %v", i+1, tokens)
		}
	}
}

// upgrade is a cluster whose nodes change builds while both builds' clients write.
type upgrade struct {
	*cluster
	old, current *script
	load         *load
}

// restart stops a node as an operator would, starts it with the script's build, and
// makes it the leader.
func (u *upgrade) restart(name string, with *script) {
	u.t.Logf("restarting %s with the %s build", name, with.name)
	u.load.during(func() {
		u.nodes[name].signal(syscall.SIGTERM)
		if log := u.nodes[name].exits(0).stderr.String(); strings.Contains(log, "level=ERROR") {
			u.t.Errorf("%s logged an error", name)
		}
		u.advance()
		u.launchers[name] = with.launcher
		u.serve(name)
		u.awaitHealth()
		u.ok("transfer", name)
		u.advance()
	})
	u.checkStatuses()
}

// advance waits until each script has completed a round that it began after the call.
func (u *upgrade) advance() {
	old, current := u.old.rounds.Load(), u.current.rounds.Load()
	eventually(u.t, "both scripts to write", func() bool {
		return u.t.Failed() || u.old.rounds.Load() > old+1 && u.current.rounds.Load() > current+1
	})
	if u.t.Failed() {
		u.t.FailNow()
	}
}

// checkStatuses requires that every node is running and ready, and warns of nothing.
func (u *upgrade) checkStatuses() {
	u.t.Helper()
	for _, name := range u.founders {
		eventually(u.t, name+" to be ready", func() bool {
			select {
			case <-u.nodes[name].done:
				u.t.Fatalf("%s has stopped", name)
			default:
			}
			status := u.ok("status", "--seeds", u.seeds(name)).prints(`{"name": "` + name + `", "warning": "", "set_aside": []}`)
			return status.field("waiting_for") == ""
		})
	}
}

// checkWrites requires that a node's own copy holds exactly what was acknowledged.
// standing is the number of leases that neither the scripts nor the load granted.
func (u *upgrade) checkWrites(name string, standing int64) {
	stored := map[string]string{}
	for _, entry := range decode[[]struct{ Key, Value string }](u.t, u.ok("list", "--seeds", u.seeds(name)).stdout.String()) {
		stored[entry.Key] = entry.Value
	}
	want := map[string]string{"observed": "yes"}
	for n := range u.load.rounds.Load() {
		want[fmt.Sprint(n+1)] = fmt.Sprint("value ", n+1)
	}
	for _, s := range []*script{u.old, u.current} {
		for key, value := range s.values {
			want[key] = value
		}
		for _, key := range s.revoked {
			want[key] = ""
		}
	}
	for key, value := range want {
		if stored[key] != value {
			u.t.Fatalf("%s has %q under %q, and not %q", name, stored[key], key, value)
		}
	}
	leases := standing + u.load.rounds.Load() + u.old.leases + u.current.leases
	eventually(u.t, fmt.Sprint(name, " to have ", leases, " leases"), func() bool {
		return decode[struct{ Leases int64 }](u.t, u.ok("status", "--seeds", u.seeds(name)).stdout.String()).Leases == leases
	})
}

// upgradeTxn succeeds only if none of its earlier, refused attempts was applied.
const upgradeTxn = `{"if": [{"prefix": "txn/", "exists": false}], "then": [{"put": {"key": "txn/1", "value": ""}}, {"put": {"key": "txn/2", "value": ""}}]}`

func TestAReleasedClusterUpgradesNodeByNodeUnderWrites(t *testing.T) {
	if *upgradeFrom == "" {
		t.Skip("this builds an earlier release from git; give -upgrade-from COMMIT")
	}
	released, c, journal := buildFromGit(t, *upgradeFrom), newCluster(t), filepath.Join(t.TempDir(), "journal")
	c.founders = []string{"a", "b", "c"}
	for _, name := range c.founders {
		c.launchers[name] = released.launcher
		c.serve(name)
	}
	newScript := func(b build) *script {
		return &script{build: b, c: c, seeds: c.seeds(c.founders...), journal: journal, values: map[string]string{}}
	}
	old, current := newScript(released), newScript(build{name: "new"})
	u := &upgrade{c, old, current, newLoad(c)}
	protocols := func(protocol int) {
		t.Helper()
		old.spawn("members", "--role", "voter").exits(0).prints(fmt.Sprintf(`{"members": [{"protocol": %d}, {"protocol": %[1]d}, {"protocol": %[1]d}]}`, protocol))
	}
	protocols(1)
	// shows requires what the new command lists through each node, whichever build that node runs.
	shows := func(protocol int, behind string, builds ...*script) {
		t.Helper()
		members := each(builds, func(s *script) string {
			if s == old {
				return `{"build": "", "library": "", "protocol": 1}`
			}
			return fmt.Sprintf(`{"build": %q, "library": %q, "protocol": %d}`, buildinfo.Own("").Program, buildinfo.Own("").Library, wire.Protocol)
		})
		for _, name := range c.founders {
			listed := c.ok("members", "--role", "voter", "--seeds", c.seeds(name)).
				prints(fmt.Sprintf(`{"protocol": %d, "held_back_by": [%s], "members": [%s]}`, protocol, behind, strings.Join(members, ",")))
			if strings.Contains(listed.stdout.String(), "quorate/") {
				t.Errorf("%s lists a build among the tags: %s", name, &listed.stdout)
			}
		}
	}
	shows(1, "", old, old, old)
	c.run("machine", "propose", "x", "--fence", "1", "--fence-key", "k").exits(exitFailed, "cannot check a command's fence", "not applied")
	c.run("lease", "keys", "1").exits(exitFailed, "upgrade")
	c.run("machine", "list").exits(exitFailed, "upgrade")
	// refusesTxns requires each write that needs protocol 2 to be refused through a node, in these words.
	refusesTxns := func(name, words string) {
		t.Helper()
		for _, args := range []string{"txn", "put txn/1 v --previous", "del --prefix old/", "del --prefix old/ --batches", "history trim 1"} {
			begin(t, c.env(), upgradeTxn, append(strings.Fields(args), "--seeds", c.seeds(name))...).exits(exitFailed, words, "not applied")
		}
	}
	refusesTxns("a", "upgrade")
	first := c.ok("put", "versioned", "one", "--if-absent").revision()
	c.run("put", "versioned", "two", "--if-absent").exits(exitConflict)
	second := c.ok("put", "versioned", "two", "--if-revision", first).revision()
	for _, args := range []string{"get versioned --revision " + first, "list --revision " + first, "list --count", "list --limit 1", "history show", "watch keys --previous"} {
		c.run(strings.Fields(args)...).exits(exitFailed, "upgrade").prints("")
	}

	// These two are of the old build, and must keep their leases throughout.
	observer := old.spawn("observe", "--name", "web", "--register", "observed=yes").says("msg=registered")
	holder := old.spawn("lock", "held", "--", "/bin/sh", "-c", "echo holding; read -r _").says("holding")

	var (
		stopping atomic.Bool
		writers  sync.WaitGroup
	)
	stop := func() { stopping.Store(true); writers.Wait() }
	defer stop()
	for _, s := range []*script{old, current} {
		writers.Go(func() {
			for !stopping.Load() && !t.Failed() {
				s.round()
			}
		})
	}

	u.restart("a", current)
	u.restart("b", current)
	shows(1, `"c"`, current, current, old)
	c.plain("members", "--seeds", c.seeds("a")).shows("The cluster runs protocol 1, and no machine.", "A raise to protocol 2 is held back by c.")
	c.run("raise-version", "2", "--seeds", c.seeds("c")).exits(exitFailed, "v0.1.0", "not applied")
	// Node c still runs the old build, which cannot apply a policy change made by the new
	// command. A change made by the old command works.
	c.run("policy", "--dead-after", "1h", "--seeds", c.seeds("b")).exits(exitFailed, `"c" has protocol 1`, "not applied")
	c.run("policy", "--dead-after", "1h", "--seeds", c.seeds("c")).exits(exitFailed, "upgrade this node", "not applied")
	old.spawn("policy", "--remove-after", "2h").exits(0)
	refusesTxns("b", `"c" has protocol 1`)
	refusesTxns("c", "upgrade")
	u.restart("a", old)
	shows(1, `"a", "c"`, old, current, old)
	u.restart("a", current)
	u.restart("c", current)
	protocols(wire.Protocol)

	c.ok("policy", "--dead-after", "1h").prints(`{"dead_after_seconds": 3600, "remove_after_seconds": 7200}`)
	shows(wire.Protocol, "", current, current, current)
	before := begin(t, c.env(), upgradeTxn, "txn").exits(0).prints(`{"succeeded": true}`).revision()
	c.ok("put", "versioned", "three", "--previous").prints(`{"previous": [{"value": "two", "version": 1, "created": ` + second + `}]}`)
	c.ok("del", "--prefix", "txn/").prints(`{"deleted": 2}`)
	old.spawn("get", "versioned").exits(0).prints(`{"value": "three"}`)
	c.ok("members", "--role", "observer").prints(`{"members": [{"name": "web", "build": "", "protocol": 1}]}`)
	if listed := old.do("members"); strings.Contains(listed, "quorate/") {
		t.Errorf("the old command lists a build among the tags: %s", listed)
	}
	u.restart("b", current)
	stop()

	checkJournal(t, journal, old.rounds.Load()+current.rounds.Load())
	current.spawn("lock", "held", "--no-wait", "--", "/bin/sh", "-c", ":").exits(exitFailed, "held")
	for _, name := range c.founders {
		u.checkWrites(name, 2)
		c.ok("list", "txn/", "--revision", before, "--seeds", c.seeds(name)).prints(`[{"key": "txn/1"}, {"key": "txn/2"}]`)
		c.ok("get", "versioned", "--seeds", c.seeds(name)).prints(`{"version": 2, "created": ` + second + `}`)
	}
	u.checkStatuses()
	if registered := strings.Count(observer.stderr.String(), "msg=registered"); registered != 1 {
		t.Errorf("the observer had %d leases", registered)
	}
	holder.signal(syscall.SIGTERM)
	holder.exits(128 + int(syscall.SIGTERM))
	t.Logf("%d puts and grants through a client, %d rounds through the old command and %d through the new",
		u.load.rounds.Load(), old.rounds.Load(), current.rounds.Load())
}
