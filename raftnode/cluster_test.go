package raftnode_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var soak = flag.Bool("soak", false, "run the random tests at full length")

// cluster adds this package's test helpers to the kit's Cluster.
type cluster struct {
	*raftnodetest.Cluster
	t *testing.T
	// ctx bounds the whole test, on fake time.
	ctx context.Context //nolint:containedctx // It saves passing one to every step of a story.
}

func run(t *testing.T, test func(t *testing.T, c cluster)) {
	t.Helper()
	t.Parallel()
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		test(t, cluster{c, t, within(t, 5*time.Minute)})
	})
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError requires err to match every target.
func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %q, want one that matches %q", fmt.Sprint(err), target)
		}
	}
}

// wantWords requires text to contain every one of words.
func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q does not mention %q", text, word)
		}
	}
}

func (c cluster) members(host string) *membership.Manager { return c.Node(host).Members() }

// started requires a request to have been accepted.
func (c cluster) started(op *membership.Operation, err error) *membership.Operation {
	c.t.Helper()
	check(c.t, err)
	return op
}

// done requires a request to have been accepted, and waits until it is done.
func (c cluster) done(op *membership.Operation, err error) {
	c.t.Helper()
	check(c.t, c.started(op, err).Wait(c.ctx))
}

func (c cluster) status(op *membership.Operation) membership.Status {
	c.t.Helper()
	status, err := op.Status(c.ctx)
	check(c.t, err)
	return status
}

// blocked requires op still to be running after a while, and its status to contain words.
func (c cluster) blocked(op *membership.Operation, words ...string) {
	c.t.Helper()
	err := op.Wait(within(c.t, 5*time.Second))
	wantError(c.t, err, context.DeadlineExceeded)
	wantWords(c.t, err.Error(), words...)
	wantWords(c.t, c.status(op).WaitingFor, words...)
}

// foundLarge is Found for a test that writes many MiB. With the kit's small memory budget, it would
// spend most of its time in flushes and compactions.
func (c cluster) foundLarge(hosts ...string) {
	c.t.Helper()
	for _, host := range hosts {
		c.Start(host, founders(hosts...), largeMemory, func(config *raftnode.Config) {
			if len(hosts) == 1 {
				config.Seeds = nil
			}
		})
	}
	c.Ready(hosts...)
}

func largeMemory(config *raftnode.Config) { config.Memory = 64 << 20 }

// join starts new hosts and makes them voters.
func (c cluster) join(hosts ...string) {
	c.t.Helper()
	for _, host := range hosts {
		c.Start(host)
		c.done(c.members(c.Leader()).Add(c.ctx, host))
	}
	c.Ready(hosts...)
}

// lead makes the given host the leader.
func (c cluster) lead(host string) {
	c.t.Helper()
	check(c.t, c.members(host).Transfer(c.ctx, c.Node(host).Status().Name))
}

func (c cluster) roster() membership.Roster {
	c.t.Helper()
	roster, err := c.members(c.Leader()).List(c.ctx)
	check(c.t, err)
	return roster
}

func (c cluster) member(name string) membership.Member {
	c.t.Helper()
	members := c.roster().Members
	i := slices.IndexFunc(members, func(m membership.Member) bool { return m.Name == name })
	if i < 0 {
		c.t.Fatalf("no member is named %q in %+v", name, members)
	}
	return members[i]
}

// sketch writes a roster as "a b c (learner)", with "joint" in front if it is.
func sketch(roster membership.Roster) string {
	var words []string
	if roster.Joint {
		words = append(words, "joint")
	}
	for _, m := range roster.Members {
		switch {
		case m.ChangingDisk:
			words = append(words, m.Name+"*")
		case m.Role == membership.Voter:
			words = append(words, m.Name)
		default:
			words = append(words, "("+m.Name+")")
		}
	}
	return strings.Join(words, " ")
}

func (c cluster) wantRoster(want string) {
	c.t.Helper()
	if got := sketch(c.roster()); got != want {
		c.t.Fatalf("the roster is %q, want %q", got, want)
	}
}

func (c cluster) awaitRoster(want string) {
	c.t.Helper()
	began := time.Now()
	c.Eventually("the roster to be "+want, func() bool {
		// Each poll costs two linearizable reads, so a long wait polls less often.
		time.Sleep(time.Since(began) / 50)
		return sketch(c.roster()) == want
	})
}

// awaitWaiting waits until the WaitingFor in a node's status contains words.
func (c cluster) awaitWaiting(host string, words ...string) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("%s to be waiting for %q", host, words), func() bool {
		waiting := c.Node(host).Status().WaitingFor
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(waiting, word) })
	})
}

func (c cluster) awaitState(host string, state raftnode.State) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("%s to be %s", host, state), func() bool { return c.Node(host).Status().State == state })
}

// awaitStop waits until a node stops by itself, and returns why it did.
func (c cluster) awaitStop(host string) error {
	c.t.Helper()
	return c.Stopped(host)
}

// followers returns the running hosts other than the leader's.
func (c cluster) followers() []string {
	leader := c.Leader()
	return slices.DeleteFunc(c.Running(), func(host string) bool { return host == leader })
}

func (c cluster) put(host, key, value string) uint64 {
	c.t.Helper()
	revision, err := c.Node(host).KV().Put(c.ctx, key, []byte(value))
	check(c.t, err)
	return revision
}

func (c cluster) wantValue(host, key, want string) {
	c.t.Helper()
	entry, err := c.Node(host).KV().Get(c.ctx, key)
	if err != nil || string(entry.Value) != want {
		c.t.Fatalf("%s has %q = %q, %v; want %q", host, key, entry.Value, err, want)
	}
}

// load is a background writer that records the outcome of each write.
type load struct {
	c    cluster
	stop context.CancelFunc
	wg   sync.WaitGroup

	mu           sync.Mutex
	acknowledged map[string]uint64 // The revision of each.
	notApplied   []string
	failures     []error
	longestWait  time.Duration
}

// write starts writing a new key at each interval, through the given hosts in
// turn, or with none through whichever are running.
func (c cluster) write(every time.Duration, hosts ...string) *load {
	ctx, stop := context.WithCancel(context.Background())
	l := &load{c: c, stop: stop, acknowledged: map[string]uint64{}}
	c.t.Cleanup(func() { stop(); l.wg.Wait() })
	l.wg.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			through := hosts
			if len(through) == 0 {
				through = c.Running()
			}
			if len(through) > 0 {
				node := c.Node(through[i%len(through)])
				l.wg.Go(func() { l.put(node, fmt.Sprintf("load/%d", i)) })
			}
			time.Sleep(every)
		}
	})
	return l
}

func (l *load) put(node *raftnode.Node, key string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	began := time.Now()
	revision, err := node.KV().Put(ctx, key, []byte(key))

	l.mu.Lock()
	defer l.mu.Unlock()
	l.longestWait = max(l.longestWait, time.Since(began))
	if err == nil {
		l.acknowledged[key] = revision
		return
	}
	l.failures = append(l.failures, err)
	notApplied := errors.Is(err, raftnode.ErrNotApplied)
	if notApplied == errors.Is(err, raftnode.ErrOutcomeUnknown) {
		l.c.t.Errorf("a failed write must be either not applied or of unknown outcome: %v", err)
	}
	if notApplied {
		l.notApplied = append(l.notApplied, key)
	}
}

// verify stops the writer. It checks on each host that every acknowledged write was applied exactly
// once, and that no write that failed with ErrNotApplied is there.
func (l *load) verify(hosts ...string) {
	t := l.c.t
	t.Helper()
	l.stop()
	l.wg.Wait()
	if len(l.acknowledged) == 0 {
		t.Fatalf("no write was acknowledged; %d failed", len(l.failures))
	}
	for _, host := range hosts {
		entries, err := l.c.Node(host).KV().List(l.c.ctx, "load/")
		check(t, err)
		stored := map[string]uint64{}
		for _, entry := range entries {
			stored[entry.Key] = entry.Revision
		}
		for key, revision := range l.acknowledged {
			if stored[key] != revision {
				t.Fatalf("%s was acknowledged at revision %d, and %s has it at %d", key, revision, host, stored[key])
			}
		}
		for _, key := range l.notApplied {
			if stored[key] != 0 {
				t.Fatalf("%s was said not to be applied, and %s has it", key, host)
			}
		}
	}
}

// verifyUndisturbed is verify, and requires that no write failed or took long.
func (l *load) verifyUndisturbed(longest time.Duration, hosts ...string) {
	l.c.t.Helper()
	l.verify(hosts...)
	if len(l.failures) > 0 {
		l.c.t.Fatalf("%d writes failed, the first with: %v", len(l.failures), l.failures[0])
	}
	if l.longestWait > longest {
		l.c.t.Fatalf("a write took %v of fake time, want at most %v", l.longestWait, longest)
	}
}
