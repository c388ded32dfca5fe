package raftnodetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

// roundTrip is the time between any two hosts and back, after [links.spreadOut].
const roundTrip = 40 * time.Millisecond

// spreadOut delays every link, and waits until the nodes have measured that.
func (l links) spreadOut() {
	for _, name := range l.Running() {
		l.Delay(name, (roundTrip-time.Millisecond)/2) // The network adds half a millisecond.
	}
	time.Sleep(5 * time.Second)
}

// slowest makes calls that begin at different times within two round trips, and returns how many round
// trips the slowest took.
func (l links) slowest(call func(context.Context) error) float64 {
	took := make([]time.Duration, 100)
	var callers sync.WaitGroup
	for i := range took {
		callers.Go(func() {
			time.Sleep(2 * roundTrip * time.Duration(i) / time.Duration(len(took)))
			began := time.Now()
			if err := call(l.t.Context()); err != nil {
				l.t.Error(err)
			}
			took[i] = time.Since(began)
		})
	}
	callers.Wait()
	return float64(slices.Max(took)) / float64(roundTrip)
}

func TestCallsOverASlowLinkDoNotWaitForEachOther(t *testing.T) {
	runLinks(t, threeHosts, func(t *testing.T, l links) {
		l.spreadOut()
		for host, least := range map[string]float64{"a": 1, "b": 2} {
			store := l.Node(host).KV()
			puts := l.slowest(func(ctx context.Context) error {
				_, err := store.Put(ctx, "k", nil)
				return err
			})
			gets := l.slowest(func(ctx context.Context) error {
				_, err := store.Get(ctx, "k")
				return err
			})
			if min(puts, gets) < least || max(puts, gets) > least+0.1 {
				t.Errorf("at %s, a put takes up to %.2f round trips and a get %.2f, want just over %v", host, puts, gets, least)
			}
		}
	})
}

func TestExpiryOverASlowLinkDoesNotWaitForEachBatch(t *testing.T) {
	runLinks(t, threeHosts, func(t *testing.T, l links) {
		const leases, keysEach, ttl = 24, 40, 10 * time.Second // Each lease fills a batch.
		ctx, node := t.Context(), l.Node("a")
		granted := sure(node.Leases().GrantMany(ctx, slices.Repeat([]time.Duration{ttl}, leases)))
		due := time.Now().Add(ttl)
		for _, held := range granted {
			var puts []kv.Op
			for i := range keysEach {
				puts = append(puts, kv.Put{Key: fmt.Sprint(held.ID, "/", i), Lease: held.ID})
			}
			sure(node.KV().Txn(ctx, kv.Txn{Then: puts}))
		}
		l.spreadOut()
		time.Sleep(time.Until(due) + 4*roundTrip)
		if s := node.Status(); s.ReapedLeases != leases {
			t.Errorf("%d of %d leases have ended four round trips after their deadline", s.ReapedLeases, leases)
		}
	})
}

func TestEntriesInFlightFollowTheLinkAndAreBounded(t *testing.T) {
	runLinks(t, threeHosts, func(t *testing.T, l links) {
		// appended returns how many entries the leader appends while none can commit.
		appended := func(puts, size int) uint64 {
			node := l.Node("a")
			before := node.Status().Commit
			l.Isolate("a")
			var callers sync.WaitGroup
			for range puts {
				callers.Go(func() { l.put(node.KV(), size, fiveTimeouts) })
				time.Sleep(2 * time.Millisecond)
			}
			l.Heal()
			callers.Wait()
			return node.Status().Commit - before
		}
		if n := appended(100, 1); n != 3 {
			t.Errorf("on a fast network, 100 puts took %d entries, want 2 and one for the rest", n)
		}
		l.spreadOut()
		if n := appended(100, 1); n != 65 {
			t.Errorf("on a slow link, 100 puts took %d entries, want 64 and one for the rest", n)
		}
	})
}

func TestSilentLeaderIsReplacedJustAfterAnElectionTimeout(t *testing.T) {
	for _, slow := range []bool{false, true} {
		t.Run(fmt.Sprint("slow link ", slow), func(t *testing.T) {
			runLinks(t, threeHosts, func(t *testing.T, l links) {
				limit := 1050 * time.Millisecond
				random := rand.New(rand.NewPCG(1, 0))
				for range 4 {
					if l.Heal(); slow {
						l.spreadOut()
						limit = time.Second + 7*roundTrip
					}
					time.Sleep(time.Second + time.Duration(random.Int64N(int64(time.Second))))
					before := l.Node("a").Status()
					writer := l.Node(threeHosts[(slices.Index(threeHosts, before.Leader)+1)%3])
					l.put(l.Node(before.Leader).KV(), 1, time.Second)
					time.Sleep(time.Millisecond)
					began := time.Now()
					l.Isolate(before.Leader)
					time.Sleep(time.Second - roundTrip)
					wantLeader(t, writer, before)
					l.put(writer.KV(), 1, fiveTimeouts)
					if gap, term := time.Since(began), writer.Status().Term; gap > limit || term != before.Term+1 {
						t.Errorf("writes resumed after %v, and the term went from %d to %d", gap, before.Term, term)
					}
				}
			})
		})
	}
}

func wantLeader(t *testing.T, node *raftnode.Node, want raftnode.Status) {
	t.Helper()
	if s := node.Status(); s.Leader != want.Leader || s.Term != want.Term {
		t.Errorf("%q leads in term %d, want %q in term %d", s.Leader, s.Term, want.Leader, want.Term)
	}
}

// The silences begin at every phase of the followers' ticks.
func TestLeaderThatIsHeardWithinAnElectionTimeoutIsKept(t *testing.T) {
	runLinks(t, threeHosts, func(t *testing.T, l links) {
		before := l.Node("a").Status()
		for range 10 {
			time.Sleep(1020 * time.Millisecond)
			l.put(l.Node("a").KV(), 1, time.Second)
			l.Cut("a", "b")
			l.Cut("a", "c")
			time.Sleep(990 * time.Millisecond)
			wantLeader(t, l.Node("b"), before)
			wantLeader(t, l.Node("c"), before)
			l.Heal()
		}
	})
}
