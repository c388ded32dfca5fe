package conformance

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/quorate/quorate/internal/servetest"
)

// etcdctlPath builds the etcdctl that go.mod names as a tool.
var etcdctlPath = sync.OnceValues(func() (string, error) {
	path, err := exec.Command("go", "tool", "-n", "etcdctl").Output()
	return strings.TrimSpace(string(path)), err
})

// etcdctl runs that program against some endpoints.
type etcdctl struct {
	t         *testing.T
	endpoints []string
}

func (e etcdctl) command(line string) *exec.Cmd {
	path, err := etcdctlPath()
	check(e.t, err)
	ctx, cancel := context.WithTimeout(e.t.Context(), servetest.Patience)
	e.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, path, strings.Fields(line)...)
	cmd.Env = []string{"ETCDCTL_ENDPOINTS=" + strings.Join(e.endpoints, ","), "ETCDCTL_COMMAND_TIMEOUT=1m", "ETCDCTL_DIAL_TIMEOUT=1m"}
	return cmd
}

// want runs a command, whose input is what follows its first line. All that it prints, and then any exit status but
// zero, must match a pattern. It returns the pattern's last group.
func (e etcdctl) want(command, pattern string) string {
	e.t.Helper()
	line, input, _ := strings.Cut(command, "\n")
	cmd := e.command(line)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		output = fmt.Append(output, err)
	}
	output = regexp.MustCompile(`(?m)^\{"level":"warn".*\n`).ReplaceAll(output, nil) // Its client logs each error too.
	match := regexp.MustCompile(`^(?:` + pattern + `)$`).FindStringSubmatch(strings.TrimSpace(string(output)))
	if match == nil {
		e.t.Fatalf("etcdctl %s printed:\n%s\nwant: %s", line, output, pattern)
	}
	return match[len(match)-1]
}

// running is a command that runs until it is interrupted.
type running struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines chan string
}

func (e etcdctl) start(line string) running {
	r := running{e.t, e.command(line), make(chan string, 100)}
	output, err := r.cmd.StdoutPipe()
	check(e.t, err)
	check(e.t, r.cmd.Start())
	go func() {
		defer close(r.lines)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			r.lines <- lines.Text()
		}
	}()
	e.t.Cleanup(func() {
		for range r.lines { // This waits for the goroutine.
		}
		_ = r.cmd.Wait()
	})
	return r
}

// want waits for a line that matches each of the patterns, in turn.
func (r running) want(patterns ...string) {
	r.t.Helper()
	for _, pattern := range patterns {
		if line := <-r.lines; !regexp.MustCompile(`^` + pattern + `$`).MatchString(line) {
			r.t.Fatalf("%v printed %q, want %s", r.cmd.Args[1:], line, pattern)
		}
	}
}

func TestEtcdctlsEverydayCommands(t *testing.T) {
	t.Parallel()
	c := servetest.Found(t, quorate, founders...)
	e := etcdctl{t, c.Endpoints(founders...)}

	first := e.want("put k/1 one -w json", `\{"header":\{.*"revision":(\d+),.*`)
	e.want("put k/1 uno --prev-kv", "OK\nk/1\none")
	e.want("put k/2 dos", "OK")
	e.want("get k/1 --rev "+first, "k/1\none")
	e.want("get k/ --prefix --order DESCEND --print-value-only", "dos\nuno")
	e.want("get k --from-key --limit 1 --keys-only", "k/1")
	e.want("get k/ --prefix --count-only -w fields", `(?s).*"Count" : 2`)
	e.want("txn\nvalue(\"k/1\") = \"uno\"\n\nput k/3 tres\nget k/2\n\nput k/3 no\n\n", "SUCCESS\n\nOK\n\nk/2\ndos")
	e.want("del --range k/2 k/4 --prev-kv", "2\nk/2\ndos\nk/3\ntres")
	e.start("watch k/1 --prev-kv --rev "+first).want("PUT", "k/1", "one", "PUT", "k/1", "one", "k/1", "uno")

	id := e.want("lease grant 600", `lease (\w{16}) granted with TTL\(600s\)`)
	last := e.want("put k/4 leased -w json --lease "+id, `\{"header":\{.*"revision":(\d+),.*`)
	e.want("lease keep-alive --once "+id, `lease \w+ keepalived with TTL\(600\)`)
	e.want("lease timetolive --keys "+id, `lease \w+ granted with TTL\(600s\), remaining\(\d+s\), attached keys\(\[k/4\]\)`)
	e.want("lease list", "found 1 leases\n"+id)
	e.want("lease revoke "+id, `lease \w+ revoked`)
	e.want("get k/4", "")
	e.want("lease timetolive "+id, `lease \w+ already expired`)
	e.want("put k/4 leased --lease "+id, "Error: etcdserver: requested lease not found\nexit status 1")

	e.want("compact "+last, "compacted revision "+last)
	e.want("get k/1 --rev "+first, "Error: etcdserver: mvcc: required revision has been compacted\nexit status 1")
	e.want("watch k/1 --rev "+first, `(?s)watch was canceled \(etcdserver: mvcc: required revision has been compacted\).*exit status 5`)

	e.want("endpoint health", `(\S+ is healthy: .*\n?){3}`)
	e.want("endpoint status --cluster", `(\S+, \w+, 3\.\d+\.\d+, .*\n?){3}`)
	e.want("alarm list", "")
	next := follower(c)
	e.want("move-leader "+e.want("member list", `(?ms).*^(\w+), started, `+next+`, .*`), `Leadership transferred from +\w+ to +\w+`)
	if leader := c.Leader(); leader != next {
		t.Errorf("%s leads, after a move to %s", leader, next)
	}
	e.want("member add d --peer-urls http://127.0.0.1:1", `(?s)Error: .*quorate add.*exit status 1`)
}

func TestEtcdctlKeepsItsLockAndElectionThroughChangesOfLeader(t *testing.T) {
	t.Parallel()
	c := servetest.Found(t, quorate, founders...)
	e := etcdctl{t, c.Endpoints(founders...)}
	holder, winner := e.start("lock mutex"), e.start("elect election first")
	holder.want(`mutex/\w+`)
	winner.want(`election/\w+`, "first")
	waiter, candidate, listener := e.start("lock mutex"), e.start("elect election second"), e.start("elect --listen election")
	listener.want(`election/\w+`, "first")
	servetest.Eventually(t, "both wait", func() error {
		if n := e.want("get a --from-key --count-only -w fields", `(?s).*"Count" : (\d+)`); n != "4" {
			return fmt.Errorf("there are %s keys", n)
		}
		return nil
	})
	queues := e.want("get a --from-key", `(?s).*`)

	c.Run("transfer", follower(c))
	c.Kill(c.Leader())
	c.Leader()
	e.want("get a --from-key", regexp.QuoteMeta(queues))
	if len(waiter.lines)+len(candidate.lines) > 0 {
		t.Fatal("a waiter has gone ahead of the holder")
	}
	check(t, holder.cmd.Process.Signal(os.Interrupt))
	check(t, winner.cmd.Process.Signal(os.Interrupt))
	waiter.want(`mutex/\w+`)
	candidate.want(`election/\w+`, "second")
	listener.want(`election/\w+`, "second")
}
