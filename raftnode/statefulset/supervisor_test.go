package statefulset

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/raftnode"
)

var three = []string{"q-0", "q-1", "q-2"}

func TestNoWriteIsTakenBeforeTheIDIsRecordedAndAnyFounderCanRecordIt(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.forbid(http.MethodPatch)
		w.start(three...)
		w.Eventually("the founders have stored the cluster's ID", func() bool {
			return w.Node("q-1").Status().ClusterID != uuid.Nil && w.Node("q-2").Status().ClusterID != uuid.Nil
		})
		if err := w.put("q-0"); err == nil {
			t.Fatal("a write succeeded with no record")
		}
		if s := w.Node("q-0").Status(); !strings.Contains(s.WaitingFor, "to be recorded") || !strings.Contains(s.Warning, `403: "forbidden\x1b"`) {
			t.Errorf("the status is %+v", s)
		}
		id := w.Node("q-1").Status().ClusterID
		w.Wipe("q-0")
		w.Crash("q-1")
		w.forbid()
		w.start("q-0", "q-1")
		w.Ready(three...)
		if w.recorded() != id.String() || w.Node("q-0").Status().ClusterID != id {
			t.Errorf("%s is recorded, and %s was founded", w.recorded(), id)
		}
	})
}

func TestFoundersFollowTheReplicasAndNeedTheAPI(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.start("q-0")
		w.awaitEvent(`q-0 is waiting for founder "q-1"`)
		w.forbid(http.MethodGet)
		w.scale(1)
		if w.put("q-0") == nil || !strings.Contains(w.Node("q-0").Status().WaitingFor, "the Kubernetes API") {
			t.Errorf("the status is %+v", w.Node("q-0").Status())
		}
		w.forbid()
		w.awaitMembers("voters q-0")
	})
}

func TestLossOfEveryVolumeFoundsNoClusterUntilTheRecordIsDeleted(t *testing.T) {
	run(t, 1, func(t *testing.T, w *world) {
		w.found("q-0")
		first := w.recorded()
		w.Wipe("q-0")
		w.start("q-0")
		w.awaitEvent("delete ConfigMap q-cluster-id to found an empty cluster")
		if err := w.put("q-0"); err == nil || w.Node("q-0").Status().ClusterID.String() != first {
			t.Fatalf("the status is %+v", w.Node("q-0").Status())
		}
		w.with(func() { w.record = "" })
		if w.Ready("q-0"); w.recorded() == first || w.recorded() == "" {
			t.Errorf("the record is %q", w.recorded())
		}
	})
}

func TestRecordThatCannotBeReadIsNotTakenForNone(t *testing.T) {
	run(t, 1, func(t *testing.T, w *world) {
		w.record, w.misrouted = uuid.NewString(), true
		w.start("q-0")
		if w.put("q-0") == nil || w.Node("q-0").Status().ClusterID != uuid.Nil {
			t.Errorf("the status is %+v", w.Node("q-0").Status())
		}
	})
}

func TestOnlyTheFirstIDIsRecorded(t *testing.T) {
	w, first := &world{t: t}, uuid.New()
	if err := w.api().writeRecord(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	if err := w.api().writeRecord(t.Context(), uuid.New()); err == nil || w.recorded() != first.String() {
		t.Errorf("the record went from %s to %s: %v", first, w.recorded(), err)
	}
}

func TestClusterThatExistsIsRecordedAndKeepsItsOtherMembers(t *testing.T) {
	run(t, 2, func(t *testing.T, w *world) {
		w.Found("q-0", "q-1", "q-2", "tiebreaker")
		id := w.Node("q-0").Status().ClusterID.String()
		w.Stop("q-0")
		w.start("q-0")
		w.awaitMembers("voters q-0, q-1, tiebreaker")
		if w.recorded() != id {
			t.Errorf("the record is %q, want %s", w.recorded(), id)
		}
	})
}

func TestAnotherRecordStopsOnlyAPodThatStarts(t *testing.T) {
	run(t, 1, func(t *testing.T, w *world) {
		w.found("q-0")
		w.with(func() { w.record, w.replicas = uuid.NewString(), 2 })
		w.awaitEvent("so the members stay as they are")
		w.awaitMembers("voters q-0")
		w.Stop("q-0")
		w.start("q-0")
		if err := w.Stopped("q-0"); !errors.Is(err, raftnode.ErrForeignDir) {
			t.Errorf("the node stopped with %v", err)
		}
	})
}

func TestPodThatIsScaledAwayWaitsForTheAPIAndLeavesNoDataBehindWhenItReturns(t *testing.T) {
	run(t, 2, func(t *testing.T, w *world) {
		w.found("q-0", "q-1")
		w.forbid(http.MethodGet)
		w.scale(1)
		stopped := w.terminate("q-1")
		w.wantRunning(10*time.Second, 2)
		w.forbid()
		w.awaitStop(stopped)
		if err := w.put("q-0"); err != nil {
			t.Fatal(err)
		}

		w.scale(2)
		w.start("q-1")
		w.awaitMembers("voters q-0, q-1")
		w.Eventually("the old data and the old key are deleted", func() bool {
			keys, err := w.Node("q-1").KV().List(t.Context(), queuePrefix)
			return err == nil && len(keys) == 0 && len(w.Node("q-1").Status().SetAside) == 0
		})
	})
}

func TestPodWaitsForAVoterThatHasOnlyJustDiedUntilItsGracePeriodIsEnding(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.found(three...)
		if err := w.Node("q-1").Members().Transfer(t.Context(), "q-1"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Second)
		w.Crash("q-0")
		began := time.Now()
		err := <-w.terminate("q-2")
		if waited := time.Since(began); err == nil || !strings.Contains(err.Error(), "q-0 to be back") || waited < grace-stopMargin || waited >= grace {
			t.Errorf("it stopped after %v, with %v", waited, err)
		}
		w.awaitEvent("q-2 does not stop yet")
	})
}

func TestPodsThatAreStoppedTogetherTakeTurns(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.found(three...)
		stopped := make(chan string)
		for _, name := range three {
			result := w.terminate(name)
			go func() {
				if err := <-result; err != nil {
					t.Error(err)
				}
				stopped <- name
			}()
		}
		for range three {
			name := <-stopped
			w.wantRunning(2*time.Second, 2)
			w.start(name)
		}
	})
}

func TestPodThatWasToldFirstStopsFirst(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.found(three...)
		first := w.terminate("q-2")
		time.Sleep(100 * time.Millisecond)
		second := w.terminate("q-0")
		w.awaitStop(first)
		w.wantRunning(2*time.Second, 2)
		w.start("q-2")
		w.awaitStop(second)
	})
}

func TestZeroReplicasStopsEveryPodAtOnceAndTooFewNameTheRemedy(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.found(three...)
		w.scale(0)
		began := time.Now()
		for _, name := range three {
			w.awaitStop(w.terminate(name))
		}
		if waited := time.Since(began); waited > 3*time.Second {
			t.Errorf("they stopped in %v", waited)
		}
		w.scale(1)
		w.start("q-0")
		w.awaitEvent("wants no pod for the voters q-1, q-2; scale to 3 replicas")
	})
}

func TestPodThatCannotTakeItsTurnStillKeepsTheQuorum(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.found(three...)
		if err := w.Node("q-1").Members().Transfer(t.Context(), "q-1"); err != nil {
			t.Fatal(err)
		}
		w.Crash("q-0")
		w.Delay("q-2", 200*time.Millisecond) // Its requests time out, and the cluster works.
		stopped := w.terminate("q-2")
		w.wantRunning(15*time.Second, 2)
		if err := w.put("q-1"); err != nil {
			t.Fatal(err)
		}
		w.start("q-0")
		w.awaitStop(stopped)
	})
}

func TestShutdownEndsWithinTheGracePeriodWhateverIsUnderWay(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		w.found(three...)
		w.Observer("o")
		if err := w.Node("q-1").Members().Transfer(t.Context(), "q-1"); err != nil {
			t.Fatal(err)
		}
		w.Crash("q-0")
		began, stopped := time.Now(), w.terminate("q-1")
		time.Sleep(grace - stopMargin - time.Second/2)
		defer w.StallDisk("q-2")()
		go func() { _, _ = w.Node("q-1").KV().Put(t.Context(), "k", nil) }()
		if err := <-stopped; time.Since(began) >= grace {
			t.Errorf("it stopped after %v, with %v", time.Since(began), err)
		}
	})
}
