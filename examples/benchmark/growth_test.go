package main

import (
	"io"
	"strings"
	"testing"
)

// The jobs check their own outcomes: one holder at a time, and no key left after a revocation.
func TestEveryGrowthJobRuns(t *testing.T) {
	opts, err := parseGrowthFlags([]string{"-shrink=100", "-rows=lock-5000,revoke-10000,results-250,blank-100", "-dir", t.TempDir()}, io.Discard)
	var out strings.Builder
	if err == nil {
		err = runRows(t.Context(), opts, io.MultiWriter(&out, t.Output()), io.Discard)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range opts.rows {
		if !strings.Contains(out.String(), r.title) {
			t.Errorf("the table lacks %q", r.title)
		}
	}
}
