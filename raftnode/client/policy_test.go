package client

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

func TestObserversThatLoseABusyServerReturnSpreadOut(t *testing.T) {
	t.Run("killed", func(t *testing.T) { loseBusyServer(t, func(*Client) {}) })
	t.Run("closed", func(t *testing.T) {
		loseBusyServer(t, func(c *Client) {
			r, _ := c.tracker.pick(false)
			c.tracker.abandon(r, rsm.ErrClosed) // Its stream would end with this error.
		})
	})
}

func loseBusyServer(t *testing.T, warn func(*Client)) {
	inWorld(t, func(t *testing.T, w *world) {
		const n = 60
		backend, both := w.backed(), roster(1, "a", "b")
		a := w.serve("a", backend, both, func(f *fake) { f.beacon.Followers = 5000 })
		w.serve("b", backend, both)
		// When the server dies, the first half are about to renew, and the rest have just renewed.
		var observers []*Client
		for i := range n {
			if i == n/2 {
				time.Sleep(defaultTTL * 32 / 100)
			}
			c, _ := w.connect(Config{Name: fmt.Sprint("o", i)}, "a")
			if err := c.Ready(w.within(time.Second)); err != nil {
				t.Fatal(err)
			}
			observers = append(observers, c)
		}
		_, plain := w.connect(Config{}, "a")
		w.servedBy(plain, "a", time.Millisecond)

		for _, c := range observers {
			warn(c)
		}
		a.kill()
		w.servedBy(plain, "b", time.Millisecond)
		back := func(observers []*Client) int {
			return len(slices.DeleteFunc(slices.Clone(observers), func(c *Client) bool { return c.Status().Stale }))
		}
		time.Sleep(defaultTTL / 10)
		if got := back(observers[:n/2]); got == 0 || got == n/2 {
			t.Errorf("%d of the %d in a hurry are back half way", got, n/2)
		}
		time.Sleep(defaultTTL * 12 / 100)
		if hurried, others := back(observers[:n/2]), back(observers[n/2:]); hurried != n/2 || others != 0 {
			t.Errorf("soon after a fifth of the TTL, %d in a hurry are back and %d others; want %d and 0", hurried, others, n/2)
		}
		time.Sleep(defaultTTL*38/100 + time.Millisecond)
		if got := back(observers); got != n {
			t.Errorf("%d of %d are back in three fifths of the TTL", got, n)
		}
	})
}

func TestObserverStaysWithASlowServerOnlyWhileItAnswersOthers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		backend, both := w.backed(), roster(1, "a", "b")
		answered := func(ago time.Duration) func(*fake) { return func(f *fake) { f.beacon.AnsweredAgo = int64(ago) } }
		a := w.serve("a", backend, both, answered(time.Millisecond))
		w.serve("b", backend, both)
		c, _ := w.connect(Config{Name: "o", TTL: time.Minute}, "a")
		if err := c.Ready(w.within(time.Second)); err != nil {
			t.Fatal(err)
		}
		a.change(stuck)
		time.Sleep(30 * time.Second)
		if v := c.Status(); v.Server != "a:7400" {
			t.Fatalf("it has left a busy server for %q", v.Server)
		}
		a.change(answered(time.Minute))
		time.Sleep(7 * time.Second)
		if v := c.Status(); v.Server != "b:7400" {
			t.Fatalf("it follows %q, though that answers no one", v.Server)
		}
	})
}

// busy gives a server 5,000 clients, one of which it has just answered.
func busy(f *fake) {
	f.beacon.Followers, f.beacon.Interval, f.beacon.AnsweredAgo = 5000, int64(defaultTTL/2), 1
}

// observerOfBusyServer returns an observer that has just joined at a, of two busy servers.
func observerOfBusyServer(t *testing.T, w *world) (c *Client, a, b *fake) {
	t.Helper()
	backend, both := w.backed(), roster(1, "a", "b")
	a, b = w.serve("a", backend, both, busy), w.serve("b", backend, both, busy)
	c, _ = w.connect(Config{Name: "o"}, "a")
	if err := c.Ready(w.within(time.Second)); err != nil {
		t.Fatal(err)
	}
	return c, a, b
}

func TestBusyServerIsLeftWithinTheTTLButNotForOneLateBeacon(t *testing.T) {
	const renewal = defaultTTL / 3
	for name, test := range map[string]struct {
		// After the join, the server works for the first period, and blocks all calls for the
		// second. Then its beacons stop too.
		well, stuck time.Duration
		// The client must keep the server for this much longer, and have left it a second later.
		kept time.Duration
	}{
		"just come to":     {0, 0, defaultTTL * 85 / 100},
		"answering others": {3*renewal + time.Second, renewal + time.Second, defaultTTL * 85 / 100},
		"simply hung":      {3*renewal + time.Second, 0, defaultTTL * 65 / 100},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				c, a, _ := observerOfBusyServer(t, w)
				time.Sleep(test.well)
				a.change(stuck)
				time.Sleep(test.stuck)
				a.change(silent)
				time.Sleep(test.kept)
				if n := w.dialCount(); n != 1 {
					t.Errorf("%d dials while the server may only be slow", n)
				}
				time.Sleep(time.Second)
				if v := c.Status(); v.Server != "b:7400" {
					t.Errorf("it follows %q, which has hung", v.Server)
				}
			})
		})
	}
}

func TestLastObserverToLeaveADrainingServerWaitsOnOneSlowServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, a, b := observerOfBusyServer(t, w)
		w.serve("c", silent)
		b.change(silent)
		a.change(roster(2, "a", "b", "c"), unfit(errDraining), func(f *fake) { f.beacon.Followers = 1 })
		time.Sleep(defaultTTL/2 - time.Millisecond)
		if n := w.dialCount() - 1; n != 1 {
			t.Errorf("%d dials within half the TTL, want 1", n)
		}
		time.Sleep(2 * time.Millisecond)
		if n := w.dialCount() - 1; n != 2 {
			t.Errorf("%d dials after half the TTL, want 2", n)
		}
	})
}

func TestServerThatFailedLongAgoIsNoLongerPassedOver(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		a, b := w.serve("a"), w.serve("b")
		w.serve("c")
		_, conn := w.connect(Config{}, "a", "b", "c")
		w.servedBy(conn, "a", time.Millisecond)
		a.kill()
		w.servedBy(conn, "b", time.Millisecond)
		w.serve("a")
		time.Sleep(forgetFailuresAfter)
		b.kill()
		w.servedBy(conn, "a", time.Millisecond)
	})
}

func TestStreamsOfBeaconsPastAConnectionsLimitAreRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serve("a")
		conn, err := transport.Network{Dial: w.dial, Insecure: true}.Connect(t.Context(), "a:7400")
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		for i := range 1001 {
			next, stop := iter.Pull2(conn.Follow(t.Context(), &wire.FollowRequest{}))
			defer stop()
			beacon, err, _ := next()
			if refused := errors.Is(rsm.DecodeError(beacon.GetUnfit()), ErrLimit); err != nil || refused != (i == 1000) {
				t.Fatalf("stream %d began with %v, %v", i, beacon, err)
			}
		}
	})
}
