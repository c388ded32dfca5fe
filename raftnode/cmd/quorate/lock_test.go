//go:build unix

package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// lock runs a script under the lock "m", in a process of its own.
func (c *cluster) lock(script string, flags ...string) *invocation {
	args := append([]string{"lock", "m", "--seeds", c.seeds(c.founders...), "--cluster", c.name}, flags...)
	return spawn(c.t, append(args, "--", "/bin/sh", "-c", script)...)
}

// holding is the end of a script that runs until it is stopped.
const holding = `echo "fence $QUORATE_FENCE"; while :; do /bin/sleep 0.05; done`

func fenceOf(v *invocation) int {
	v.t.Helper()
	fence, err := strconv.Atoi(strings.Fields(v.shows("fence ", "\n").stdout.String())[1])
	if err != nil {
		v.t.Fatal(err)
	}
	return fence
}

func (c *cluster) queue() []map[string]any {
	return decode[[]map[string]any](c.t, c.ok("list", "quorate/lock/m/").stdout.String())
}

func TestLockRunsOneCommandAtATimeAndPassesOnSignalsAndExitCodes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	first := c.lock(`trap 'echo usr1' USR1; trap 'exit 7' TERM; `+holding, "--ttl", "1h")
	fence := fenceOf(first)
	c.lock("echo ran", "--no-wait").exits(1, "the lock is held").prints("")
	c.lock("echo ran", "--timeout", "200ms").exits(1, "timed out").prints("")
	second := c.lock(`echo "fence $QUORATE_FENCE"; kill -KILL $$`)
	eventually(t, "the second to queue", func() bool { return len(c.queue()) == 2 })

	first.signal(syscall.SIGUSR1)
	first.shows("usr1")
	second.prints("")
	first.signal(syscall.SIGTERM)
	if first.exits(7); strings.Contains(first.stderr.String(), "quorate:") {
		t.Errorf("the command's own exit code was commented on: %s", &first.stderr)
	}
	if next := fenceOf(second.exits(128 + 9)); next <= fence {
		t.Errorf("the token %d follows %d", next, fence)
	}
	begin(t, c.env(), "from standard input", "lock", "m", "--json=false", "--", "/bin/cat").exits(0).shows("from standard input")
	c.ok("lock", "m", "--", "/bin/echo", "not JSON").says("not JSON").prints("")
	c.ok("list").prints("[]")
}

func TestLockRefusesWhatItCannotRun(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"m"}, {"m", "true"}, {"m", "--"}, {"--", "m", "true"}, {"", "--", "true"}} {
		begin(t, nil, "", append([]string{"lock"}, args...)...).exits(2, "NAME -- COMMAND")
	}
	env := map[string]string{"QUORATE_SEEDS": freeAddress(t)}
	begin(t, env, "", "lock", "m", "--", filepath.Join(t.TempDir(), "absent")).exits(127, "absent")
	begin(t, env, "", "lock", "m", "--", t.TempDir()).exits(126)
	begin(t, env, "", "lock", "m", "--timeout", "50ms", "--", "/bin/sh").exits(1, "timed out after 50ms", "not applied")
}

func TestLockStopsItsCommandWhenItsLeaseIsRevoked(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	v := c.lock(`trap 'echo stopping; exit 0' TERM; `+holding, "--ttl", "1h").shows("fence")
	id, _ := c.queue()[0]["lease"].(string)
	c.ok("lease", "revoke", id)
	v.exits(1, "the lock is in doubt").shows("stopping")
}

func TestLockKillsAStubbornCommandAndItsChildrenWhenTheClusterIsGone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	v := c.lock(`trap '' TERM; /bin/sleep 600 >'`+fifo+`' 2>&1 & `+holding, "--ttl", "2s").shows("fence")
	grandchild, err := os.Open(fifo)
	if err != nil {
		t.Fatal(err)
	}
	defer grandchild.Close()
	c.nodes["a"].kill()
	v.exits(1, "the lock is in doubt", "no renewal")
	for line := range strings.Lines(v.stderr.String()) {
		if len(line) > 200 {
			t.Errorf("a line of %d bytes: %s", len(line), line)
		}
	}
	if _, err := io.ReadAll(grandchild); err != nil { // This ends when its writer has died.
		t.Fatal(err)
	}
}

func TestLockKillsWhatItsCommandLeavesBehind(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	v := c.lock(`exec >'` + fifo + `' 2>&1; (/bin/sleep 20; echo survived) &`)
	if said, err := os.ReadFile(fifo); err != nil || len(said) > 0 { // This ends when its writers have died.
		t.Fatalf("read %q, %v", said, err)
	}
	v.exits(0)
}

func TestLockWaitsForARenewalWhenLessThanTheGraceIsLeft(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const grace = 2 * time.Second
		renewal := time.Now().Add(grace / 4)
		deadline := func() time.Time {
			if time.Now().Before(renewal) {
				return renewal.Add(grace / 4)
			}
			return renewal.Add(5 * grace)
		}
		awaitMargin(t.Context(), t.Context(), deadline, grace)
		if left := time.Until(deadline()); left <= grace {
			t.Fatalf("the command would begin with %v left", left)
		}
		held, cancel := context.WithTimeout(t.Context(), grace)
		defer cancel()
		if awaitMargin(t.Context(), held, time.Now, grace); held.Err() == nil {
			t.Fatal("the wait ended with neither a renewal nor doubt")
		}
	})
}
