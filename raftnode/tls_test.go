package raftnode_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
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

func withTLS(creds *auth.Credentials) func(*raftnode.Config) {
	return func(c *raftnode.Config) { c.TLS, c.Insecure = creds, false }
}

func clientTLS(creds *auth.Credentials) func(*client.Config) {
	return func(c *client.Config) { c.TLS, c.Insecure = creds, false }
}

func loadCreds(t *testing.T, dir string) *auth.Credentials {
	t.Helper()
	creds, err := auth.Load(dir)
	check(t, err)
	return creds
}

// foundSecure founds a cluster of a, b and c, and returns its CA.
func (c cluster) foundSecure(edit func(*raftnode.Config)) pkitest.Pair {
	c.t.Helper()
	ca, founders := pkitest.NewCA(c.t, "ours"), []string{"a", "b", "c"}
	for _, name := range founders {
		c.Start(name, withTLS(credsOf(c.t, ca.Issue(name, "peer"), ca)), func(config *raftnode.Config) {
			if config.Founders = founders; edit != nil {
				edit(config)
			}
		})
	}
	c.Ready(founders...)
	return ca
}

// wantShutOut requires that a client finds no server, with an error that contains words.
func (c cluster) wantShutOut(cl *client.Client, words ...string) {
	c.t.Helper()
	_, err := cl.KV().Put(within(c.t, time.Second), "intruder", nil)
	wantError(c.t, err, context.DeadlineExceeded)
	wantWords(c.t, err.Error(), words...)
	check(c.t, cl.Close())
}

// transcript is a log that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *transcript) keep(c *raftnode.Config) { c.Logger = slog.New(slog.NewTextHandler(l, nil)) }

func TestCAIsRotatedUnderLoadWithNoFailedWriteAndNoRestart(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		old, next := pkitest.NewCA(t, "old"), pkitest.NewCA(t, "new")
		founders, roles := []string{"a", "b", "c"}, map[string]string{"a": "peer", "b": "peer", "c": "peer", "app": "client"}
		dirs, leaves := map[string]string{}, map[string]pkitest.Pair{}
		for name, role := range roles {
			leaves[name] = old.Issue(name, role)
			dirs[name] = leaves[name].Write(t.TempDir(), old)
		}
		for _, name := range founders {
			c.Start(name, withTLS(loadCreds(t, dirs[name])), func(config *raftnode.Config) { config.Founders = founders })
		}
		c.Ready(founders...)
		app := c.Client("app", clientTLS(loadCreds(t, dirs["app"])))
		// This one holds a connection throughout, and keeps its old certificate.
		straggler := c.Client("straggler", clientTLS(credsOf(t, old.Issue("straggler", "client"), old, next)))
		_, err := straggler.KV().Put(c.ctx, "before", nil)
		check(t, err)

		writes := c.write(100*time.Millisecond, founders...)
		remote := 0
		eachInTurn := func(change func(name string)) {
			for name := range roles {
				change(name)
				for range 10 {
					_, err := app.KV().Put(within(t, time.Second), fmt.Sprint("remote/", remote), nil)
					check(t, err)
					remote++
					time.Sleep(250 * time.Millisecond)
				}
			}
		}
		eachInTurn(func(name string) { leaves[name].Write(dirs[name], old, next) })
		eachInTurn(func(name string) {
			leaves[name] = next.Issue(name, roles[name])
			leaves[name].Write(dirs[name], old, next)
		})
		eachInTurn(func(name string) { leaves[name].Write(dirs[name], next) })

		writes.verifyUndisturbed(time.Second, founders...)
		c.wantShutOut(straggler, "refuses our certificate")
		c.Start("d", withTLS(credsOf(t, next.Issue("d", "peer"), next)))
		c.done(c.members("a").Add(c.ctx, "d"))
	})
}

func TestHalfWrittenCertificateKeepsTheOldOneInUseWithAWarning(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		var log transcript
		ca := pkitest.NewCA(t, "ours")
		dir := ca.Issue("first", "peer").Write(t.TempDir(), ca)
		creds := loadCreds(t, dir)
		c.Start("a", withTLS(creds), log.keep, func(config *raftnode.Config) { config.Seeds = nil })

		second := ca.Issue("second", "peer")
		check(t, os.WriteFile(filepath.Join(dir, "tls.crt"), pkitest.Bundle(second)[:300], 0o600))
		time.Sleep(5 * time.Second)
		wantWords(t, log.String(), "level=WARN", "the old certificates stay in use", "tls.crt", "half written")
		if n := strings.Count(log.String(), "level=WARN"); n != 1 {
			t.Fatalf("%d warnings, want one:\n%s", n, &log)
		}
		_, err := c.Client("app", clientTLS(credsOf(t, ca.Issue("app", "client"), ca))).KV().Put(c.ctx, "k", nil)
		check(t, err)

		second.Write(dir, ca)
		c.Eventually("the whole file to be taken up", func() bool { return creds.Identity().Name == "second" && creds.Warning() == "" })
	})
}

func TestClientCertificateUsesKeysAndLeasesButCannotOperate(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := c.foundSecure(nil)
		app := c.Client("app", clientTLS(credsOf(t, ca.Issue("web", "client"), ca)))
		_, err := app.KV().Put(c.ctx, "k", nil)
		check(t, err)
		_, err = app.Leases().Grant(c.ctx, time.Minute)
		check(t, err)

		_, err = app.Members().Remove(c.ctx, "c")
		wantError(t, err, auth.ErrDenied, client.ErrNotApplied)
		wantWords(t, err.Error(), "web (client) may not change membership", "role operator")
		wantError(t, app.Members().SetPolicy(c.ctx, membership.Policy{Open: true}), auth.ErrDenied, client.ErrNotApplied)
		wantError(t, app.Members().Transfer(c.ctx, c.followers()[0]), auth.ErrDenied)
		_, err = app.Backup(c.ctx, io.Discard)
		wantError(t, err, auth.ErrDenied)
		c.wantRoster("a b c")
	})
}

func TestClientCertificateRunsAnObserverButTakesNobodysPlace(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := c.foundSecure(func(config *raftnode.Config) {
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Action == auth.Observe && r.Key == "reserved" {
					return errors.New("that name is spoken for")
				}
				return nil
			}
		})
		asClient := clientTLS(credsOf(t, ca.Issue("web", "client"), ca))
		first, second := c.Observer("web-1", asClient), c.Observer("web-2", asClient)
		check(t, errors.Join(first.Ready(c.ctx), second.Ready(c.ctx)))

		_, err := first.Members().Remove(c.ctx, "web-2")
		wantError(t, err, auth.ErrDenied)
		wantError(t, c.Observer("twin", asClient, func(config *client.Config) { config.Name = "A" }).Ready(c.ctx), membership.ErrNameTaken)
		wantWords(t, fmt.Sprint(c.Observer("Reserved", asClient).Ready(within(t, time.Second))), "may not be an observer: that name is spoken for")
		check(t, first.Leave(c.ctx))
		c.wantRoster("a b c (web-2)")
	})
}

// echo is a machine that answers with what it is sent.
type echo struct{}

func (echo) Apply(_ raftnode.Tx, command []byte) ([]byte, error) { return command, nil }
func (echo) Query(_ raftnode.View, query []byte) ([]byte, error) { return query, nil }

func TestAuthorizeSeesWhatIsSentToTheMachine(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := c.foundSecure(func(config *raftnode.Config) {
			config.Machine = echo{}
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if string(r.Body) == "secret" {
					return errors.New("no secrets")
				}
				return nil
			}
		})
		app := c.Client("app", clientTLS(credsOf(t, ca.Issue("web", "client"), ca)))
		for action, call := range map[auth.Action]func(body string) ([]byte, error){
			auth.Propose: func(body string) ([]byte, error) { return app.Propose(c.ctx, []byte(body)) },
			auth.Query:   func(body string) ([]byte, error) { return app.Query(c.ctx, []byte(body)) },
		} {
			if answer, err := call("hello"); err != nil || string(answer) != "hello" {
				t.Fatalf("%s: got %q, %v", action, answer, err)
			}
			_, err := call("secret")
			wantError(t, err, auth.ErrDenied)
			wantWords(t, err.Error(), string(action))
		}
	})
}

func TestOperationKeepsTheNameInTheCertificateAndNotTheCallersWord(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := c.foundSecure(nil)
		alice := c.Client("bob", clientTLS(credsOf(t, ca.Issue("alice", "operator"), ca)))
		op := c.started(alice.Members().Remove(c.ctx, "c"))
		check(t, op.Wait(c.ctx))
		if by := c.status(op).By; !strings.HasPrefix(by, "alice (operator) at 192.0.2.") {
			t.Fatalf("the operation is by %q", by)
		}
	})
}

func TestAuthorizeNarrowsWhatARoleAllows(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := c.foundSecure(func(config *raftnode.Config) {
			config.Authorize = func(_ context.Context, r auth.Request) error {
				switch {
				case r.Caller.Name == "retired":
					return errors.New("it is on the list")
				case r.Action == auth.ReadKey, r.Action == auth.ReadPrefix, r.Action == auth.WriteKey:
					if !strings.HasPrefix(r.Key, r.Caller.Name+"/") {
						return errors.New("stay under your name")
					}
				}
				return nil
			}
		})
		app := c.Client("app", clientTLS(credsOf(t, ca.Issue("web", "client"), ca)))
		for _, call := range []func(key string) error{
			func(key string) error { _, err := app.KV().Put(c.ctx, key, nil); return err },
			func(key string) error { _, err := app.KV().Get(c.ctx, key); return err },
			func(key string) error { _, err := app.KV().List(c.ctx, key); return err },
			func(key string) error { _, err := app.KV().Delete(c.ctx, key); return err },
		} {
			check(t, call("web/1"))
			err := call("db/1")
			wantError(t, err, auth.ErrDenied)
			wantWords(t, err.Error(), "web (client) may not", "stay under your name")
		}
		for _, err := range app.KV().Watch(c.ctx, "") {
			wantError(t, err, auth.ErrDenied)
		}
		_, err := app.Members().Add(c.ctx, "d")
		wantError(t, err, auth.ErrDenied) // Authorize cannot allow what the role forbids.
		c.put("a", "db/1", "the node's own calls are not asked about")

		c.Start("d", withTLS(credsOf(t, ca.Issue("retired", "peer"), ca)))
		c.awaitWaiting("d", "retired (peer) may not speak as a server: it is on the list")
	})
}

func TestMismatchOfCertificatesIsExplainedAtBothEnds(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		var log transcript
		ca, other := c.foundSecure(log.keep), pkitest.NewCA(t, "theirs")
		c.wantShutOut(c.Client("plain"), "it requires a certificate; set TLS (--certs)")
		c.wantShutOut(c.Client("wary", clientTLS(credsOf(t, ca.Issue("x", "client"), other))), `signed by "ours", which is not among the trusted CAs`)
		c.wantShutOut(c.Client("alien", clientTLS(credsOf(t, other.Issue("x", "client"), ca))), "refuses our certificate", "unknown certificate authority")
		wantWords(t, log.String(), "it does not speak TLS", "refuses this node's certificate", "signed by unknown authority")
		if n := strings.Count(log.String(), "a TLS handshake failed"); n > 9 {
			t.Fatalf("three callers that retry made three nodes log %d lines", n)
		}

		c.Start("d")
		c.awaitWaiting("d", "it requires a certificate")
		c.wantShutOut(c.Client("eager", clientTLS(credsOf(t, ca.Issue("x", "client"), ca)),
			func(config *client.Config) { config.Seeds = []string{c.Address("d")} }), "it does not speak TLS")
	})
}

func TestOpenConnectionEndsWhenItsCertificateExpires(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		ca := c.foundSecure(nil)
		brief := ca.Issue("web", "client", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(3 * time.Second) })
		app := c.Client("app", clientTLS(credsOf(t, brief, ca)))
		_, err := app.KV().Put(c.ctx, "k", nil)
		check(t, err)
		time.Sleep(4 * time.Second)
		c.wantShutOut(app, "expired certificate")
	})
}

func TestNodeRefusesToStartUnprotectedOrWithTheWrongCertificate(t *testing.T) {
	t.Parallel()
	ca := pkitest.NewCA(t, "ours")
	for want, config := range map[string]raftnode.Config{
		"set TLS (--certs), or set Insecure (--insecure)":      {Listen: ":7400", Advertise: "localhost"},
		"has the role operator, and a server needs the role p": {TLS: credsOf(t, ca.Issue("x", "operator"), ca)},
		"not both": {TLS: credsOf(t, ca.Issue("x", "peer"), ca), Insecure: true},
	} {
		config.Dir = t.TempDir()
		_, err := raftnode.Start(t.Context(), config)
		wantError(t, err, raftnode.ErrInvalid)
		wantWords(t, err.Error(), want)
	}
}
