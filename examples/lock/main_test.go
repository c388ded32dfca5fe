//go:build unix

package main

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// TestMain lets the test binary stand in for a worker.
func TestMain(m *testing.M) {
	if os.Getenv(seedVariable) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

func TestPausedWorkerIsFencedAndCarriesOn(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	var out strings.Builder
	if err := run(t.Context(), io.MultiWriter(&out, t.Output())); err != nil {
		t.Fatal(err)
	}
	story := regexp.MustCompile(`(?s)first: holds .* read 0.*second: wrote 2.*first: lost the lock.*fencing token.*first: wrote 4.*total is 4`)
	if !story.MatchString(out.String()) {
		t.Errorf("the output does not match %s", story)
	}
}
