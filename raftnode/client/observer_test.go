package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership/membersvc"
)

// backed returns an option that backs a fake server with real membership and lease services. All
// servers that get the option share the same services.
func (w *world) backed() func(*fake) {
	leases := leasesvc.New()
	log, err := rsmtest.New(map[rsm.ServiceID]rsm.Service{rsm.Leases: leases, rsm.Membership: membersvc.New(nil, leases, nil)})
	if err != nil {
		w.t.Fatal(err)
	}
	return func(f *fake) { f.backend = log }
}

// wrongAnswers are the ways in which one server can be wrong, given the version of
// the true roster.
func wrongAnswers(version uint64) [][]func(*fake) {
	return [][]func(*fake){
		{roster(version + 1000)},
		{roster(version-1, "liar", "gone")},
		{roster(version+1000, "liar")},
		{roster(version+1000, "127.0.0.1", "elsewhere")},
		{of(cluster("prod", 2, 1)), roster(version+1000, "liar")},
		{of(cluster("test", 3, 1)), roster(version+1000, "liar")},
		{of(cluster("prod", 1, 2)), roster(version+1000, "liar")},
		{of(nil), roster(0), stateless},
		{silent, stuck},
		{stuck},
		{failing(errWaiting)},
		{unfit(errLeaderless)},
	}
}

func TestNoAnswerOfOneServerCutsAnObserverOff(t *testing.T) {
	for range 12 {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) { misleadObservers(t, w, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

// misleadObservers has one server give every wrong answer in turn. Meanwhile the other servers
// restart, which makes the observers connect to it.
func misleadObservers(t *testing.T, w *world, random *rand.Rand) {
	const version = 5
	backend, truth := w.backed(), roster(version, "liar", "a", "b")
	servers := map[string]*fake{}
	for _, host := range []string{"liar", "a", "b"} {
		servers[host] = w.serve(host, backend, truth)
	}
	sessions := map[*Client]*lease.Session{}
	for i, seeds := range [][]string{{"liar"}, {"liar", "a"}, {"b", "a", "liar"}} {
		c, _ := w.connect(Config{Name: fmt.Sprint("o", i), FollowNewCluster: random.IntN(2) == 0}, seeds...)
		session, err := c.Session(w.within(time.Second))
		if err != nil {
			t.Fatal(err)
		}
		sessions[c] = session
	}

	answers := wrongAnswers(version)
	for _, n := range random.Perm(len(answers)) {
		if random.IntN(2) == 0 {
			servers["liar"].kill()
			servers["liar"] = w.serve("liar", backend, truth)
		}
		servers["liar"].change(of(cluster("prod", 1, 1)), unfit(nil), behaving(nil), func(f *fake) { f.silent = false })
		time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
		servers["liar"].change(answers[n]...)
		host := []string{"a", "b"}[random.IntN(2)]
		servers[host].kill()
		time.Sleep(time.Duration(random.IntN(8000)) * time.Millisecond)
		servers[host] = w.serve(host, backend, truth)
		time.Sleep(4 * time.Second)

		for c, session := range sessions {
			if v := c.Status(); session.State() != lease.Live || v.ClusterID != clusterID(cluster("prod", 1, 1)) || v.Epoch != 1 {
				t.Fatalf("after wrong answer %d, %s is %s (%v), with the view %+v", n, c.tracker.config.Name, session.State(), session.Err(), v)
			}
		}
	}
}

// deaf is a backend whose watches send nothing.
type deaf struct{ rsm.Conn }

func (deaf) Watch(ctx context.Context, _ rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		<-ctx.Done()
		yield(nil, ctx.Err())
	}
}

func TestDisplacedProcessCannotRenewThoughItsStreamHasNotToldIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		backend := w.backed()
		w.serve("a", backend, func(f *fake) { f.backend = deaf{f.backend} })
		w.serve("b", backend)
		var sessions []*lease.Session
		for _, host := range []string{"a", "b"} {
			c, _ := w.connect(Config{Name: "o"}, host)
			session, err := c.Session(w.within(5*time.Second + defaultTTL))
			if err != nil {
				t.Fatal(err)
			}
			sessions = append(sessions, session)
		}
		if old, next := sessions[0].State(), sessions[1].State(); old != lease.Lost || next != lease.Live {
			t.Fatalf("a TTL after the handover the old session is %s, and the new one %s", old, next)
		}
	})
}

func TestSeedsOnlyNeverDialsAServerThatItLearnt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		balancer := w.serve("balancer", roster(1, "a"))
		w.serve("a")
		_, conn := w.connect(Config{SeedsOnly: true}, "balancer")
		w.servedBy(conn, "balancer", time.Millisecond)
		balancer.kill()
		if got, err := conn.Query(w.within(5*time.Second), rsm.Query{}); err == nil {
			t.Fatalf("served by %s", got)
		}
		w.serve("balancer")
		w.servedBy(conn, "balancer", longestPause+time.Millisecond)
	})
}

func TestObserverConfigListsEveryFault(t *testing.T) {
	_, err := Connect(t.Context(), Config{
		Seeds: []string{"localhost"}, Name: "a,b", ID: "x", Zone: "\n\x00", TTL: time.Millisecond, PruneAfter: -1,
		Tags: map[string]string{"k": strings.Repeat("v", 4<<10)},
	})
	requireWords(t, err, "comma", "not a UUID", "the zone", "4097 bytes; the limit is 4096", "TTL of 1ms", "pruned")
	if !errors.Is(err, ErrInvalid) || !errors.Is(err, ErrLimit) {
		t.Errorf("%v should be both invalid and past a limit", err)
	}
	_, err = Connect(t.Context(), Config{Seeds: []string{"localhost"}, TTL: time.Second})
	requireWords(t, err, "give it a name")
}

// The fake servers are below protocol 2, so a new process gets the name as soon as the probe has
// gone unanswered.
func TestSuccessorWaitsByItselfWhereTheServersAdmitItEarly(t *testing.T) {
	for _, then := range []string{"resume", "fresh lease", "leave"} {
		t.Run(then, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				backend := w.backed()
				a := w.serve("a", backend)
				w.serve("b", backend)
				first, _ := w.connect(Config{Name: "o"}, "a")
				old, err := first.Session(w.within(time.Second))
				if err != nil {
					t.Fatal(err)
				}
				a.kill()
				second, _ := w.connect(Config{Name: "o", FreshLease: then == "fresh lease"}, "b")
				if err := second.Ready(w.within(time.Until(old.Deadline()) - time.Second)); err == nil {
					t.Error("the successor is ready while the old session is live")
				}
				bystander, _ := w.connect(Config{}, "b")
				if then == "leave" {
					err = second.Leave(w.within(time.Second))
				}
				if _, ended := bystander.Leases().Renew(w.within(time.Second), old.ID()); err != nil || ended != nil {
					t.Fatalf("while the old session is live: %v", errors.Join(err, ended))
				}
				if then == "leave" {
					return
				}
				next, err := second.Session(w.within(defaultTTL))
				if err != nil || (next.ID() == old.ID()) != (then == "resume") {
					t.Fatalf("after the old session on lease %v, the successor has %v, %v", old.ID(), next, err)
				}
			})
		})
	}
}
