package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/servetest"
)

var founders = []string{"a", "b", "c"}

const (
	sessionSeconds = 10
	accounts       = 4
)

func connect(t *testing.T, endpoints []string) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop()})
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// follower returns a founder that does not lead.
func follower(c *servetest.Cluster) string {
	return founders[(slices.Index(founders, c.Leader())+1)%len(founders)]
}

// recipes uses the concurrency package from several sessions at once.
type recipes struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // It is the test's.
	// holders and leaders count the sessions that believe they have the mutex, or have won the election.
	holders, leaders atomic.Int32
	// These count the rounds that are complete.
	locks, terms, transfers atomic.Int64
}

func TestConcurrencyRecipesHoldThroughChangesOfLeader(t *testing.T) {
	t.Parallel()
	c := servetest.Found(t, quorate, founders...)
	ctx, cancel := context.WithTimeout(t.Context(), 3*servetest.Patience)
	r, client := &recipes{t: t, ctx: ctx}, connect(t, c.Endpoints(founders...))
	var (
		workers  sync.WaitGroup
		stopping atomic.Bool
		sessions []*concurrency.Session
	)
	defer workers.Wait()
	defer cancel()
	first, err := client.Put(ctx, "count", "0")
	check(t, err)
	counts := client.Watch(ctx, "count", clientv3.WithRev(first.Header.Revision))
	for range 3 {
		session, err := concurrency.NewSession(connect(t, c.Endpoints(founders...)), concurrency.WithTTL(sessionSeconds))
		check(t, err)
		sessions = append(sessions, session)
		for _, round := range []func(*concurrency.Session){r.lock, r.elect, r.transfer} {
			workers.Go(func() {
				for !stopping.Load() && ctx.Err() == nil && !t.Failed() {
					round(session)
				}
			})
		}
	}
	unrenewed, err := client.Grant(ctx, sessionSeconds)
	check(t, err)
	_, err = client.Put(ctx, "unrenewed", "", clientv3.WithLease(unrenewed.ID))
	check(t, err)

	r.awaitRounds()
	c.Run("transfer", follower(c))
	r.awaitRounds()
	stopped := c.Leader()
	c.Stop(stopped)
	r.awaitRounds()
	c.Start(stopped)
	c.Run("transfer", stopped) // It has caught up, and the clients may have connected again.
	r.awaitRounds()
	c.Kill(c.Leader())
	r.awaitRounds()
	stopping.Store(true)
	workers.Wait()

	r.wantEveryCount(counts)
	r.transfer(sessions[0])
	for response := range client.Watch(ctx, "unrenewed", clientv3.WithRev(first.Header.Revision), clientv3.WithFilterPut()) {
		check(t, response.Err())
		break
	}
	check(t, ctx.Err())
	for _, session := range sessions {
		left, err := client.TimeToLive(ctx, session.Lease())
		if check(t, err); left.TTL <= 0 || session.Ctx().Err() != nil {
			t.Errorf("a session has not outlived a later lease of its TTL: %d s are left, and its context has %v", left.TTL, session.Ctx().Err())
		}
	}
	t.Logf("%d locks, %d terms and %d transfers", r.locks.Load(), r.terms.Load(), r.transfers.Load())
}

// awaitRounds waits until each recipe has completed some more rounds.
func (r *recipes) awaitRounds() {
	r.t.Helper()
	counters := []*atomic.Int64{&r.locks, &r.terms, &r.transfers}
	var goals []int64
	for _, counter := range counters {
		goals = append(goals, counter.Load()+15)
	}
	servetest.Eventually(r.t, "the recipes make progress", func() error {
		for i, counter := range counters {
			if n := counter.Load(); n < goals[i] && !r.t.Failed() {
				return fmt.Errorf("recipe %d has had %d rounds of %d", i, n, goals[i])
			}
		}
		return nil
	})
}

// persist repeats a call for as long as it fails in a way that losing a server explains.
func (r *recipes) persist(call func() error) {
	for {
		err := call()
		if err == nil || r.ctx.Err() != nil {
			return
		}
		known, _ := errors.AsType[rpctypes.EtcdError](err)
		if status.Code(err) != codes.Unavailable && known.Code() != codes.Unavailable && !errors.Is(err, rpctypes.ErrTimeout) {
			r.t.Errorf("an error that a change of leader should not cause: %v", err)
			return
		}
	}
}

// alone runs work, and fails the test if another session is counted meanwhile.
func (r *recipes) alone(count *atomic.Int32, what string, work func()) {
	if count.Add(1) > 1 && r.ctx.Err() == nil {
		r.t.Errorf("two sessions %s", what)
	}
	work()
	count.Add(-1)
}

// lock adds one to a count, with a read and a write that only the mutex keeps together.
func (r *recipes) lock(s *concurrency.Session) {
	mutex := concurrency.NewMutex(s, "mutex")
	r.persist(func() error { return mutex.Lock(r.ctx) })
	r.alone(&r.holders, "hold the mutex", func() {
		var n int
		r.persist(func() error {
			found, err := s.Client().Get(r.ctx, "count")
			if err == nil {
				n, err = strconv.Atoi(string(found.Kvs[0].Value))
			}
			return err
		})
		r.persist(func() error {
			_, err := s.Client().Put(r.ctx, "count", strconv.Itoa(n+1))
			return err
		})
	})
	r.persist(func() error { return mutex.Unlock(r.ctx) })
	r.locks.Add(1)
}

// wantEveryCount checks that a watch has had each write of the count, and that each lock has added one.
func (r *recipes) wantEveryCount(counts clientv3.WatchChan) {
	r.t.Helper()
	var version, count int64
	for response := range counts {
		check(r.t, response.Err())
		for _, event := range response.Events {
			// A write whose outcome was unknown may have been made twice.
			n, err := strconv.ParseInt(string(event.Kv.Value), 10, 64)
			if version++; err != nil || event.Kv.Version != version || n != count && n != count+1 {
				r.t.Fatalf("after the count %d, version %d is %v", count, version, event.Kv)
			}
			if count = n; count == r.locks.Load() {
				return
			}
		}
	}
	r.t.Fatalf("the watch has ended at the count %d, after %d locks", count, r.locks.Load())
}

// elect wins the election, changes its value, and resigns.
func (r *recipes) elect(s *concurrency.Session) {
	election, value := concurrency.NewElection(s, "election"), fmt.Sprint(rand.Uint64())
	r.persist(func() error { return election.Campaign(r.ctx, "new") })
	r.alone(&r.leaders, "lead", func() {
		r.persist(func() error { return election.Proclaim(r.ctx, value) })
		r.persist(func() error {
			leader, err := election.Leader(r.ctx)
			if err == nil && string(leader.Kvs[0].Value) != value {
				return fmt.Errorf("the winner has proclaimed %s, and the leader is %v", value, leader.Kvs[0])
			}
			return err
		})
	})
	key, revision := election.Key(), election.Rev()
	// An election forgets its key when it resigns, even if that fails.
	r.persist(func() error { return concurrency.ResumeElection(s, "election", key, revision).Resign(r.ctx) })
	r.terms.Add(1)
}

// transfer moves an amount between two accounts, whose balances must add up to zero with the others'.
func (r *recipes) transfer(s *concurrency.Session) {
	balance := func(stm concurrency.STM, account int) int {
		n, _ := strconv.Atoi(stm.Get(fmt.Sprint("account/", account)))
		return n
	}
	r.persist(func() error {
		_, err := concurrency.NewSTM(s.Client(), func(stm concurrency.STM) error {
			order, amount := rand.Perm(accounts), 1+rand.IntN(100)
			stm.Put(fmt.Sprint("account/", order[0]), strconv.Itoa(balance(stm, order[0])-amount))
			stm.Put(fmt.Sprint("account/", order[1]), strconv.Itoa(balance(stm, order[1])+amount))
			return nil
		}, concurrency.WithAbortContext(r.ctx))
		return err
	})
	r.persist(func() error {
		var sum int
		_, err := concurrency.NewSTM(s.Client(), func(stm concurrency.STM) error {
			sum = 0
			for account := range accounts {
				sum += balance(stm, account)
			}
			return nil
		}, concurrency.WithAbortContext(r.ctx))
		if err == nil && sum != 0 {
			return fmt.Errorf("the balances add up to %d", sum)
		}
		return err
	})
	r.transfers.Add(1)
}
