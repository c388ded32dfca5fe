package raftnodetest

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/memnet"
)

// These tests are of nodes and clients on links that partly work. They are here because the kit does
// not export such faults.

// fiveTimeouts is how soon a sound majority must serve.
const fiveTimeouts = 5 * time.Second

// links is a cluster that host a leads.
type links struct {
	*Cluster
	t *testing.T
}

func runLinks(t *testing.T, hosts []string, test func(*testing.T, links)) {
	t.Helper()
	t.Parallel()
	Run(t, func(t *testing.T, c *Cluster) {
		c.Found(hosts...)
		if err := c.Node("a").Members().Transfer(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		test(t, links{c, t})
	})
}

var threeHosts = []string{"a", "b", "c"}

// impair gives defects to both directions of every link of the named hosts.
func (l links) impair(d memnet.Defects, names ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		for other := range l.hosts {
			eachLink([]string{name}, other, func(from, to string) { l.net.Impair(from, to, d) })
		}
	}
}

func (l links) clientOfB(name string) *client.Client {
	return l.Client(name, func(config *client.Config) { config.Seeds = []string{l.Address("b")} })
}

func (l links) put(store *kv.Manager, size int, limit time.Duration) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), limit)
	defer cancel()
	if _, err := store.Put(ctx, "k", bytes.Repeat([]byte("x"), size)); err != nil {
		l.t.Fatal(err)
	}
}

// wantOneTerm returns a function that fails the test if there has been an election since.
func (l links) wantOneTerm() func() {
	before := l.Node("a").Status().Term
	return func() {
		if s := l.Node("a").Status(); s.Term != before || s.Leader != "a" {
			l.t.Errorf("the term went from %d to %d, and %q leads", before, s.Term, s.Leader)
		}
	}
}

// A megabyte takes 5.3 s over one such link.
var narrow = memnet.Defects{BytesPerSecond: 200_000}

func TestLargePutOverNarrowLinksCausesNoElection(t *testing.T) {
	runLinks(t, threeHosts, func(t *testing.T, l links) {
		defer l.wantOneTerm()()
		l.Disconnect("a") // A failure that is over must not count against the leader.
		time.Sleep(time.Second)
		store := l.clientOfB("client").KV()
		l.impair(narrow, "a", "b", "c")
		l.put(l.Node("a").KV(), kv.MaxValueBytes, 6*time.Second)
		l.put(l.Node("b").KV(), kv.MaxValueBytes, 12*time.Second)
		l.put(store, kv.MaxValueBytes, 18*time.Second)

		l.net.Impair("b", "client", memnet.Defects{BytesPerSecond: 50_000})
		ctx, cancel := context.WithTimeout(t.Context(), 23*time.Second)
		defer cancel()
		l.Cut("client", "a")
		l.Cut("client", "c")
		if item, err := store.Get(ctx, "k"); err != nil || len(item.Value) != kv.MaxValueBytes {
			t.Errorf("read %d bytes: %v", len(item.Value), err)
		}
	})
}

// The leader has to probe for the end of b's log, and the first entry that b lacks is large.
func TestNarrowLinkIsNotFilledWithRepeatedProbes(t *testing.T) {
	runLinks(t, threeHosts, func(_ *testing.T, l links) {
		l.Kill("b")
		l.put(l.Node("a").KV(), kv.MaxValueBytes, time.Second)
		l.impair(narrow, "b")
		l.Kill("c")
		l.Start("b")
		l.put(l.Node("a").KV(), 1, 9*time.Second)
	})
}

// Only a majority that includes c is left, so no other leader could commit sooner.
func TestLeaderWaitsForANarrowLinkIfTheOtherVotersAreDown(t *testing.T) {
	runLinks(t, []string{"a", "b", "c", "d", "e"}, func(_ *testing.T, l links) {
		defer l.wantOneTerm()()
		l.Kill("d")
		l.Kill("e")
		l.impair(narrow, "c")
		l.put(l.Node("a").KV(), kv.MaxValueBytes, 6*time.Second)
	})
}

func TestLeaderWhoseDiskHangsDoesNotWaitForANarrowLink(t *testing.T) {
	runLinks(t, threeHosts, func(_ *testing.T, l links) {
		l.net.Impair("a", "c", narrow)
		for range 2 {
			l.put(l.Node("a").KV(), kv.MaxValueBytes, time.Second)
		}
		l.StallDisk("a")
		l.put(l.Node("b").KV(), 1, fiveTimeouts)
	})
}

func TestLeaderWhoseLargePacketsAreLostStepsDown(t *testing.T) {
	runLinks(t, threeHosts, func(_ *testing.T, l links) {
		l.net.Impair("a", "b", memnet.Defects{DropsLarge: true})
		l.net.Impair("a", "c", memnet.Defects{DropsLarge: true})
		l.put(l.Node("b").KV(), 4<<10, fiveTimeouts)
	})
}

func TestLeaderThatNoForwardedCommandReachesStepsDown(t *testing.T) {
	runLinks(t, threeHosts, func(_ *testing.T, l links) {
		l.net.Impair("b", "a", memnet.Defects{DropsLarge: true})
		l.Cut("a", "c")
		l.put(l.Node("b").KV(), 4<<10, fiveTimeouts)
	})
}

func TestClientLeavesAFollowerThatTheLeaderDoesNotHear(t *testing.T) {
	for name, defects := range map[string]memnet.Defects{"outgoing connections": {DropsOutgoing: true}, "large packets": {DropsLarge: true}} {
		t.Run(name, func(t *testing.T) {
			runLinks(t, threeHosts, func(t *testing.T, l links) {
				defer l.wantOneTerm()()
				store := l.clientOfB("client").KV()
				l.net.Impair("b", "a", defects)
				l.net.Impair("b", "c", defects)
				l.put(store, 4<<10, fiveTimeouts)
				if waiting := l.Node("b").Status().WaitingFor; !strings.Contains(waiting, "the leader to hear it") {
					t.Errorf("b is waiting for %q", waiting)
				}
				l.put(l.clientOfB("late").KV(), 4<<10, time.Second)

				l.Heal()
				l.Ready("b")
				l.put(l.Node("b").KV(), 4<<10, fiveTimeouts)
			})
		})
	}
}

func TestClientLeavesAServerThatGetsNothingFromIt(t *testing.T) {
	runLinks(t, threeHosts, func(_ *testing.T, l links) {
		store := l.clientOfB("client").KV()
		l.put(store, 1, time.Second)
		l.Cut("client", "b")
		l.put(store, 1, fiveTimeouts)
	})
}
