package main

import (
	"io"
	"strings"
	"testing"
)

// The cases check their own outcomes: every listing and result is whole, and the live watches see
// every put.
func TestEveryOverloadCaseRuns(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	var out strings.Builder
	opts, err := parseOverloadFlags([]string{"-sizes=1", "-dir", t.TempDir()}, io.Discard)
	if err == nil {
		err = runOverload(t.Context(), opts, io.MultiWriter(&out, t.Output()), io.Discard)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Count(out.String(), "another client's renewals"); got != len(overloadCases) {
		t.Errorf("%d cases were reported", got)
	}
}
