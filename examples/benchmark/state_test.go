package main

import (
	"io"
	"os"
	"strings"
	"testing"
)

// The command checks its own outcome: every record on the learner.
func TestAMachinesStateReachesTheLearnerAtEachSize(t *testing.T) {
	data := t.TempDir()
	var out strings.Builder
	opts, err := parseStateFlags([]string{"-sizes=4,1", "-rate=500", "-dir", data}, io.Discard)
	if err == nil {
		err = runState(t.Context(), opts, io.MultiWriter(&out, t.Output()), io.Discard)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Count(out.String(), "snapshots: 1; every record checked"); got != 2 {
		t.Errorf("%d learners caught up by one snapshot, want 2", got)
	}
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

// The measurement checks that every node's machine gets the commands.
func TestProposalsRunOnEverySystemThatHasAMachine(t *testing.T) {
	all, err := run(t.Context(), mustParse(t, "-rows=proposals-512,stored-512", "-duration=250ms", "-repeats=1", "-dir", t.TempDir()), t.Output())
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{"proposals-512", "stored-512"} {
		for _, system := range []string{subject, "hashicorp"} {
			if values := all[cell{row, "p99", system}]; len(values) != 1 || values[0] <= 0 {
				t.Errorf("%s on %s has the p99 %v", row, system, values)
			}
		}
	}
}
