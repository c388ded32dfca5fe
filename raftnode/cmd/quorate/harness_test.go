//go:build unix

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/raftnode/client"
)

// patience limits every wait. Only a failing test waits that long.
const patience = time.Minute

// keepStdin is the value of BE_QUORATE that leaves standard input to the command.
const keepStdin = "keep-stdin"

// TestMain lets the test binary run as the command.
func TestMain(m *testing.M) {
	superviseIfAsked()
	if os.Getenv("BE_QUORATE") == "" {
		// The tests mostly wait on real time, so a small machine runs more of them at once than it
		// has cores. A -parallel on the command line overrides this.
		_ = flag.Set("test.parallel", fmt.Sprint(max(runtime.GOMAXPROCS(0), bubble.Size(6, 3))))
		os.Exit(m.Run())
	}
	if os.Getenv("BE_QUORATE") != keepStdin {
		go func() {
			// The pipe closes when the test's process ends, however it does.
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(99)
		}()
	}
	main()
}

// buffer is a bytes.Buffer that may be read while it is written.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// invocation is one run of the command, in this process or in its own.
type invocation struct {
	t              *testing.T
	args           []string
	stdout, stderr buffer
	signal         func(os.Signal)
	done           chan struct{}
	code           int
}

// begin runs the command in this process.
func begin(t *testing.T, env map[string]string, stdin string, args ...string) *invocation {
	ctx, cancel := context.WithCancel(t.Context())
	v := &invocation{t: t, args: args, signal: func(os.Signal) { cancel() }, done: make(chan struct{})}
	go func() {
		defer close(v.done)
		v.code = run(ctx, args, process{strings.NewReader(stdin), &v.stdout, &v.stderr, env})
	}()
	t.Cleanup(func() { <-v.done })
	return v
}

// spawn runs the command in a process of its own.
func spawn(t *testing.T, args ...string) *invocation {
	t.Helper()
	return spawnUnder(t, nil, args...)
}

// spawnUnder is spawn through a launcher, which must exec the command.
func spawnUnder(t *testing.T, launcher []string, args ...string) *invocation {
	t.Helper()
	v := &invocation{t: t, args: args, done: make(chan struct{})}
	line := slices.Concat(launcher, os.Args[:1], args)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = []string{"BE_QUORATE=1", "GORACE=atexit_sleep_ms=0"}
	cmd.Stdout, cmd.Stderr = &v.stdout, &v.stderr
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	v.signal = func(s os.Signal) { _ = cmd.Process.Signal(s) }
	go func() {
		defer close(v.done)
		_ = cmd.Wait()
		v.code = cmd.ProcessState.ExitCode()
	}()
	t.Cleanup(func() {
		v.kill()
		if log := v.stderr.String(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic: ") {
			t.Error("a process raced or panicked")
		}
		if t.Failed() {
			t.Logf("quorate %s:\n%s", strings.Join(args, " "), &v.stderr)
		}
	})
	return v
}

func (v *invocation) kill() {
	v.signal(syscall.SIGKILL)
	<-v.done
}

// exits requires an exit code, and words on standard error.
func (v *invocation) exits(code int, words ...string) *invocation {
	v.t.Helper()
	select {
	case <-v.done:
	case <-time.After(patience):
		v.t.Fatalf("%q has not ended:\n%s", v.args, &v.stderr)
	}
	if v.code != code {
		v.t.Fatalf("%q exited with %d, not %d:\n%s%s", v.args, v.code, code, &v.stdout, &v.stderr)
	}
	return v.says(words...)
}

// says waits for words on standard error.
func (v *invocation) says(words ...string) *invocation {
	v.t.Helper()
	return v.await(&v.stderr, words)
}

// shows waits for words on standard output.
func (v *invocation) shows(words ...string) *invocation {
	v.t.Helper()
	return v.await(&v.stdout, words)
}

func (v *invocation) await(output *buffer, words []string) *invocation {
	v.t.Helper()
	for _, word := range words {
		eventually(v.t, fmt.Sprintf("%q from %q", word, v.args), func() bool {
			select {
			case <-v.done:
				return true
			default:
				return strings.Contains(output.String(), word)
			}
		})
		if !strings.Contains(output.String(), word) {
			v.t.Fatalf("%q did not write %q:\n%s%s", v.args, word, &v.stdout, &v.stderr)
		}
	}
	return v
}

// prints requires that standard output is JSON that contains everything in want. If want is
// "", the output must be empty. In want, "<string>" and "<number>" match any string and any
// number.
func (v *invocation) prints(want string) *invocation {
	v.t.Helper()
	got := v.stdout.String()
	if want == "" && got != "" || want != "" && !covers(decode[any](v.t, got), decode[any](v.t, want)) {
		v.t.Fatalf("%q printed\n%swant\n%s", v.args, got, want)
	}
	return v
}

func covers(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for key := range want {
			value, present := object[key]
			ok = ok && present && covers(value, want[key])
		}
		return ok
	case []any:
		array, ok := got.([]any)
		for i := range want {
			ok = ok && len(array) == len(want) && covers(array[i], want[i])
		}
		return ok && len(array) == len(want)
	}
	_, isString := got.(string)
	_, isNumber := got.(float64)
	return got == want || want == "<string>" && isString || want == "<number>" && isNumber
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%q is not JSON: %v", text, err)
	}
	return value
}

// field returns a string in the object on standard output.
func (v *invocation) field(name string) string {
	v.t.Helper()
	text, _ := decode[map[string]any](v.t, v.stdout.String())[name].(string)
	return text
}

var (
	firstPort  = 10_000 + mathrand.N(20_000)
	portsTaken atomic.Int64
)

// freeAddress returns a port below those that the kernel hands out, so that no
// outgoing connection takes it while its node is down.
func freeAddress(t *testing.T) string {
	t.Helper()
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", firstPort+int(portsTaken.Add(1)))
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// cluster is a set of serve processes.
type cluster struct {
	t         *testing.T
	name, dir string
	founders  []string
	addresses map[string]string
	nodes     map[string]*invocation
	// launchers holds the launcher of each node that runs another build.
	launchers map[string][]string
	// bridged says that each node has a network namespace, named after it.
	bridged bool
}

func newCluster(t *testing.T, founders ...string) *cluster {
	c := &cluster{
		t: t, name: rand.Text(), dir: t.TempDir(), founders: founders,
		addresses: map[string]string{}, nodes: map[string]*invocation{}, launchers: map[string][]string{},
	}
	for _, name := range founders {
		c.serve(name)
	}
	return c
}

// seeds returns the addresses of nodes, running or not.
func (c *cluster) seeds(names ...string) string {
	return strings.Join(each(names, func(name string) string {
		if c.addresses[name] == "" {
			c.addresses[name] = freeAddress(c.t)
		}
		return c.addresses[name]
	}), ",")
}

// serve starts or restarts a node, and returns once it listens.
func (c *cluster) serve(name string, flags ...string) *invocation {
	c.t.Helper()
	launcher := c.launchers[name]
	if c.bridged {
		launcher, flags = []string{"ip", "netns", "exec", name}, append(flags, "--insecure")
	}
	c.nodes[name] = spawnUnder(c.t, launcher, append([]string{
		"serve", "--dir", filepath.Join(c.dir, name), "--name", name, "--listen", c.seeds(name), "--cluster", c.name,
		"--seeds", c.seeds(c.founders...), "--founders", strings.Join(c.founders, ","), "--election-timeout", "300ms",
	}, flags...)...)
	return c.nodes[name].says("msg=started")
}

// run begins a command with --json, against the founders unless it says otherwise.
func (c *cluster) run(args ...string) *invocation {
	return begin(c.t, c.env(), "", args...)
}

func (c *cluster) env() map[string]string {
	return map[string]string{
		"QUORATE_SEEDS": c.seeds(c.founders...), "QUORATE_CLUSTER": c.name, "QUORATE_JSON": "true", "QUORATE_INSECURE": fmt.Sprint(c.bridged),
	}
}

// ok runs a command that must succeed.
func (c *cluster) ok(args ...string) *invocation {
	c.t.Helper()
	return c.run(args...).exits(0)
}

// plain is like ok, but without --json.
func (c *cluster) plain(args ...string) *invocation {
	c.t.Helper()
	return c.ok(append(args, "--json=false")...)
}

func (c *cluster) status(name string) client.NodeStatus {
	c.t.Helper()
	return decode[client.NodeStatus](c.t, c.ok("status", "--seeds", c.seeds(name)).stdout.String())
}

func (c *cluster) awaitState(name, state string) {
	c.t.Helper()
	eventually(c.t, name+" to be "+state, func() bool { return c.ok("status", "--seeds", c.seeds(name)).field("state") == state })
}

func (c *cluster) awaitHealth() {
	c.t.Helper()
	eventually(c.t, "every member to be healthy", func() bool {
		return !strings.Contains(c.ok("members").stdout.String(), `"healthy":false`)
	})
}
