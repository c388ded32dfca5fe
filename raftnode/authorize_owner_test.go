package raftnode_test

import (
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/transport/auth"
)

func TestStrangersKeyDoesNotKeepTheOwnerFromItsLease(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		alice, bob := c.tenant("alice"), c.tenant("bob")
		s, err := alice.Leases().NewSession(c.ctx, 3*time.Second)
		check(t, err)
		check(t, c.attach(bob.KV(), "bob/1", s.ID()))
		check(t, failure(bob.Leases().Renew(c.ctx, s.ID())))
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, s.ID()))

		check(t, c.attach(alice.KV(), "alice/1", s.ID()))
		live := s.Context()
		time.Sleep(6 * time.Second)
		check(t, live.Err())
		check(t, s.Close(c.ctx))
		c.wantNoKey("a", "bob/1")
	})
}

func TestStrangersKeyDoesNotKeepAnObserverFromLeaving(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		o, bob := c.observe("o", c.as("alice"), observerTTL(time.Minute)), c.tenant("bob")
		id := c.sessionOf(o).ID()
		check(t, c.attach(bob.KV(), "bob/1", id))
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, id))
		c.register(o, "alice/1")
		check(t, o.Leave(c.ctx))
		c.wantNoKey("a", "bob/1")
	})
}

func TestRevokingAnothersEmptyLeaseTakesTheHooksConsent(t *testing.T) {
	hook := func(r auth.Request) error {
		if r.Caller.Name == "janitor" && strings.HasPrefix(r.Key, "quorate/lease/") || r.Key == "shared" {
			return nil
		}
		return ownKeys(r)
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		alice, bob := c.tenant("alice"), c.tenant("bob")
		id := c.grant(alice)
		c.wantDenied("revoke", bob.Leases().Revoke(c.ctx, id))
		check(t, c.tenant("janitor").Leases().Revoke(c.ctx, id))
		wantError(t, bob.Leases().Revoke(c.ctx, id), lease.ErrNotFound)

		// Permission for all the owner's keys on a lease is enough, as for deposing an election's leader.
		check(t, bob.Leases().Revoke(c.ctx, c.grant(alice, "shared")))
	})
}

func TestObserversLeaseBelongsToWhoeverHasTakenItsName(t *testing.T) {
	runTenants(t, ownKeys, func(t *testing.T, c tenants) {
		first := c.observe("o", c.as("alice"), observerTTL(time.Minute))
		id := c.sessionOf(first).ID()
		check(t, first.Close())
		second := c.observe("o", c.as("bob"), observerTTL(time.Minute))
		if got := c.sessionOf(second).ID(); got != id {
			t.Fatalf("the name was taken on lease %v, want %v", got, id)
		}
		c.register(second, "bob/1")
		c.wantDenied("revoke", c.tenant("alice").Leases().Revoke(c.ctx, id))
		check(t, second.Leave(c.ctx))
	})
}
