package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
)

func (c cluster) lock(p process) *lock.Hold {
	c.t.Helper()
	hold, err := lock.NewMutex(p.KV(), "m").Lock(c.ctx, c.session(p, time.Minute))
	check(c.t, err)
	return hold
}

func (c cluster) awaitQueue(length int) {
	c.t.Helper()
	c.Eventually(fmt.Sprint(length, " in the queue"), func() bool {
		entries, err := c.Node("a").KV().List(c.ctx, "quorate/lock/m/")
		return err == nil && len(entries) == length
	})
}

func TestWaiterWhoseLeaseEndsNeverGetsTheLock(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, host string) {
		hold, s, outcome := c.lock(c.Node("a")), c.session(p, 2*time.Second), make(chan error, 1)
		go func() { outcome <- errorOf(lock.NewMutex(p.KV(), "m").Lock(c.ctx, s)) }()
		c.awaitQueue(2)
		c.Isolate(host)
		c.awaitQueue(1)
		check(t, hold.Unlock(c.ctx))
		c.Heal()
		if err := <-outcome; !errors.Is(err, lease.ErrSessionLost) && !errors.Is(err, lock.ErrLost) {
			t.Fatalf("the waiter got %v", err)
		}
		c.lock(c.Node("b"))
	})
}

func TestWaiterThatGivesUpWithItsWriteInDoubtLeavesTheQueue(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, host string) {
		s := c.session(p, time.Hour)
		for _, other := range []string{"a", "b", "c"} {
			if other != host {
				c.Cut(other, host) // Its requests arrive, and no answer does.
			}
		}
		wantError(t, errorOf(lock.NewMutex(p.KV(), "m").Lock(within(t, 100*ms), s)), context.DeadlineExceeded)
		c.awaitQueue(1)
		time.Sleep(4 * time.Second)
		c.Heal()
		c.awaitQueue(0)
	})
}

func TestLeaderThatIsCutOffStopsBeforeTheNextLeadsAndIsFenced(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, host string) {
		election := lock.NewElection(p.KV(), "e")
		old, err := election.Campaign(c.ctx, c.session(p, 2*time.Second), []byte("old"))
		check(t, err)
		observed, stop := iter.Pull2(election.Watch(c.ctx))
		defer stop()
		observe := func(value string, stale bool) {
			t.Helper()
			if leader, err, _ := observed(); err != nil || string(leader.Value) != value || leader.Stale != stale {
				t.Fatalf("observed %+v, %v; want %q, stale %t", leader, err, value, stale)
			}
		}
		observe("old", false)

		c.Isolate(host)
		next, err := lock.NewElection(c.Node("b").KV(), "e").Campaign(c.ctx, c.session(c.Node("b"), time.Minute), []byte("new"))
		check(t, err)
		wantError(t, context.Cause(old.Context()), lease.ErrInJeopardy)
		observe("old", true)

		c.Heal()
		wantError(t, errorOf(p.KV().Put(c.ctx, "k", nil, kv.WithFence(old.Fence()))), kv.ErrFenced)
		check(t, errorOf(p.KV().Put(c.ctx, "k", nil, kv.WithFence(next.Fence()))))
		observe("old", false)
		observe("new", false)
	})
}

// referee checks the guarantees of leases and locks while the contenders run.
type referee struct {
	t *testing.T
	// A holder that receives from linger keeps the lock until its context ends.
	linger chan struct{}

	mu       sync.Mutex
	last     *lock.Hold
	sessions map[lease.ID]*lease.Session
	// tokens has the token of each guarded write, by its revision.
	tokens map[uint64]uint64
	// How often the rare things happened.
	turns, doubts, expiries, fenced int
}

func (r *referee) count(n *int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*n++
}

// served checks a new holder against the previous one. The contexts of earlier holders ended before
// the previous one began, and an ended context stays ended.
func (r *referee) served(hold *lock.Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.last; old != nil && (old.Context().Err() == nil || old.Fence().Token >= hold.Fence().Token) {
		r.t.Errorf("token %d was served after %d, whose context has %v", hold.Fence().Token, old.Fence().Token, old.Context().Err())
	}
	r.last = hold
	r.turns++
}

// patrol checks each lease at the moment when a node applies its end.
func (r *referee) patrol(ctx context.Context, p process) {
	for ctx.Err() == nil {
		for update, err := range p.KV().Watch(ctx, "alive/") {
			if err != nil && !errors.Is(err, kv.ErrHistoryGone) {
				return
			}
			for _, e := range update.Events {
				r.mu.Lock()
				if s := r.sessions[e.Lease]; s != nil && e.Type == kv.EventDelete {
					if early := time.Until(s.Deadline()); early > 0 {
						r.t.Errorf("lease %v ended %v before its holder's deadline", e.Lease, early)
					}
					r.expiries++
				}
				r.mu.Unlock()
			}
		}
	}
}

// contend takes turns at the lock on one session after another. No lease is revoked,
// so every one that ends has expired.
func (r *referee) contend(ctx context.Context, current func() process, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(50 * ms) {
		p := current()
		s, err := p.Leases().NewSession(ctx, pick(random, 500*ms, time.Second, 3*time.Second))
		if err != nil {
			continue
		}
		r.mu.Lock()
		r.sessions[s.ID()] = s
		r.mu.Unlock()
		_, err = p.KV().Put(ctx, "alive/"+s.ID().String(), nil, kv.WithLease(s.ID()))
		for err == nil {
			err = r.takeTurn(ctx, p, s, random)
		}
		s.Abandon()
	}
}

func (r *referee) takeTurn(ctx context.Context, p process, s *lease.Session, random *rand.Rand) error {
	patience, cancel := context.WithTimeout(ctx, pick(random, ms, 300*ms, time.Minute, time.Minute))
	defer cancel()
	hold, err := lock.NewMutex(p.KV(), "m").Lock(patience, s)
	if errors.Is(err, context.DeadlineExceeded) {
		return ctx.Err()
	} else if err != nil {
		return err
	}
	r.served(hold)
	select {
	case r.linger <- struct{}{}:
		<-hold.Context().Done()
	default:
	}

	// The holder is paused between checking its context and writing. Sometimes its renewals stop
	// too.
	if random.IntN(8) == 0 {
		s.Abandon()
	}
	time.Sleep(pick(random, 50*ms, 50*ms, 200*ms, 600*ms, 2*time.Second))
	if errors.Is(context.Cause(hold.Context()), lease.ErrInJeopardy) {
		r.count(&r.doubts)
	}
	switch revision, err := p.KV().Put(ctx, "guarded", nil, kv.WithFence(hold.Fence())); {
	case errors.Is(err, kv.ErrFenced):
		r.count(&r.fenced)
	case err == nil:
		r.mu.Lock()
		r.tokens[revision] = hold.Fence().Token
		r.mu.Unlock()
	}
	return hold.Unlock(ctx)
}

// harass injects one fault, waits, and removes it. It calls restarted with any node that it starts.
func harass(c cluster, random *rand.Rand, restarted func(host string)) {
	leader := c.Leader()
	node, anyone := pick(random, leader, leader, "a", "b", "c"), pick(random, leader, "a", "b", "c", "x", "y")
	mend := c.Heal
	switch random.IntN(7) {
	case 0, 1:
		pick(random, c.Crash, c.Kill, c.Stop)(node)
		mend = func() { c.Start(node); restarted(node) }
	case 2:
		c.Isolate(anyone)
	case 3:
		c.Isolate(leader, pick(random, "x", "y"))
	case 4:
		c.Cut(leader, pick(random, append(c.followers(), "x", "y")...))
	case 5:
		mend = c.StallDisk(node)
	default: // All its traffic is delayed, as if the process kept being paused.
		c.Delay(anyone, pick(random, 100*ms, 400*ms, 1500*ms))
	}
	time.Sleep(time.Duration(random.IntN(4000)) * ms)
	mend()
	time.Sleep(time.Duration(random.IntN(1500)) * ms)
}

func TestNoLeaseEndsEarlyAndNoTwoHoldersAreLiveWhateverFails(t *testing.T) {
	total := &referee{}
	t.Cleanup(func() {
		t.Logf("%d turns, %d in doubt, %d fenced; %d expiries seen", total.turns, total.doubts, total.fenced, total.expiries)
		if min(total.turns, total.doubts, total.expiries) == 0 || *soak && total.fenced == 0 {
			t.Error("one of the rare paths was never reached")
		}
	})
	seeded(t, 3, 200, func(t *testing.T, c cluster, random *rand.Rand) {
		c.Found("a", "b", "c")
		r := &referee{t: t, linger: make(chan struct{}), sessions: map[lease.ID]*lease.Session{}, tokens: map[uint64]uint64{}}
		ctx, stop := context.WithCancel(c.ctx)
		var wg sync.WaitGroup
		defer wg.Wait()
		defer stop()
		patrol := func(host string) { wg.Go(func() { r.patrol(ctx, c.Node(host)) }) }
		for _, host := range []string{"a", "b", "c", "x", "y"} {
			current, own := func() process { return c.Node(host) }, rand.New(rand.NewPCG(random.Uint64(), 0))
			if host == "x" || host == "y" {
				cl := c.Client(host)
				current = func() process { return cl }
			} else {
				patrol(host)
			}
			wg.Go(func() { r.contend(ctx, current, own) })
		}

		// Random faults seldom hit a holder, so the first fault targets one: the quorum is lost for
		// longer than any TTL.
		select {
		case <-r.linger:
		case <-ctx.Done():
			t.Fatal("nobody took the lock")
		}
		c.Isolate("a")
		c.Isolate("b")
		time.Sleep(4 * time.Second)
		c.Heal()
		for range 8 {
			harass(c, random, patrol)
		}

		// No key is left to block the queue.
		r.mu.Lock()
		turns := r.turns
		r.mu.Unlock()
		c.Eventually("the lock to go round", func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.turns >= turns+3
		})
		stop()
		wg.Wait()
		r.conclude(total)
	})
}

// conclude checks the order of the guarded writes, and adds the counts to total.
func (r *referee) conclude(total *referee) {
	for revision, token := range r.tokens {
		for later, laterToken := range r.tokens {
			if later > revision && laterToken < token {
				r.t.Errorf("token %d wrote at revision %d, after token %d at %d", laterToken, later, token, revision)
			}
		}
	}
	total.mu.Lock()
	defer total.mu.Unlock()
	total.turns, total.doubts = total.turns+r.turns, total.doubts+r.doubts
	total.fenced, total.expiries = total.fenced+r.fenced, total.expiries+r.expiries
}

func TestHoldOnARemovedNodeEndsWithItsSession(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		hold := c.lock(c.Node("c"))
		c.done(c.members("a").Remove(c.ctx, "c"))
		<-hold.Context().Done()
		wantError(t, context.Cause(hold.Context()), lease.ErrSessionLost)
	})
}
