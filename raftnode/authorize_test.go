package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// ownKeys is the hook in docs/security.md, except that it restricts operators too. As real hooks
// often do, it quotes the key that it refuses.
func ownKeys(r auth.Request) error {
	switch r.Action {
	case auth.ReadKey, auth.ReadPrefix, auth.WriteKey:
		if !strings.HasPrefix(r.Key, r.Caller.Name+"/") {
			return fmt.Errorf("%s does not start with the caller's name", r.Key)
		}
	default:
	}
	return nil
}

// jobBoard is a machine that answers with its caller. The command "take ID" attaches
// a reference to a lease, and "stall" is slow.
type jobBoard struct{}

func (jobBoard) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	if string(command) == "stall" {
		time.Sleep(time.Second)
	}
	if text, found := strings.CutPrefix(string(command), "take "); found {
		id, _ := lease.ParseID(text)
		return nil, tx.Attach(id, "job")
	}
	return fmt.Appendf(nil, "%s, position %d", tx.Caller(), tx.Position()), nil
}

func (jobBoard) LeaseEnded(raftnode.Tx, lease.ID, string) error { return nil }

// tenants is a cluster of a, b and c that has an Authorize hook.
type tenants struct {
	cluster
	ca pkitest.Pair
}

func runTenants(t *testing.T, hook func(auth.Request) error, test func(*testing.T, tenants)) {
	t.Helper()
	run(t, func(t *testing.T, c cluster) {
		test(t, tenants{c, c.foundSecure(func(config *raftnode.Config) {
			config.Machine = jobBoard{}
			config.Authorize = func(_ context.Context, r auth.Request) error { return hook(r) }
		})})
	})
}

func (c tenants) as(name string) func(*client.Config) {
	return clientTLS(credsOf(c.t, c.ca.Issue(name, "client"), c.ca))
}

func (c tenants) tenant(name string) *client.Client { return c.Client(name, c.as(name)) }

// grant returns a lease of the given client's, with keys on it.
func (c tenants) grant(owner *client.Client, keys ...string) lease.ID {
	c.t.Helper()
	l, err := owner.Leases().Grant(c.ctx, time.Hour)
	check(c.t, err)
	for _, key := range keys {
		check(c.t, c.attach(owner.KV(), key, l.ID))
	}
	return l.ID
}

func (c tenants) attach(keys *kv.Manager, key string, id lease.ID) error {
	_, err := keys.Put(c.ctx, key, []byte("here"), kv.WithLease(id))
	return err
}

// wantDenied requires a refusal that does not name the key "alice/secret".
func (c tenants) wantDenied(what string, err error) {
	c.t.Helper()
	if !errors.Is(err, auth.ErrDenied) || strings.Contains(err.Error(), "secret") {
		c.t.Errorf("%s: got %v, want a denial that does not name the key", what, err)
	}
}

// wantNotAdmitted requires an observer's join to be denied, and closes it.
func (c tenants) wantNotAdmitted(what string, o *client.Client) {
	c.t.Helper()
	err := o.Ready(within(c.t, time.Second))
	if err == nil || !strings.Contains(err.Error(), "may not") || strings.Contains(err.Error(), "secret") {
		c.t.Errorf("%s: got %v, want a denial that does not name the key", what, err)
	}
	check(c.t, o.Close())
}

func failure[T any](_ T, err error) error { return err }

func TestLeaseIsClosedToACallerWhoMayNotWriteItsKeys(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		alice, bob := c.tenant("alice"), c.tenant("bob")
		hers, his := c.grant(alice, "alice/secret"), c.grant(bob, "bob/1")
		c.wantDenied("renew", failure(bob.Leases().Renew(c.ctx, hers)))
		c.wantDenied("resume", failure(bob.Leases().ResumeSession(c.ctx, hers)))
		c.wantDenied("renew many", failure(bob.Leases().RenewMany(c.ctx, []lease.ID{his, hers})))
		c.wantDenied("attach", c.attach(bob.KV(), "bob/2", hers))
		c.wantDenied("revoke many", failure(bob.Leases().RevokeMany(c.ctx, []lease.ID{his, hers})))
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, hers))
		c.wantValue("a", "alice/secret", "here")

		check(t, failure(alice.Leases().Renew(c.ctx, hers)))
		check(t, alice.Leases().Revoke(c.ctx, hers))
		c.wantNoKey("a", "alice/secret")
	})
}

func TestDeniedRenewalDoesNotFailThoseSentWithIt(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		bob := c.tenant("bob")
		hers, his := c.grant(c.tenant("alice"), "alice/secret"), c.grant(bob, "bob/1")
		c.Delay("bob", 10*ms)
		var calls sync.WaitGroup
		for range 8 {
			calls.Go(func() { c.wantDenied("renew", failure(bob.Leases().Renew(c.ctx, hers))) })
			calls.Go(func() {
				if _, err := bob.Leases().Renew(c.ctx, his); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
	})
}

func TestKeyAttachedAfterTheCheckIsStillProtected(t *testing.T) {
	for name, call := range map[string]func(tenants, *client.Client, lease.ID) error{
		"revoke": func(c tenants, bob *client.Client, id lease.ID) error { return bob.Leases().Revoke(c.ctx, id) },
		"renew":  func(c tenants, bob *client.Client, id lease.ID) error { return failure(bob.Leases().Renew(c.ctx, id)) },
	} {
		t.Run(name, func(t *testing.T) {
			var duringCheck atomic.Pointer[func()]
			hook := func(r auth.Request) error {
				if r.Action == auth.WriteKey {
					if f := duringCheck.Swap(nil); f != nil {
						(*f)()
					}
				}
				return ownKeys(r)
			}
			runTenants(t, hook, func(t *testing.T, c tenants) {
				bob := c.tenant("bob")
				id := c.grant(bob, "bob/1")
				duringCheck.Store(new(func() {
					if err := c.attach(c.Node("a").KV(), "alice/secret", id); err != nil {
						t.Error(err)
					}
				}))
				c.wantDenied(name, call(c, bob, id))
				c.wantValue("a", "alice/secret", "here")
			})
		})
	}
}

func TestFollowerThatIsBehindDecidesByTheLatestState(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		c.lead("a")
		bob := c.Client("bob", c.as("bob"), c.clientSeeds("c"), func(config *client.Config) { config.SeedsOnly = true })
		gains, loses := c.grant(bob), c.grant(bob)
		check(t, c.attach(c.Node("c").KV(), "alice/old", loses))
		c.Delay("c", 100*ms)

		check(t, c.attach(c.Node("a").KV(), "alice/secret", gains))
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, gains))
		c.wantValue("a", "alice/secret", "here")

		check(t, failure(c.Node("a").KV().Delete(c.ctx, "alice/old")))
		check(t, bob.Leases().Revoke(c.ctx, loses))
	})
}

func TestCallersOwnWritesDoNotHoldUpItsRenewals(t *testing.T) {
	var asked atomic.Int64
	hook := func(r auth.Request) error {
		if r.Key == "bob/first" {
			asked.Add(1)
			time.Sleep(50 * ms) // Several puts are applied meanwhile.
		}
		return ownKeys(r)
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		bob := c.tenant("bob")
		id := c.grant(bob, "bob/first")
		var writing sync.WaitGroup
		defer writing.Wait()
		writing.Go(func() {
			for i := range 20 {
				if err := c.attach(bob.KV(), fmt.Sprint("bob/", i), id); err != nil {
					t.Error(err)
				}
				time.Sleep(10 * ms)
			}
		})
		check(t, failure(bob.Leases().Renew(c.ctx, id)))
		if n := asked.Load(); n != 2 {
			t.Errorf("the hook was asked about the first key %d times, want once for its put and once for the renewal", n)
		}
	})
}

func TestObserversKeysAreClosedToWhoeverTakesOrRemovesItsName(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		o := c.observe("o", c.as("alice"), observerTTL(time.Minute))
		c.register(o, "alice/secret")
		check(t, o.Close())

		byID := func(config *client.Config) { config.ID = o.Status().ID.String() }
		c.wantNotAdmitted("resume", c.Observer("one", c.as("bob"), observerNamed("O")))
		c.wantNotAdmitted("rename", c.Observer("two", c.as("bob"), byID))
		c.wantNotAdmitted("fresh lease", c.Observer("three", c.as("bob"), observerNamed("o"), freshLease))
		operator := c.Client("carol", clientTLS(credsOf(t, c.ca.Issue("carol", "operator"), c.ca)))
		c.wantDenied("remove", failure(operator.Members().Remove(c.ctx, "o")))
		c.wantDenied("remove by UUID", failure(operator.Members().Remove(c.ctx, o.Status().ID.String())))
		c.wantValue("a", "alice/secret", "here")

		check(t, c.observe("o", c.as("alice")).Leave(c.ctx))
		c.wantNoKey("a", "alice/secret")
	})
}

func TestObserverKeepsButCannotEndALeaseOnWhichANodePutAKey(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		o := c.observe("o", c.as("bob"), observerTTL(2*time.Second))
		id := c.sessionOf(o).ID()
		check(t, c.attach(c.Node("a").KV(), "alice/secret", id))
		c.register(o, "bob/1")
		time.Sleep(3 * time.Second)
		check(t, o.Close())
		o = c.observe("o", c.as("bob"))
		if got := c.sessionOf(o).ID(); got != id {
			t.Fatalf("it restarted on lease %v, want %v", got, id)
		}
		c.wantDenied("leave", o.Leave(c.ctx))
		c.wantValue("a", "alice/secret", "here")

		// A process that may not revoke the lease lets it expire.
		if got := c.sessionOf(c.observe("o", c.as("bob"), freshLease)).ID(); got == id {
			t.Fatalf("FreshLease resumed lease %v", id)
		}
	})
}

func TestObserversNameIsClosedToACallerWhoMayNotHaveIt(t *testing.T) {
	hook := func(r auth.Request) error {
		if r.Action == auth.Observe && r.Key != r.Caller.Name {
			return errors.New("an observer has its certificate's name")
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		alice, bob := c.observe("alice", c.as("alice"), observerTTL(3*time.Second)), c.tenant("bob")
		c.wantDenied("renew", failure(bob.Leases().Renew(c.ctx, c.sessionOf(alice).ID())))
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, c.sessionOf(alice).ID()))
		check(t, alice.Close())
		c.Eventually("alice to be down", func() bool { return !c.member("alice").Healthy })
		c.wantNotAdmitted("rename", c.Observer("two", c.as("bob"), observerNamed("bob"),
			func(config *client.Config) { config.ID = alice.Status().ID.String() }))

		operator := c.Client("carol", clientTLS(credsOf(t, c.ca.Issue("carol", "operator"), c.ca)))
		c.done(operator.Members().Remove(c.ctx, "alice"))
		c.wantRoster("a b c")
	})
}

func TestMachinesReferenceIsClosedToACallerWhoMayNotPropose(t *testing.T) {
	hook := func(r auth.Request) error {
		if r.Action == auth.Propose && (r.Caller.Name != "alice" || !strings.HasPrefix(string(r.Body), "take ")) {
			return errors.New("only alice takes jobs")
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		alice, bob := c.tenant("alice"), c.tenant("bob")
		id := c.grant(alice)
		check(t, failure(alice.Propose(c.ctx, []byte("take "+id.String()))))
		c.wantDenied("renew", failure(bob.Leases().Renew(c.ctx, id)))
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, id))
		check(t, failure(alice.Leases().Renew(c.ctx, id)))
		check(t, alice.Leases().Revoke(c.ctx, id))

		// What a node assigns to an observer is that observer's.
		worker := c.observe("worker", c.as("worker"))
		id = c.sessionOf(worker).ID()
		check(t, failure(c.Node("a").Propose(c.ctx, []byte("take "+id.String()))))
		c.wantDenied("revoke an observer's lease", bob.Leases().Revoke(c.ctx, id))
		check(t, worker.Leave(c.ctx))
	})
}

func TestFenceCannotNameAKeyThatTheCallerMayNotRead(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		bob := c.tenant("bob")
		fenced := func(key string) error {
			return failure(bob.KV().Put(c.ctx, "bob/1", nil, kv.WithFence(kv.Fence{Key: key, Token: c.put("a", key, "v")})))
		}
		wantError(t, fenced("alice/1"), auth.ErrDenied)
		check(t, fenced("bob/2"))
	})
}

func TestWiderPrefixDoesNotShowAKeyThatTheCallerMayNotRead(t *testing.T) {
	hook := func(r auth.Request) error {
		if strings.HasPrefix(r.Key, "alice/") {
			return fmt.Errorf("%s is private", r.Key)
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		bob := c.tenant("bob")
		before := c.put("a", "almond", "v")
		check(t, failure(bob.KV().List(c.ctx, "al")))
		c.put("a", "alice/secret", "v")
		c.wantDenied("list", failure(bob.KV().List(c.ctx, "al")))
		for update, err := range bob.KV().Watch(c.ctx, "", kv.After(before)) {
			if err != nil || len(update.Events) > 0 {
				c.wantDenied("watch", err)
				break
			}
		}
	})
}

func TestIdempotencyKeysOfDifferentCallersAreApart(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		callers := []proposer{c.tenant("bob"), c.tenant("alice"), c.Node("a")}
		for key, order := range map[string][]int{"client first": {0, 1, 2}, "node first": {2, 1, 0}} {
			seen := map[string]bool{}
			for _, i := range order {
				first := c.propose(callers[i], "who", raftnode.WithIdempotencyKey(key))
				if seen[first] {
					t.Errorf("%s: caller %d got another's result, %q", key, i, first)
				}
				seen[first] = true
				c.wantResult(callers[i], "who", first, raftnode.WithIdempotencyKey(key))
				wantError(t, failure(callers[i].Propose(c.ctx, []byte("other"), raftnode.WithIdempotencyKey(key))), raftnode.ErrKeyReused)
			}
		}

		// A caller is the same on another host, with a renewed certificate.
		put := func(host, name string) uint64 {
			revision, err := c.Client(host, c.as(name)).KV().Put(c.ctx, name+"/1", nil, kv.WithIdempotencyKey("put"))
			check(t, err)
			return revision
		}
		if bobs, first, again := put("one", "bob"), put("two", "alice"), put("three", "alice"); first == bobs || again != first {
			t.Errorf("bob's put has revision %d, alice's %d and its repeat %d", bobs, first, again)
		}
	})
}

func TestStatusDoesNotDescribeAnotherCallersCommand(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		c.propose(c.Node("a"), "stall")
		wantWords(t, c.Node("a").Status().LastSlowApply, "costliest command")
		status, err := c.Client("bob", c.as("bob"), c.clientSeeds("a")).NodeStatus(c.ctx)
		check(t, err)
		if text := status.LastSlowApply; !strings.Contains(text, "took") || strings.Contains(text, "costliest command") {
			t.Fatalf("a client is told %q", text)
		}
	})
}

func TestObserverFreesItsPredecessorsLockThoughItMayNotListEveryLock(t *testing.T) {
	hook := func(r auth.Request) error {
		if r.Action == auth.ReadPrefix && !strings.HasPrefix(r.Key, "quorate/lock/m/") {
			return errors.New("only the lock m is open")
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		for range 2 {
			o := c.observe("o", c.as("alice"))
			check(t, failure(lock.NewMutex(o.KV(), "m").Lock(within(t, time.Second), c.sessionOf(o))))
			check(t, o.Close())
		}
	})
}
