package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

func withMixedTLS(creds *auth.Credentials) func(*raftnode.Config) {
	return func(c *raftnode.Config) { c.TLS, c.MixedTLS, c.Insecure = creds, true, true }
}

// roll restarts nodes one at a time, as docs/operations.md says.
func (c cluster) roll(edit func(*raftnode.Config), hosts ...string) {
	c.t.Helper()
	for _, host := range hosts {
		c.Stop(host)
		c.Start(host, edit)
		c.Ready(host)
	}
}

// migration sketches what a node says of the move to TLS: what each node accepts, and then the callers.
// One that has left is in parentheses.
func (c cluster) migration(host string) string {
	m := c.Node(host).Status().TLSMigration
	if m == nil {
		return ""
	}
	var words []string
	for _, n := range m.Nodes {
		words = append(words, n.Name+":"+n.Accepts)
	}
	var callers []string
	for _, caller := range m.Callers {
		word := caller.Kind + ":" + caller.Name
		if !caller.Connected {
			word = "(" + word + ")"
		}
		callers = append(callers, word)
	}
	slices.Sort(callers)
	return strings.Join(append(words, callers...), " ")
}

// awaitMigration waits until every running node gives the same account.
func (c cluster) awaitMigration(want string) {
	c.t.Helper()
	for _, host := range c.Running() {
		for deadline := time.Now().Add(10 * time.Second); c.migration(host) != want; time.Sleep(100 * time.Millisecond) {
			if time.Now().After(deadline) {
				c.t.Fatalf("%s says %q, want %q", host, c.migration(host), want)
			}
		}
	}
}

// tlsStep is the flags of one step of the runbook.
type tlsStep struct {
	creds           *auth.Credentials
	mixed, insecure bool
}

func (s tlsStep) node(c *raftnode.Config) {
	c.TLS, c.MixedTLS, c.Insecure = s.creds, s.mixed, s.insecure
}
func (s tlsStep) client(c *client.Config) { c.TLS, c.Insecure = s.creds, s.insecure }

// readTLSRunbook returns the steps in the table of docs/security.md.
func readTLSRunbook(t *testing.T, ca pkitest.Pair) (steps []tlsStep) {
	page, err := os.ReadFile("../docs/security.md")
	check(t, err)
	var who []string
	for _, row := range regexp.MustCompile("(?m)^\\| \\d \\| (.*?) \\| `(.*?)` \\|").FindAllStringSubmatch(string(page), -1) {
		var s tlsStep
		for _, word := range strings.Fields(strings.ReplaceAll(row[2], "--certs ", "")) {
			switch role, isDir := strings.CutPrefix(word, "certs/"); {
			case isDir:
				s.creds = credsOf(t, ca.Issue(role, role), ca)
			case word == "--mixed-tls":
				s.mixed = true
			case word == "--insecure":
				s.insecure = true
			default:
				t.Fatalf("the test does not know %s", word)
			}
		}
		steps, who = append(steps, s), append(who, row[1])
	}
	if len(who) != 4 || !slices.Equal(who[1:], []string{"each node", "each client and observer", "each node"}) {
		t.Fatalf("the runbook restarts %q", who)
	}
	return steps
}

// application is a client or an observer that writes for as long as it runs. No write may fail.
type application struct {
	c    cluster
	name string
	// written counts the keys under the name, over all its runs.
	written int
	stop    func()
}

func (a *application) restart(step tlsStep) {
	if a.stop != nil {
		a.stop()
	}
	connect := a.c.Client
	if a.name == "web" {
		connect = a.c.Observer
	}
	cl := connect(a.name, step.client)
	check(a.c.t, cl.Ready(a.c.ctx))
	running, cancel := context.WithCancel(a.c.ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; running.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if _, err := cl.KV().Put(within(a.c.t, 2*time.Second), fmt.Sprint(a.name, "/", a.written), nil); err != nil {
				a.c.t.Errorf("a write of %s failed: %v", a.name, err)
				return
			}
			a.written++
		}
	})
	a.stop = func() { cancel(); writer.Wait(); check(a.c.t, cl.Close()) }
	a.c.t.Cleanup(a.stop)
}

func TestRunbookMovesToTLSAndBackWithNoFailedWrite(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		steps := readTLSRunbook(t, pkitest.NewCA(t, "ours"))
		c.Found("a", "b", "c")
		apps := []*application{{c: c, name: "app"}, {c: c, name: "web"}}
		moveClients := func(step int) {
			for _, app := range apps {
				app.restart(steps[step])
			}
		}
		// The leader goes first, which is the worse order.
		moveNodes := func(step int) {
			for _, host := range append([]string{c.Leader()}, c.followers()...) {
				before := c.Node(c.Leader()).Status().Commit
				c.roll(steps[step].node, host)
				c.Eventually("more writes", func() bool { return c.Node(host).Status().Applied >= before+10 })
			}
		}
		moveClients(0)
		lease := c.member("web").Lease
		c.awaitMigration("")

		moveNodes(1)
		c.awaitMigration("a:both b:both c:both client:app observer:web")
		moveClients(2)
		c.awaitMigration("a:both b:both c:both (client:app) (observer:web)")
		moveNodes(3)
		c.awaitMigration("")
		for _, host := range c.Running() {
			if warning := c.Node(host).Status().Warning; warning != "" {
				t.Errorf("after the move, %s warns: %s", host, warning)
			}
		}
		c.wantShutOut(c.Client("late"), "it requires a certificate")

		moveNodes(1)
		c.awaitMigration("a:both b:both c:both")
		moveClients(0)
		moveNodes(0)
		c.awaitMigration("")

		if now := c.member("web"); !now.Healthy || now.Lease != lease {
			t.Errorf("the observer has not kept its lease %v: %+v", lease, now)
		}
		for _, app := range apps {
			app.stop()
			entries, err := c.Node("a").KV().List(c.ctx, app.name+"/")
			if check(t, err); len(entries) != app.written || app.written == 0 {
				t.Errorf("%s wrote %d keys, and %d are there", app.name, app.written, len(entries))
			}
		}
	})
}

func TestAnyNodeSaysWhenItIsSafeToRefusePlaintext(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := pkitest.NewCA(t, "ours")
		peer := credsOf(t, ca.Issue("peer", "peer"), ca)
		waitsFor := func(words ...string) {
			t.Helper()
			m := c.Node("a").Status().TLSMigration
			if wantWords(t, m.WaitingFor, words...); m.Safe {
				t.Fatalf("it is called safe: %+v", m)
			}
		}
		c.Found("a")
		c.Start("b")
		c.done(c.members("a").Add(c.ctx, "b"))
		c.roll(withMixedTLS(peer), "b")
		c.awaitMigration("a:plaintext b:both server:a")
		waitsFor(`"a" to accept TLS`)
		wantWords(t, c.Node("b").Status().Warning, "accepts plaintext", "--mixed-tls")

		c.roll(withMixedTLS(peer), "a")
		cron := c.Client("cron", func(config *client.Config) { config.Seeds = []string{c.Address("b")} })
		_, err := cron.KV().Put(c.ctx, "k", nil)
		check(t, errors.Join(err, cron.Close()))
		c.awaitMigration("a:both b:both (client:cron)")
		time.Sleep(55 * time.Second)
		waitsFor("a minute without plaintext")
		time.Sleep(6 * time.Second)
		status, err := c.Client("operator", clientTLS(peer)).NodeStatus(c.ctx)
		if m := status.TLSMigration; err != nil || !m.Safe || m.QuietSeconds < 60 || m.Callers[0].IdleSeconds < 60 {
			t.Fatalf("after a quiet minute: %+v, %v", m, err)
		}

		c.Isolate("b")
		c.Eventually("b to be missed", func() bool { return !c.Node("a").Status().TLSMigration.Safe })
		waitsFor(`"b" to answer`)
		c.Heal()
		c.roll(func(config *raftnode.Config) { config.MixedTLS, config.Insecure = false, false }, "a")
		c.awaitMigration("a:tls b:both (client:cron)")
	})
}

func TestLearnerKnowsWhoCallsAnotherLearnerInPlaintext(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := pkitest.NewCA(t, "ours")
		c.Found("a")
		for _, host := range []string{"x", "y"} {
			c.Start(host)
			c.done(c.members("a").Add(c.ctx, host, membership.AsLearner()))
		}
		c.roll(withMixedTLS(credsOf(t, ca.Issue("peer", "peer"), ca)), "y")
		c.awaitMigration("a:plaintext x:plaintext y:both server:a server:x")
	})
}

func TestMixedTLSNeverDowngradesABadCertificate(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca, other := pkitest.NewCA(t, "ours"), pkitest.NewCA(t, "theirs")
		c.Found("a", "b", "c")
		c.lead("c")
		c.roll(withMixedTLS(credsOf(t, ca.Issue("a", "peer"), ca)), "a")
		c.roll(withMixedTLS(credsOf(t, other.Issue("b", "peer"), other)), "b")
		// The node that has no certificate reaches both, and still reports that they refuse each other.
		c.Eventually("the refusal to be shown", func() bool {
			m := c.Node("c").Status().TLSMigration
			return m != nil && strings.Contains(m.WaitingFor, `"a", "b" to connect to every peer`)
		})
		wantWords(t, c.Node("c").Status().TLSMigration.Nodes[0].Problem, `signed by "theirs", which is not among the trusted CAs`)
		if got, want := c.migration("a"), "a:both b:unknown c:plaintext server:c"; got != want {
			t.Fatalf("a says %q, want %q", got, want)
		}
		onlyA := func(config *client.Config) { config.Seeds = []string{c.Address("a")} }
		c.wantShutOut(c.Client("alien", onlyA, clientTLS(credsOf(t, other.Issue("x", "client"), ca))), "refuses our certificate")
	})
}

func TestMixedTLSKeepsRolesForCertificatesAndAuthorizeForAll(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := pkitest.NewCA(t, "ours")
		c.Start("a", withMixedTLS(credsOf(t, ca.Issue("a", "peer"), ca)), func(config *raftnode.Config) {
			config.Seeds = nil
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Caller.Certificate == nil && (r.Key == "secret" || r.Action == auth.ReadMembers) {
					return errors.New("that takes a certificate")
				}
				return nil
			}
		})
		plain, app := c.Client("plain"), c.Client("app", clientTLS(credsOf(t, ca.Issue("web", "client"), ca)))
		_, err := plain.KV().Put(c.ctx, "secret", nil)
		wantError(t, err, auth.ErrDenied)
		_, err = plain.Backup(c.ctx, io.Discard)
		check(t, err)
		_, err = app.Backup(c.ctx, io.Discard)
		wantError(t, err, auth.ErrDenied)
		for cl, want := range map[*client.Client]int{plain: 0, app: 1} {
			status, err := cl.NodeStatus(c.ctx)
			if check(t, err); len(status.TLSMigration.Callers) != want {
				t.Errorf("got the callers %v, want %d", status.TLSMigration.Callers, want)
			}
		}
	})
}

func TestNodeThatSkipsTheMixedStepIsExplainedAtBothEnds(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := pkitest.NewCA(t, "ours")
		c.Found("a", "b", "c")
		c.Stop("c")
		c.Start("c", withTLS(credsOf(t, ca.Issue("c", "peer"), ca)))
		for host, cause := range map[string]string{"a": "it requires a certificate", "c": "first restart every node with MixedTLS (--mixed-tls)"} {
			c.Eventually(host+" to name the cause", func() bool { return strings.Contains(c.Node(host).Status().Warning, cause) })
		}
		if leader := c.Node("c").Status().Leader; leader != "" {
			t.Fatalf("a node with only TLS follows %s, which has none", leader)
		}
	})
}

func TestMixedTLSNeedsCertificatesAndKeepsToLoopback(t *testing.T) {
	t.Parallel()
	ca := pkitest.NewCA(t, "ours")
	for want, config := range map[string]raftnode.Config{
		"it needs certificates":      {},
		"keep Insecure (--insecure)": {TLS: credsOf(t, ca.Issue("x", "peer"), ca), Listen: ":7400", Advertise: "localhost"},
	} {
		config.Dir, config.MixedTLS = t.TempDir(), true
		_, err := raftnode.Start(t.Context(), config)
		wantError(t, err, raftnode.ErrInvalid)
		wantWords(t, err.Error(), want)
	}
}
