package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

func (c cluster) grant(host string, ttl time.Duration) lease.Lease {
	c.t.Helper()
	l, err := c.Node(host).Leases().Grant(c.ctx, ttl)
	check(c.t, err)
	return l
}

// grantMany grants n leases through host a.
func (c cluster) grantMany(n int, ttl time.Duration) []lease.ID {
	c.t.Helper()
	outcomes, err := c.Node("a").Leases().GrantMany(c.ctx, slices.Repeat([]time.Duration{ttl}, n))
	check(c.t, err)
	ids := make([]lease.ID, n)
	for i, o := range outcomes {
		ids[i] = o.ID
	}
	return ids
}

func keyOn(id lease.ID) string { return "on/" + id.String() }

// hangKeys attaches a key to each of ids, which may repeat.
func (c cluster) hangKeys(host string, ids []lease.ID, key func(i int) string) {
	c.t.Helper()
	keys := c.Node(host).KV()
	var group errgroup.Group
	group.SetLimit(500)
	for i, id := range ids {
		group.Go(func() error { return errorOf(keys.Put(c.ctx, key(i), nil, kv.WithLease(id))) })
	}
	check(c.t, group.Wait())
}

// hangKeyOnEach attaches to each of ids the key that keyOn names.
func (c cluster) hangKeyOnEach(ids []lease.ID) {
	c.t.Helper()
	c.hangKeys("a", ids, func(i int) string { return keyOn(ids[i]) })
}

// wantKeysOn requires a host to have the keys of just these leases, which are in order.
func (c cluster) wantKeysOn(host string, want []lease.ID) {
	c.t.Helper()
	entries, err := c.Node(host).KV().List(c.ctx, "on/")
	check(c.t, err)
	var got []lease.ID
	for _, entry := range entries {
		got = append(got, entry.Lease)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		c.t.Fatalf("%s has keys on the leases %v, want %v", host, got, want)
	}
}

// listLeases returns the IDs of all leases, oldest first.
func (c cluster) listLeases(m *lease.Manager) (ids []lease.ID) {
	c.t.Helper()
	for l, err := range m.List(c.ctx, 0) {
		check(c.t, err)
		ids = append(ids, l.ID)
	}
	slices.Reverse(ids)
	return ids
}

// everyNth returns the first of ids and every n'th after it.
func everyNth(ids []lease.ID, n int) (some []lease.ID) {
	for chunk := range slices.Chunk(ids, n) {
		some = append(some, chunk[0])
	}
	return some
}

// awaitEnd waits until a lease has ended, and returns when that was.
func (c cluster) awaitEnd(host string, id lease.ID) time.Time {
	c.t.Helper()
	c.Eventually("the lease to end", func() bool {
		return errors.Is(errorOf(c.Node(host).Leases().Lookup(c.ctx, id)), lease.ErrNotFound)
	})
	return time.Now()
}

// awaitCounts waits until every node has exactly the given number of leases, all live and loaded,
// and the given number reaped.
func (c cluster) awaitCounts(live int, reaped uint64) {
	c.t.Helper()
	for _, host := range c.Running() {
		c.Eventually(fmt.Sprintf("%s to have %d leases, with %d reaped", host, live, reaped), func() bool {
			s := c.Node(host).Status()
			return s.Leases == live && s.LiveLeases == live && s.OverdueLeases+s.UnloadedLeases == 0 && s.ReapedLeases == reaped
		})
	}
}

func TestLeaseLivesWhileRenewedAndTakesItsKeysWhenItEnds(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		l := c.grant("a", 3*time.Second)
		check(t, errorOf(c.Node("b").KV().Put(c.ctx, "k", []byte("v"), kv.WithLease(l.ID))))
		var err error
		for range 3 {
			time.Sleep(2 * time.Second)
			l, err = c.Node("c").Leases().Renew(c.ctx, l.ID)
			check(t, err)
		}
		c.wantValue("a", "k", "v")

		if late := c.awaitEnd("a", l.ID).Sub(l.Deadline); late < 0 || late > 100*ms {
			t.Fatalf("the lease ended %v after its holder's deadline", late)
		}
		wantError(t, errorOf(c.Node("b").KV().Get(c.ctx, "k")), kv.ErrNotFound)
		wantError(t, errorOf(c.Node("b").Leases().Renew(c.ctx, l.ID)), lease.ErrNotFound)
	})
}

func TestHundredThousandLeasesDueTogetherAreReapedWithoutSlowingWrites(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundLarge("a", "b", "c")
		c.lead("a")
		count := bubble.Size(100_000, 10_000)
		began, term := time.Now(), c.Node("a").Status().Term
		c.grantMany(count, 3*time.Second)
		if took := time.Since(began); took > time.Second {
			t.Fatalf("the deadlines are spread over %v", took)
		}
		time.Sleep(2500 * ms)

		load := c.write(5*ms, "a", "b")
		// Applying takes no fake time, so an oversized batch would not slow the writes. It would
		// show in the number of entries that did the reaping.
		var entries uint64
		for last := c.Node("a").Status(); last.Leases > 0; time.Sleep(ms / 2) {
			check(t, c.ctx.Err())
			s := c.Node("a").Status()
			if s.ReapedLeases > last.ReapedLeases {
				entries += s.Commit - last.Commit
			}
			last = s
		}
		if entries < uint64(count)/1024 {
			t.Fatalf("the drain took only %d entries", entries)
		}
		c.awaitCounts(0, uint64(count))
		load.verifyUndisturbed(10*ms, "c")
		if now := c.Node("a").Status().Term; now != term {
			t.Fatalf("the term went from %d to %d", term, now)
		}
	})
}

func TestEveryLeaseEndsOnceThoughLeadersChangeWhileReaping(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const n = 12_000
		c.Found("a", "b", "c")
		c.lead("a")
		keyed := everyNth(c.grantMany(n, 2*time.Second), 40)
		c.hangKeyOnEach(keyed)
		kept := c.grantMany(1, time.Hour)

		// Each key is put again, on another lease, as soon as it is gone. A
		// second end of its first lease would take it away again.
		var moved []lease.ID
		for _, depose := range []func(string){
			func(host string) { c.Crash(host); c.Start(host) },
			c.Restart,
			func(string) { c.lead(c.followers()[0]) },
		} {
			leader := c.Leader()
			for before := c.Node(leader).Status().ReapedLeases; c.Node(leader).Status().ReapedLeases == before; {
				check(t, c.ctx.Err())
				time.Sleep(ms / 2)
			}
			if s := c.Node(leader).Status(); s.OverdueLeases == 0 || s.Leases+int(s.ReapedLeases) != n+1 {
				t.Fatalf("want a backlog, and each lease either there or reaped: %+v", s)
			}
			gone := slices.DeleteFunc(slices.Clone(keyed), func(id lease.ID) bool {
				return errorOf(c.Node(leader).KV().Get(c.ctx, keyOn(id), kv.Stale())) == nil
			})
			c.hangKeys(leader, slices.Repeat(kept, len(gone)), func(i int) string { return keyOn(gone[i]) })
			moved = append(moved, gone...)
			depose(leader)
		}
		if len(moved) == 0 {
			t.Fatal("no key had gone before the last change of leader")
		}

		c.awaitCounts(1, n)
		for _, host := range c.Running() {
			c.wantKeysOn(host, slices.Repeat(kept, len(moved)))
		}
	})
}

// Leases with one deadline are renewed a millisecond apart, from well before it
// until after they have been reaped.
func TestRenewalThatRacesExpiryEitherHoldsOrIsRefused(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const ttl = time.Second
		c.Found("a", "b", "c")
		c.lead("a")
		first := time.Now().Add(ttl - 20*ms)
		ids := c.grantMany(60, ttl)
		c.hangKeyOnEach(ids)

		renewals, errs := make([]lease.Lease, len(ids)), make([]error, len(ids))
		var wg sync.WaitGroup
		for i, id := range ids {
			wg.Go(func() {
				time.Sleep(time.Until(first.Add(time.Duration(i) * ms)))
				renewals[i], errs[i] = c.Node("b").Leases().Renew(c.ctx, id)
			})
		}
		wg.Wait()

		won := slices.IndexFunc(errs, func(err error) bool { return err != nil })
		if won <= 0 {
			t.Fatalf("want some renewals before the deadline, and some after: %v", errs)
		}
		for _, err := range errs[won:] {
			wantError(t, err, lease.ErrNotFound, raftnode.ErrNotApplied)
		}
		wantWords(t, errs[won].Error(), "its TTL ran out")
		wantWords(t, errs[len(errs)-1].Error(), "it expired or was revoked")

		time.Sleep(time.Until(renewals[0].Deadline))
		c.wantKeysOn("c", ids[:won])
		if got := c.Node("c").Status().ReapedLeases; got != uint64(len(ids)-won) {
			t.Fatalf("%d leases were reaped, and %d renewals refused", got, len(ids)-won)
		}
		c.awaitCounts(0, uint64(len(ids)))
		c.wantKeysOn("c", nil)
	})
}

func TestManyLeasesAtOnceFromANodeAndAClient(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const n = 4200 // This is several commands, and two pages.
		c.Found("a", "b", "c")
		client := c.Client("client")
		for round, m := range []*lease.Manager{c.Node(c.followers()[0]).Leases(), client.Leases()} {
			granted, err := m.GrantMany(c.ctx, slices.Repeat([]time.Duration{time.Second}, n))
			check(t, err)
			ids := c.listLeases(m)
			if !slices.EqualFunc(ids, granted, func(id lease.ID, o lease.Outcome) bool { return o.ID == id }) {
				t.Fatalf("granted %d leases, and listed %d others", len(granted), len(ids))
			}
			c.hangKeyOnEach(ids[:600]) // One command cannot end all of these.
			check(t, errorOf(m.RevokeMany(c.ctx, ids[:n-100])))
			c.wantKeysOn("b", nil)

			time.Sleep(500 * ms)
			renewed, err := m.RenewMany(c.ctx, ids[n-2000:])
			wantError(t, err, lease.ErrPartial, lease.ErrNotFound)
			for _, o := range renewed {
				if revoked := o.ID < ids[n-100]; errors.Is(o.Err, lease.ErrNotFound) != revoked || o.Deadline.IsZero() != revoked {
					t.Fatalf("lease %v: revoked is %v, and its renewal gave %+v", o.ID, revoked, o)
				}
			}
			time.Sleep(time.Until(renewed[1900].Deadline))
			status, err := client.NodeStatus(c.ctx)
			check(t, err)
			if status.Leases != 100 || status.LiveLeases != 100 || status.ReapedLeases != uint64(100*round) {
				t.Fatalf("the client sees %+v", status)
			}
			c.awaitCounts(0, uint64(100*round+100))
		}
	})
}

func TestGrantsCutShortByALostQuorumAreAccountedFor(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		node, ctx := c.Node("a"), within(t, 3*time.Second)
		var outcomes []lease.Outcome
		var err error
		var wg sync.WaitGroup
		wg.Go(func() {
			outcomes, err = node.Leases().GrantMany(ctx, slices.Repeat([]time.Duration{time.Hour}, 20_000))
		})
		c.Eventually("the first grants", func() bool { return node.Status().Leases > 0 })
		c.Isolate("a")
		wg.Wait()
		wantError(t, err, lease.ErrPartial, raftnode.ErrOutcomeUnknown, context.DeadlineExceeded)

		c.Heal()
		ids := c.listLeases(node.Leases())
		for i, o := range outcomes {
			if exists := i < len(ids); o.Err == nil && (!exists || ids[i] != o.ID) || exists && errors.Is(o.Err, raftnode.ErrNotApplied) {
				t.Fatalf("%d leases exist, and outcome %d is %+v", len(ids), i, o)
			}
		}
		wantError(t, outcomes[len(outcomes)-1].Err, raftnode.ErrNotApplied)
	})
}

func TestRefusedLeaseCallHasItsOwnErrorAndChangesNothing(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		ids := c.grantMany(3, time.Hour)
		full, home, ended, unknown := ids[0], ids[1], ids[2], ids[2]+1
		c.hangKeys("a", slices.Repeat(ids[:1], lease.MaxAttachments), strconv.Itoa)
		revision, err := c.Node("a").KV().Put(c.ctx, "k", []byte("old"), kv.WithLease(home))
		check(t, err)
		check(t, c.Node("a").Leases().Revoke(c.ctx, ended))

		refused := func(err, kind error, words string) {
			t.Helper()
			wantError(t, err, kind, raftnode.ErrNotApplied)
			wantWords(t, err.Error(), words)
			for _, other := range []error{lease.ErrTTLOutOfRange, lease.ErrNotFound, lease.ErrTooManyAttachments, lease.ErrPartial} {
				if errors.Is(err, other) != errors.Is(kind, other) {
					t.Fatalf("%q also matches %q", err, other)
				}
			}
		}
		for _, caller := range []interface {
			Leases() *lease.Manager
			KV() *kv.Manager
		}{c.Node("a"), c.Client("client")} {
			m := caller.Leases()
			move := func(to lease.ID) error { return errorOf(caller.KV().Put(c.ctx, "k", []byte("new"), kv.WithLease(to))) }
			refused(move(full), lease.ErrTooManyAttachments, "use another lease")
			for _, ttl := range []time.Duration{lease.MinTTL - 1, lease.MaxTTL + 1} {
				refused(errorOf(m.Grant(c.ctx, ttl)), lease.ErrTTLOutOfRange, "from 100ms to 366 days")
				refused(errorOf(m.GrantMany(c.ctx, []time.Duration{time.Hour, ttl})), lease.ErrTTLOutOfRange, "index 1")
			}
			for id, words := range map[lease.ID]string{ended: "has ended", unknown: "never granted"} {
				for _, err := range []error{
					move(id), errorOf(m.Renew(c.ctx, id)), m.Revoke(c.ctx, id),
					errorOf(m.RenewMany(c.ctx, []lease.ID{id})), errorOf(m.RevokeMany(c.ctx, []lease.ID{id})),
				} {
					refused(err, lease.ErrNotFound, words)
				}
			}
		}

		if entry, err := c.Node("a").KV().Get(c.ctx, "k"); err != nil || entry.Revision != revision || entry.Lease != home {
			t.Fatalf("the key is now %+v, %v", entry, err)
		}
		c.awaitCounts(2, 0)
		if next := c.grant("a", time.Hour).ID; next != unknown {
			t.Fatalf("the next lease is %v, want %v", next, unknown)
		}
		check(t, c.Node("a").Leases().Revoke(c.ctx, home))
		wantError(t, errorOf(c.Node("a").KV().Get(c.ctx, "k")), kv.ErrNotFound)
	})
}

func TestLeasesAndTheirCountsSurviveACrashAndASnapshot(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const n, ttl = 6000, 5 * time.Second
		c.Found("a", "b", "c")
		c.lead("a")
		m := c.Node("a").Leases()
		c.grantMany(10, lease.MinTTL)
		ids := c.grantMany(n, ttl)
		kept, revoked := everyNth(ids[:n/2], 100), everyNth(ids[1:n/2], 100)
		c.hangKeyOnEach(slices.Concat(kept, revoked, everyNth(ids[2:], 100)))
		// A clean stop puts the leases in b's state, or it would have none to load.
		c.Stop("b")
		c.Start("b")
		time.Sleep(ttl / 2)

		// Host b replays these entries after its crash. Host d gets a snapshot,
		// and replays the entries that follow it.
		c.Start("d")
		c.done(c.members("a").Add(c.ctx, "d", membership.AsLearner()))
		renewed, err := m.RenewMany(c.ctx, kept)
		check(t, err)
		check(t, errorOf(m.RevokeMany(c.ctx, revoked)))
		c.awaitCounts(n-len(revoked), 10)
		for _, host := range []string{"b", "d"} {
			c.Crash(host)
			c.Start(host)
		}
		c.awaitCounts(n-len(revoked), 10)

		// The node that began from a snapshot does the reaping.
		c.done(c.members("a").Promote(c.ctx, "d"))
		c.lead("d")
		time.Sleep(time.Until(renewed[0].Deadline) - 100*ms)
		c.awaitCounts(len(kept), uint64(10+n-len(revoked)-len(kept)))
		for _, host := range c.Running() {
			c.wantKeysOn(host, kept)
			if got := c.listLeases(c.Node(host).Leases()); !slices.Equal(got, kept) {
				t.Fatalf("%s has the leases %v, want %v", host, got, kept)
			}
		}
	})
}

// A node reads its leases back newest first, while the oldest are being revoked.
// This runs on real time, since fake time stands still until the reading is over.
func TestNodeThatIsStillLoadingLeasesAppliesEntriesAlike(t *testing.T) {
	n := bubble.Size(100_000, 20_000)
	ctx := within(t, time.Minute)
	start := func(config raftnode.Config) *raftnode.Node {
		node, err := raftnode.Start(ctx, config)
		check(t, err)
		t.Cleanup(func() { _ = node.Close() })
		return node
	}
	config := raftnode.Config{Name: "a", Dir: t.TempDir(), Memory: 4 << 20} // Little is left to replay.
	a := start(config)
	granted, err := a.Leases().GrantMany(ctx, slices.Repeat([]time.Duration{time.Hour}, n))
	check(t, err)
	check(t, a.Close())

	a = start(config)
	check(t, a.Leases().Revoke(ctx, granted[0].ID))
	check(t, errorOf(a.Members().Add(ctx, "b", membership.AsLearner())))
	b := start(raftnode.Config{Name: "b", Dir: t.TempDir(), Seeds: []string{a.Status().Address}})
	revoked := 1
	for s := b.Status(); s.Leases == 0 || s.UnloadedLeases > 0; s = b.Status() {
		check(t, a.Leases().Revoke(ctx, granted[revoked].ID))
		revoked++
	}

	for _, node := range []*raftnode.Node{a, b} {
		wantError(t, errorOf(node.Leases().Lookup(ctx, granted[revoked-1].ID)), lease.ErrNotFound)
		if s := node.Status(); s.Leases != n-revoked {
			t.Errorf("%s has %d leases, want %d", s.Name, s.Leases, n-revoked)
		}
	}
}

func TestLeasesKeepTheirTimeThroughAnOutageLongerThanTheirTTL(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		hosts := []string{"a", "b", "c"}
		c.Found(hosts...)
		id := c.grant("a", 10*time.Second).ID
		time.Sleep(4 * time.Second)
		for _, host := range hosts {
			c.Crash(host)
		}
		time.Sleep(2 * time.Minute)
		for _, host := range hosts {
			c.Start(host)
		}

		back := time.Now()
		if left := c.awaitEnd("b", id).Sub(back); left < 6*time.Second || left > 7*time.Second {
			t.Fatalf("the lease had 6s left before the outage, and lasted %v after it", left)
		}
	})
}

func TestIdleClusterWithNoLeasesAppendsNothing(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.awaitEnd("a", c.grant("a", time.Second).ID)
		time.Sleep(time.Second)
		before := c.Node("a").Status()
		time.Sleep(20 * time.Second)
		if after := c.Node("a").Status(); after.Commit != before.Commit || after.Term != before.Term {
			t.Fatalf("the status went from %+v to %+v", before, after)
		}
	})
}
