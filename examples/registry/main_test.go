package main

import (
	"io"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConsumerSeesDeparturesAndNoRestart(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), io.MultiWriter(&out, t.Output())); err != nil {
		t.Fatal(err)
	}
	_, after, _ := strings.Cut(out.String(), "web-1 restarts")
	if strings.Count(after, "web is at") != strings.Count(after, "10.0.0.1:80") {
		t.Error("the agent that restarted was missing from a list")
	}
	if want := "WEB-1: observer, healthy: true\nweb-3: observer, healthy: false\n"; !strings.HasSuffix(after, want) {
		t.Errorf("the output does not end with %q", want)
	}
}
