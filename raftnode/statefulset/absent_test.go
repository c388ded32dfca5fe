package statefulset

import (
	"fmt"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
)

// These tests have a pod that the set wants, and that is down or cannot be scheduled.

func (w *world) setPolicy(policy membership.Policy) {
	w.t.Helper()
	if err := w.Node(w.Leader()).Members().SetPolicy(w.t.Context(), policy); err != nil {
		w.t.Fatal(err)
	}
}

// awaitVoters is about the members' roles, whatever the goal is.
func (w *world) awaitVoters(want string) {
	w.t.Helper()
	w.Eventually("the voters are "+want, func() bool {
		roster, err := w.Node(w.Leader()).Members().List(w.t.Context(), membership.ServersOnly())
		return err == nil && !roster.Joint && fmt.Sprint(stopState{roster: roster}.voters()) == want
	})
}

func TestPolicyWorksWhileAPodIsAbsent(t *testing.T) {
	run(t, 1, func(t *testing.T, w *world) {
		w.found("q-0")
		w.setPolicy(membership.Policy{Voters: 3, DeadAfter: 2 * time.Second})
		w.scale(5)
		w.start("q-2", "q-3")
		w.awaitVoters("[q-0 q-2 q-3]")
		w.found("q-4")
		w.Crash("q-3")
		w.awaitVoters("[q-0 q-2 q-4]")
		w.awaitEvent(`"q-1" to join`)
	})
}

func TestPodsThatAreScaledAwayDoNotWaitForAnAbsentPodToTheEnd(t *testing.T) {
	for name, policy := range map[string]membership.Policy{"it never joined": {}, "it is a learner": {Voters: 3}} {
		t.Run(name, func(t *testing.T) {
			run(t, 4, func(t *testing.T, w *world) {
				w.Found("q-1", "q-2", "q-3")
				w.setPolicy(policy)
				for _, name := range w.Running() {
					w.Stop(name)
					w.found(name)
				}
				if policy.Voters != 0 {
					w.found("q-0")
					w.awaitMembers("voters q-1, q-2, q-3; learners q-0")
					w.Crash("q-0")
					time.Sleep(3 * time.Second)
				}
				w.scale(2)
				second, third := w.terminate("q-2"), w.terminate("q-3")
				w.awaitStop(second)
				w.awaitStop(third)
				if err := w.put("q-1"); err != nil {
					t.Fatal(err)
				}
				w.start("q-0")
				w.awaitMembers("voters q-0, q-1")
			})
		})
	}
}
