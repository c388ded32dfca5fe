package client

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

func TestClientKeepsAwayFromOtherClustersAndFromEpochsThatAreNotNewer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rival := cluster("prod", 1, 5)
		rival.Epoch.Salt = 1
		a := w.serve("a", of(cluster("prod", 1, 5)))
		w.serve("twin", of(cluster("prod", 2, 9)))
		w.serve("older", of(cluster("prod", 1, 4)))
		w.serve("rival", of(rival))
		w.serve("unled", of(cluster("prod", 1, 6)), unfit(errLeaderless))
		c, conn := w.connect(Config{}, "a", "twin", "older", "rival", "unled")
		w.servedBy(conn, "a", time.Millisecond)
		a.kill()
		_, err := conn.Query(w.within(20*time.Second), rsm.Query{Stale: true})
		requireWords(t, err, "older:7400 (it is in another epoch", "rival:7400 (it is in another epoch", "unled:7400 (it is in another epoch")
		requireWords(t, errors.New(c.Status().WaitingFor), "twin:7400 (it belongs to another cluster")
		w.serve("a", of(cluster("prod", 1, 5)))
		w.servedBy(conn, "a", longestPause+time.Millisecond)
	})
}

// sessionOn stands in for a session, and returns its context.
func sessionOn(t *testing.T, conn *remote) context.Context {
	t.Helper()
	started := make(chan context.Context)
	if err := conn.Go(func(ctx context.Context) { started <- ctx }); err != nil {
		t.Fatal(err)
	}
	return <-started
}

func TestNewerEpochIsFollowedOnlyAfterTenLeaderlessTimeouts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a", roster(7, "a"))
		w.serve("restored", of(cluster("prod", 1, 2)), roster(1, "restored"))
		c, conn := w.connect(Config{}, "a", "restored")
		w.servedBy(conn, "a", time.Millisecond)
		session := sessionOn(t, conn)

		// Short outages do not add up.
		for range 2 {
			a.change(unfit(errLeaderless))
			time.Sleep(9 * fakeElectionTimeout)
			a.change(unfit(nil))
			w.servedBy(conn, "a", time.Millisecond)
		}
		if session.Err() != nil {
			t.Fatal(context.Cause(session))
		}

		a.change(unfit(errLeaderless))
		synctest.Wait()
		w.servedBy(conn, "restored", 10*fakeElectionTimeout+longestPause)
		if !errors.Is(context.Cause(session), ErrNewEpoch) || sessionOn(t, conn).Err() != nil {
			t.Errorf("the old session ended with %v; a new one should run", context.Cause(session))
		}
		a.change(unfit(nil))
		synctest.Wait()
		if v := c.Status(); v.Epoch != 2 || v.Version != 1 || !slices.Equal(v.Servers, []string{"restored:7400"}) {
			t.Errorf("the view is %+v; want the new epoch's roster, lower though its version is", v)
		}
	})
}

func TestFollowNewClusterTakesOnlyANamesakeAndEndsTheCallsUnderWay(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a")
		w.serve("stranger", of(cluster("test", 3, 1)))
		twin := w.serve("twin", of(cluster("PROD", 2, 1)))
		_, conn := w.connect(Config{FollowNewCluster: true}, "a", "stranger", "twin")
		w.servedBy(conn, "a", time.Millisecond)
		session := sessionOn(t, conn)
		a.kill()
		synctest.Wait()

		began := time.Now()
		_, err := conn.Propose(w.within(time.Minute), rsm.Command{})
		if !errors.Is(err, ErrNewEpoch) || len(twin.received()) > 0 || time.Since(began) < 10*fakeElectionTimeout {
			t.Errorf("a write that was meant for the old cluster, after %v: %v", time.Since(began), err)
		}
		requireVerdict(t, err, ErrNotApplied)
		w.servedBy(conn, "twin", time.Millisecond)
		if !errors.Is(context.Cause(session), ErrNewEpoch) {
			t.Errorf("the session ended with %v", context.Cause(session))
		}
	})
}

// A restored cluster's clock goes back to the time of its backup. If an idempotency key were dated
// later than that clock, the cluster could forget the key and still accept a retry as new.
func TestWriteInFlightIsNeverDatedAfterTheClockOfTheEpochThatGetsIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a", stuck, at(900))
		restored := w.serve("restored", of(cluster("prod", 1, 2)), at(70))
		_, conn := w.connect(Config{}, "a", "restored")
		time.AfterFunc(time.Millisecond, a.kill)
		if _, err := conn.Propose(w.within(time.Minute), rsm.Command{}); err != nil {
			t.Fatal(err)
		}
		if first, second := a.received()[0], restored.received()[0]; second.Key != first.Key || second.KeyTime != 70 {
			t.Errorf("sent %+v, and then %+v", first, second)
		}
	})
}
