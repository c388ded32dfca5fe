package main

import (
	"io"
	"os"
	"strings"
	"testing"
)

// Each read of the roster checks that it lists every observer.
func TestObserversAreMeasuredThroughEveryStep(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	data := t.TempDir()
	var out strings.Builder
	opts, err := parseObserverFlags(strings.Fields("-sizes=20 -fleet=12 -changes=3 -ttl=1s -duration=100ms -spread=10ms -dir="+data), io.Discard)
	if err == nil {
		err = runObservers(t.Context(), opts, io.MultiWriter(&out, t.Output()), io.Discard)
	}
	if err != nil {
		t.Fatal(err)
	}
	for words, want := range map[string]int{"all have joined": 1, "live memory each": 3, "marked down": 4, "a voter is replaced": 1, "within 5% of even": 2} {
		if got := strings.Count(out.String(), words); got != want {
			t.Errorf("the output says %q %d times, want %d", words, got, want)
		}
	}
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
