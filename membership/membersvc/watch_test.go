package membersvc

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/membership"
)

// reader follows a stream until the test ends.
type reader struct {
	mu    sync.Mutex
	lines []string
}

func read[T any](t *testing.T, stream iter.Seq2[T, error], tell func(T) string) *reader {
	t.Helper()
	r := &reader{}
	var reading sync.WaitGroup
	t.Cleanup(reading.Wait)
	reading.Go(func() {
		for item, err := range stream {
			if err != nil {
				if t.Context().Err() == nil {
					t.Error(err)
				}
				return
			}
			line := tell(item)
			r.mu.Lock()
			r.lines = append(r.lines, line)
			r.mu.Unlock()
		}
	})
	synctest.Wait()
	return r
}

// expect checks what has been read since the last call.
func (r *reader) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.lines, want) {
		t.Errorf("read\n%s\nwant\n%s", strings.Join(r.lines, "\n"), strings.Join(want, "\n"))
	}
	r.lines = nil
}

func tellEvent(e membership.Event) string {
	switch e.Type {
	case membership.EventRoster:
		return fmt.Sprintf("roster of %d, wanting %d", len(e.Roster.Members), len(e.Roster.Goal))
	case membership.EventGoal:
		return fmt.Sprint("goal ", e.Roster.Goal)
	case membership.EventLeader:
		return "leader " + e.Roster.Leader
	case membership.EventJoint:
		return fmt.Sprint("joint ", e.Roster.Joint)
	case membership.EventHealth:
		return fmt.Sprint("health ", e.Member.Name, " ", e.Member.Healthy)
	default:
		return fmt.Sprint(e.Type, " ", e.Member.Name, " ", e.Member.Role)
	}
}

// fragile interrupts every stream after its first message.
type fragile struct {
	rsm.Conn
	t        *testing.T
	anywhere bool
}

func (f fragile) Watch(ctx context.Context, w rsm.Watch) iter.Seq2[[]byte, error] {
	if w.Anywhere != f.anywhere {
		f.t.Errorf("Anywhere is %t", w.Anywhere)
	}
	return func(yield func([]byte, error) bool) {
		for body, err := range f.Conn.Watch(ctx, w) {
			if !yield(body, err) {
				return
			}
			break
		}
		if f.anywhere {
			// An operation's stream always has a first message ready.
			time.Sleep(time.Second)
		}
		yield(nil, rsm.ErrInterrupted)
	}
}

func TestWatchTellsEveryChangeInOrderAcrossInterruptions(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, "a", "b")
		readers := []*reader{
			read(t, c.Watch(t.Context()), tellEvent),
			read(t, NewManager(fragile{c.conn, t, false}).Watch(t.Context()), tellEvent),
		}
		c.started(c.Replace(t.Context(), "b", "c"))
		c.must(c.join("c"))
		c.run()
		time.Sleep(healthDebounce)
		synctest.Wait()
		c.elect(3)
		for _, r := range readers {
			r.expect(t, "roster of 2, wanting 2",
				"goal [{a voter []} {b none [c]} {c voter []}]",
				"joined c learner",
				"changed c voter", "joint true", "goal [{a voter []} {b none []} {c voter []}]",
				"changed b learner", "joint false",
				"left b learner", "goal [{a voter []} {c voter []}]",
				"health c true",
				"leader c")
		}
	})
}

func TestWatchPassesOverBriefLapsesOfHealth(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, "a", "b", "c")
		r := read(t, c.Watch(t.Context()), tellEvent)
		c.ail(2, ailment{down: true})
		time.Sleep(healthDebounce - time.Millisecond)
		c.ail(2, ailment{})
		c.ail(3, ailment{down: true})
		time.Sleep(time.Minute)
		r.expect(t, "roster of 3, wanting 3", "health c false")

		c.elect(0)
		time.Sleep(time.Minute)
		r.expect(t, "leader ")
	})
}

func TestSlowWatcherHoldsNobodyUpAndGetsTheRosterAgain(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c, wake := newCluster(t, "a"), make(chan struct{})
		r := read(t, c.Watch(t.Context()), func(e membership.Event) string { <-wake; return tellEvent(e) })
		for range maxHistory {
			c.started(c.Add(t.Context(), "b"))
			c.started(c.Remove(t.Context(), "b"))
		}
		c.started(c.Add(t.Context(), "c"))
		close(wake)
		r.expect(t, "roster of 1, wanting 1", "roster of 1, wanting 2")
		if len(c.service.history) != maxHistory {
			t.Errorf("%d states are kept", len(c.service.history))
		}
	})
}

func TestWatcherGetsTheRosterAgainAfterASnapshot(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c, other := newCluster(t, "a"), newCluster(t, "a", "b", "c")
		r := read(t, c.Watch(t.Context()), tellEvent)
		c.must(c.service.Load(rsm.NewView(&rsmtest.State{}, rsm.Membership, 0)))
		r.expect(t, "roster of 1, wanting 1")
		if view, _ := c.service.Roster(); view.Version() != 0 || view.Judge(c.disks["a"]).Waiting == "" {
			t.Error("the old state outlived an empty one")
		}
		c.must(c.service.Load(rsm.NewView(other.log.State(), rsm.Membership, 0)))
		r.expect(t, "roster of 3, wanting 3")
	})
}

func TestOperationShowsEachBlockerThatLasts(t *testing.T) {
	for _, interrupted := range []bool{false, true} {
		bubble.Run(t, func(t *testing.T) {
			c := newCluster(t, "a")
			m := c.Manager
			if interrupted {
				m = NewManager(fragile{c.conn, t, true})
			}
			r := read(t, c.started(m.Add(t.Context(), "b")).Watch(t.Context()), func(s membership.Status) string {
				text, _, _ := strings.Cut(tellStatus(s), " (")
				return text
			})
			c.must(c.join("b"))
			c.ail(2, ailment{down: true})
			c.run()
			time.Sleep(blockerDebounce - time.Millisecond)
			c.ail(2, ailment{lagging: true})
			time.Sleep(time.Minute)
			c.elect(0)
			time.Sleep(time.Minute)
			c.elect(1)
			c.ail(2, ailment{})
			c.run()
			time.Sleep(time.Minute)
			r.expect(t, `waiting for "b" to join`, `waiting for "b" to catch up with the log`,
				`waiting for a leader, which takes a majority of the voters "a"`, "done")
		})
	}
}
