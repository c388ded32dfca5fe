package lock_test

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/lease/lock"
)

// metered is a connection that counts the answers and the watches' messages that it carries.
type metered struct {
	rsm.Conn
	messages, bytes atomic.Int64
}

func (m *metered) count(message []byte, err error) ([]byte, error) {
	m.messages.Add(1)
	m.bytes.Add(int64(len(message)))
	return message, err
}

func (m *metered) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	return m.count(m.Conn.Query(ctx, query))
}

func (m *metered) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		m.Conn.Watch(ctx, watch)(func(message []byte, err error) bool { return yield(m.count(message, err)) })
	}
}

// released is a connection to a v0.1.0 server, which refuses the fields that it does not know.
type released struct{ rsm.Conn }

func (r released) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	if q := new(wire.KVQuery); proto.Unmarshal(query.Body, q) != nil || q.GetFront() > 0 || len(q.GetPlaceOf()) > 0 {
		return nil, rsm.UnknownForm("kv query")
	}
	return r.Conn.Query(ctx, query)
}

func (r released) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	if w := new(wire.KVWatch); proto.Unmarshal(watch.Body, w) != nil || w.GetQueued() {
		return func(yield func([]byte, error) bool) { yield(nil, rsm.UnknownForm("kv watch")) }
	}
	return r.Conn.Watch(ctx, watch)
}

// campaign enters n candidates in order, taking the elections in turn. The value of each is its
// number. The channel gets each leadership as it is won.
func (w *world) campaign(n int, elections ...*lock.Election) <-chan *lock.Leadership {
	won, s := make(chan *lock.Leadership, n), w.session()
	for i := range n {
		go func() {
			if l, err := elections[i%len(elections)].Campaign(w.t.Context(), s, []byte(strconv.Itoa(i))); err == nil {
				won <- l
			}
		}()
		synctest.Wait()
	}
	return won
}

// observe returns the latest leader that an observer of the election has been told of.
func (w *world) observe(election *lock.Election) *atomic.Pointer[lock.Leader] {
	var seen atomic.Pointer[lock.Leader]
	go func() {
		for leader, err := range election.Watch(w.t.Context()) {
			if err == nil {
				seen.Store(&leader)
			}
		}
	}()
	synctest.Wait()
	return &seen
}

// wantOnlyLeader checks that the candidate with the given number leads alone, as all agree.
func (w *world) wantOnlyLeader(number int, won <-chan *lock.Leadership, election *lock.Election, seen *atomic.Pointer[lock.Leader]) *lock.Leadership {
	w.t.Helper()
	if synctest.Wait(); len(won) != 1 {
		w.t.Fatalf("%d candidates lead in turn %d", len(won), number)
	}
	leadership := <-won
	asked, err := election.Leader(w.t.Context())
	must(w.t, err)
	if string(asked.Value) != strconv.Itoa(number) || asked.Token != leadership.Fence().Token || fmt.Sprint(*seen.Load()) != fmt.Sprint(asked) {
		w.t.Fatalf("in turn %d the token is %d, the leader is %+v, and the observer saw %+v", number, leadership.Fence().Token, asked, *seen.Load())
	}
	return leadership
}

func TestContenderCostsTheSameInAQueueOfAnyLength(t *testing.T) {
	type cost struct{ messages, bytes int64 }
	measure := func(n int) map[string]cost {
		costs := map[string]cost{}
		run(t, func(t *testing.T, w *world) {
			conn := &metered{Conn: w}
			record := func(phase string, per int) {
				synctest.Wait()
				costs[phase] = cost{conn.messages.Swap(0) / int64(per), conn.bytes.Swap(0) / int64(per)}
			}
			election := lock.NewElection(kvsvc.NewManager(conn), "e")
			won := w.campaign(n, election)
			record("joining", n)
			seen := w.observe(election)
			record("observing", 1)
			for range 5 {
				_, err := w.keys.Put(t.Context(), "other", nil)
				must(t, err)
				time.Sleep(time.Second)
			}
			record("waiting", 1)
			for i := range 10 {
				must(t, w.wantOnlyLeader(i, won, election, seen).Resign(t.Context()))
			}
			record("handing over", 10)
		})
		return costs
	}
	short, long := measure(100), measure(1000)
	for phase, few := range short {
		if many := long[phase]; many.messages > few.messages || many.bytes > few.bytes*5/4 {
			t.Errorf("%s costs %+v among 100 contenders, and %+v among 1,000", phase, few, many)
		}
	}
}

func TestCandidatesOnOldAndNewServersLeadOneAtATimeInOrder(t *testing.T) {
	for _, observed := range []int{0, 1} {
		run(t, func(t *testing.T, w *world) {
			elections := []*lock.Election{lock.NewElection(w.keys, "e"), lock.NewElection(kvsvc.NewManager(released{w}), "e")}
			seen := w.observe(elections[observed])
			const n = 70 // The queue grows past what an observer keeps track of, and shrinks again.
			won := w.campaign(n, elections...)
			for i := range n {
				must(t, w.wantOnlyLeader(i, won, elections[observed], seen).Resign(t.Context()))
			}
			if synctest.Wait(); seen.Load().Token != 0 {
				t.Fatalf("with no candidate left, the observer saw %+v", *seen.Load())
			}
		})
	}
}

func TestQueueIsInOrderOfRevisionAfterARestartAndAnOverwrite(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		put := func(name string, size int) {
			_, err := w.keys.Put(t.Context(), "quorate/election/e/"+name, append([]byte(name), make([]byte, size)...))
			must(t, err)
		}
		for _, name := range []string{"d", "a", "e", "c", "b"} {
			put(name, kv.MaxValueBytes-1) // They do not fit in one page.
		}
		leases := leasesvc.New()
		must(t, w.Restart(map[rsm.ServiceID]rsm.Service{rsm.Leases: leases, rsm.KV: kvsvc.New(leases)}))
		put("a", 0)
		election := lock.NewElection(w.keys, "e")
		seen := w.observe(election)
		for _, want := range []string{"d", "e", "c", "b", "a"} {
			synctest.Wait()
			leader, err := election.Leader(t.Context())
			if must(t, err); string(leader.Value[:1]) != want || seen.Load().Token != leader.Token {
				t.Fatalf("the leader is %.1s at %d, and the observer saw %d; want %s", leader.Value, leader.Token, seen.Load().Token, want)
			}
			_, err = w.keys.Delete(t.Context(), "quorate/election/e/"+want)
			must(t, err)
		}
	})
}
