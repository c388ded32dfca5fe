package main

import (
	"io"
	"strings"
	"testing"
)

// The command checks its own outcomes: the number of keys deleted, and those of every List.
func TestHistoryTakesEveryFigure(t *testing.T) {
	opts, err := parseHistoryFlags([]string{"-keys=500", "-cycles=20", "-rewrites=50", "-duration=50ms", "-wait=1ms", "-dir", t.TempDir()}, io.Discard)
	var out strings.Builder
	if err == nil {
		err = runHistory(t.Context(), opts, io.MultiWriter(&out, t.Output()), io.Discard)
	}
	if err != nil {
		t.Fatal(err)
	}
	for figure, want := range map[string]int{"× a fresh one": 4, "× idle": 2, "the leader's directory": 3, "× its full size": 1} {
		if got := strings.Count(out.String(), figure); got != want {
			t.Errorf("%q is there %d times, want %d", figure, got, want)
		}
	}
}
