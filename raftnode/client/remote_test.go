package client

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport"
)

func requireVerdict(t *testing.T, err, want error) {
	t.Helper()
	for _, verdict := range []error{ErrNotApplied, ErrOutcomeUnknown} {
		wanted := errors.Is(verdict, want)
		if errors.Is(err, verdict) != wanted || !wanted && strings.Contains(err.Error(), verdict.Error()) {
			t.Errorf("the error %q should say %q, and only that", err, want)
		}
	}
}

// departures are the ways in which a server stops serving, with how long the
// client may take to be served by another.
var departures = map[string]struct {
	depart func(*fake)
	limit  time.Duration
}{
	"killed":     {func(f *fake) { f.kill() }, 0},
	"leaderless": {func(f *fake) { f.change(unfit(errLeaderless)) }, 0},
	"removed":    {func(f *fake) { f.change(unfit(errRemoved)) }, 0},
	"silent":     {func(f *fake) { f.change(silent) }, 3 * fakeElectionTimeout / 2},
	"draining":   {func(f *fake) { f.change(unfit(errDraining)) }, 2 * fakeElectionTimeout},
}

func TestWriteInFlightIsSentAgainUnderTheSameKeyAndTime(t *testing.T) {
	for name, d := range departures {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				a, b := w.serve("a", stuck, at(70)), w.serve("b", at(90))
				_, conn := w.connect(Config{Caller: "alice"}, "a", "b")
				time.AfterFunc(time.Millisecond, func() { d.depart(a) })
				if got, err := conn.Propose(w.within(d.limit+2*time.Millisecond), rsm.Command{}); err != nil || string(got) != "b" {
					t.Fatalf("answered by %q, %v", got, err)
				}
				first, second := a.received()[0], b.received()[0]
				if first.Key == "" || second.Key != first.Key || first.KeyTime != 70 || second.KeyTime != 70 || second.Client != "alice" {
					t.Errorf("sent %+v, and then %+v", first, second)
				}
			})
		})
	}
}

// The time lets the cluster refuse a retry that comes after it has forgotten the key.
func TestCallersOwnKeyIsSentAgainWithTheTimeOfTheFirstAttempt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.serve("a", stuck, at(70)), w.serve("b", at(90))
		_, conn := w.connect(Config{}, "a", "b")
		time.AfterFunc(time.Millisecond, a.kill)
		if _, err := conn.Propose(t.Context(), rsm.Command{Key: "mine"}); err != nil {
			t.Fatal(err)
		}
		if first, second := a.received()[0], b.received()[0]; second.Key != "mine" || first.KeyTime != 70 || second.KeyTime != 70 {
			t.Errorf("sent %+v, and then %+v", first, second)
		}
	})
}

func TestOnlyWritesThatNeedAKeyGetOne(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a")
		_, conn := w.connect(Config{}, "a")
		for _, command := range []rsm.Command{{}, {}, {Repeatable: true}, {Key: "mine"}} {
			if _, err := conn.Propose(t.Context(), command); err != nil {
				t.Fatal(err)
			}
		}
		got := a.received()
		if got[0].Key >= got[1].Key || got[0].KeyTime != 1 || got[2].Key != "" || got[3].Key != "mine" || got[3].KeyTime != 1 {
			t.Errorf("sent %+v", got)
		}
	})
}

func TestDrainingServerFinishesItsCallsAndGetsNoMore(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a", behaving(func(context.Context) error {
			time.Sleep(fakeElectionTimeout)
			return nil
		}))
		b := w.serve("b")
		_, conn := w.connect(Config{}, "a", "b")
		answered := make(chan string)
		go func() {
			got, _ := conn.Propose(t.Context(), rsm.Command{})
			answered <- string(got)
		}()
		synctest.Wait()
		a.change(unfit(errDraining))
		synctest.Wait()
		w.servedBy(conn, "b", time.Millisecond)
		if got := <-answered; got != "a" || len(b.received()) > 0 {
			t.Errorf("answered by %q, and b got %v", got, b.received())
		}
	})
}

func TestErrorOfAWriteSpeaksForAllItsAttempts(t *testing.T) {
	errFull := rsm.NewError("full", "full")
	var (
		refused   = rsm.NotApplied(errWaiting)
		lost      = rsm.OutcomeUnknown(rsm.ErrInterrupted)
		rejected  = rsm.Reject(errFull)
		declined  = rsm.NotApplied(errFull)
		forgotten = rsm.Mark(errFull, rsm.ErrOutcomeUnknown)
	)
	for name, c := range map[string]struct {
		first, then    error
		repeatable     bool
		verdict, cause error
	}{
		"refused everywhere":             {refused, refused, false, ErrNotApplied, context.DeadlineExceeded},
		"lost, then refused everywhere":  {lost, refused, false, ErrOutcomeUnknown, context.DeadlineExceeded},
		"refused, then lost":             {refused, lost, false, ErrOutcomeUnknown, context.DeadlineExceeded},
		"refused, then declined":         {refused, declined, false, ErrNotApplied, errFull},
		"lost, then declined":            {lost, declined, false, ErrOutcomeUnknown, errFull},
		"lost, then rejected by key":     {lost, rejected, false, ErrNotApplied, errFull},
		"lost, then rejected, unkeyed":   {lost, rejected, true, ErrOutcomeUnknown, errFull},
		"lost, and the key is forgotten": {lost, forgotten, false, ErrOutcomeUnknown, errFull},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				var a *fake
				a = w.serve("a", behaving(func(context.Context) error {
					a.change(failing(c.then))
					return c.first
				}))
				_, conn := w.connect(Config{}, "a")
				_, err := conn.Propose(w.within(10*time.Second), rsm.Command{Repeatable: c.repeatable})
				requireVerdict(t, err, c.verdict)
				if !errors.Is(err, c.cause) {
					t.Errorf("%v does not match %v", err, c.cause)
				}
				if errors.Is(c.cause, context.DeadlineExceeded) {
					requireWords(t, err, "a:7400 (")
				}
				if n := len(a.received()); n < 2 || n > 30 {
					t.Errorf("%d attempts", n)
				}
			})
		})
	}
}

func TestOversizedCommandIsNotSent(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, conn := w.connect(Config{}, "down")
		_, err := conn.Propose(w.within(time.Second), rsm.Command{Body: make([]byte, rsm.MaxCommandBytes+1)})
		requireVerdict(t, err, ErrNotApplied)
		if !errors.Is(err, ErrLimit) {
			t.Error(err)
		}
	})
}

// watchUntil watches as a manager does, until the named server sends an event.
func watchUntil(ctx context.Context, conn *remote, name string, onEvent func()) (err error) {
	for err = rsm.ErrInterrupted; errors.Is(err, rsm.ErrInterrupted); {
		var event []byte
		for event, err = range conn.Watch(ctx, rsm.Watch{}) {
			if string(event) == name {
				return nil
			}
			if err == nil {
				onEvent()
			}
		}
	}
	return err
}

func TestWatchIsInterruptedAndMoves(t *testing.T) {
	for name, d := range departures {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				a := w.serve("a")
				w.serve("b")
				_, conn := w.connect(Config{}, "a", "b")
				limit := 100 * time.Millisecond
				if name == "silent" {
					limit += d.limit
				}
				if err := watchUntil(w.within(limit), conn, "b", func() { d.depart(a) }); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestWatchDoesNotSpin(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a", failing(rsm.ErrInterrupted))
		_, conn := w.connect(Config{}, "a")
		if err := watchUntil(w.within(time.Second), conn, "b", nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		a.change(func(f *fake) {
			if f.watches < 2 || f.watches > 50 {
				t.Errorf("%d watches in a second", f.watches)
			}
		})
	})
}

func TestWatchPassesOnTheClustersRefusal(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serve("a", failing(rsm.ErrInvalid))
		_, conn := w.connect(Config{}, "a")
		if err := watchUntil(w.within(time.Second), conn, "b", nil); !errors.Is(err, ErrInvalid) {
			t.Error(err)
		}
	})
}

// On a slow link, a beacon can be queued behind megabytes of answers.
func TestServerWhoseAnswersKeepArrivingIsNotTakenForSilent(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a", func(f *fake) { f.name = strings.Repeat("a", transport.MinFlow) })
		_, conn := w.connect(Config{}, "a")
		w.servedBy(conn, a.name, time.Second)
		a.change(silent)
		for range 10 {
			time.Sleep(fakeElectionTimeout)
			w.servedBy(conn, a.name, time.Millisecond)
		}
		if n := w.dialCount(); n != 1 {
			t.Fatalf("%d dials", n)
		}
	})
}
