package client

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// badSeeds starts one server of every kind that cannot serve.
func badSeeds(w *world) []string {
	w.hang()
	w.serve("waiting", unfit(errWaiting), of(nil), stateless)
	w.serve("removed", unfit(errRemoved))
	w.serve("leaderless", unfit(errLeaderless))
	w.serve("foreign", of(cluster("test", 2, 1)))
	w.serve("nameless", of(nil))
	return []string{"down", "hung", "hung.dns", "missing.dns", "waiting", "removed", "leaderless", "foreign", "nameless"}
}

func TestSeedsThatCannotServeArePassedOver(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.serve("good")
		_, conn := w.connect(Config{Cluster: " PROD "}, append(badSeeds(w), "good")...)
		// Only the two that hang cost any time.
		w.servedBy(conn, "good", 2*searchHeadStart+time.Millisecond)
	})
}

func TestGivingUpSaysWhatIsWrongWithEachServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, conn := w.connect(Config{Cluster: "prod"}, badSeeds(w)...)
		_, err := conn.Propose(w.within(time.Second), rsm.Command{})
		requireWords(t, err, "down:7400 (connection refused)", "hung:7400 (it does not answer)", "hung.dns:7400 (it does not answer)",
			"missing.dns:7400 (no such host)", "waiting:7400 (waiting to be added)", "removed:7400 (removed by alice)",
			"leaderless:7400 (no leader is known)", `foreign:7400 (it belongs to the cluster "test", not to "prod")`)
		if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, rsm.ErrRemoved) {
			t.Errorf("%v should match the deadline, and no server's own trouble", err)
		}
		requireVerdict(t, err, ErrNotApplied)
	})
}

func TestServerThatFindsALeaderIsUsedAtOnce(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.serve("a", unfit(errLeaderless))
		b := w.serve("b", unfit(errLeaderless))
		_, conn := w.connect(Config{}, "a", "b")
		time.Sleep(time.Minute)
		b.change(unfit(nil))
		w.servedBy(conn, "b", time.Millisecond)
	})
}

func TestSeedsAreResolvedAnewInEverySearch(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		_, conn := w.connect(Config{}, "app.dns")
		time.Sleep(time.Minute)
		a := w.serve("a", roster(1, "a"))
		w.resolve("app.dns", "down", "a")
		w.servedBy(conn, "a", longestPause+time.Millisecond)

		w.serve("b")
		w.resolve("app.dns", "b")
		a.kill()
		w.servedBy(conn, "b", longestPause)
	})
}

func TestServersAreLearntOnlyForwardsAndNeverAsNone(t *testing.T) {
	for name, lie := range map[string]func(*fake){
		"older": roster(4, "a"), "empty": roster(9), "undiallable": roster(9, "0.0.0.0"),
		"another cluster's": func(f *fake) { of(cluster("prod", 2, 1))(f); roster(9, "a")(f) },
		"another epoch's":   func(f *fake) { of(cluster("prod", 1, 2))(f); roster(9, "a")(f) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(_ *testing.T, w *world) {
				// The list comes only with the first beacon, while a is unfit.
				a := w.serve("a", roster(5, "a", "b"), unfit(errLeaderless))
				_, conn := w.connect(Config{}, "a")
				synctest.Wait()
				a.change(unfit(nil))
				w.servedBy(conn, "a", time.Millisecond)
				w.serve("b")
				a.change(lie)
				synctest.Wait()
				a.kill()
				w.servedBy(conn, "b", time.Millisecond)
			})
		})
	}
}

func TestSeedThatCannotServeLeadsOnlyToServersOfItsOwnCluster(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serve("a", roster(5, "a", "b", "c"), unfit(errLeaderless))
		w.serve("b", of(cluster("prod", 2, 1)))
		_, conn := w.connect(Config{}, "a")
		_, err := conn.Propose(w.within(time.Second), rsm.Command{})
		requireWords(t, err, "b:7400 (it is not in the cluster of the seed that lists it)")
		w.serve("c")
		w.servedBy(conn, "c", longestPause)
	})
}

func TestServersThatOnlyClaimToBeFitCutNoOneOff(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.serve("a", failing(errWaiting))
		w.serve("b", failing(rsm.ErrInterrupted))
		w.serve("c", failing(errDraining))
		w.serve("good")
		_, conn := w.connect(Config{}, "a", "b", "c", "good")
		w.servedBy(conn, "good", time.Second)
	})
}

func TestStaleQueryPrefersAFitServerAndSettlesForTheFreshest(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serve("waiting", unfit(errWaiting), stateless, roster(9, "waiting"))
		w.serve("behind", unfit(errLeaderless), roster(1, "behind"))
		w.hang()
		w.serve("ahead", unfit(errLeaderless), roster(2, "ahead"))
		fit := w.serve("fit")
		_, conn := w.connect(Config{}, "waiting", "behind", "hung", "ahead", "fit")
		for _, want := range []string{"fit", "ahead"} {
			got, err := conn.Query(w.within(searchHeadStart+time.Millisecond), rsm.Query{Stale: true})
			if err != nil || string(got) != want {
				t.Fatalf("answered by %q, %v; want %q", got, err, want)
			}
			fit.kill()
		}
		if _, err := conn.Query(w.within(time.Minute), rsm.Query{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a linearizable query with no fit server: %v", err)
		}
	})
}

func TestSearchIsPacedAndAHealthyServerIsKept(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, conn := w.connect(Config{}, "a")
		time.Sleep(time.Minute)
		if n := w.dialCount(); n < 60 || n > 130 {
			t.Errorf("%d dials in a minute; want one or two a second", n)
		}
		w.serve("a")
		w.servedBy(conn, "a", longestPause+time.Millisecond)
		before := w.dialCount()
		time.Sleep(time.Minute)
		if n := w.dialCount() - before; n != 0 {
			t.Errorf("%d dials while served", n)
		}
	})
}
