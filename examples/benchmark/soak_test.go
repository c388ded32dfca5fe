package main

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

// The soak checks its own outcome: the keys and the ended leases on every replica.
func TestAShortSoakRunsAndJudgesNothing(t *testing.T) {
	data := t.TempDir()
	var out strings.Builder
	opts, err := parseSoakFlags([]string{"-duration=1s", "-dir", data}, io.Discard)
	if err == nil {
		err = runSoak(t.Context(), opts, io.MultiWriter(&out, t.Output()), io.Discard)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"live heap", "each exactly once", "Not judged", "0 targets met and 0 missed"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q", want)
		}
	}
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestASawtoothHasLevelledOffAndOneThatClimbsHasNot(t *testing.T) {
	for name, c := range map[string]struct {
		at     func(second int) int
		missed int
	}{
		"fills, and stays":      {func(s int) int { return min(s, 500) }, 0},
		"a sawtooth":            {func(s int) int { return 150 + s%230 }, 0},
		"grows steadily":        {func(s int) int { return s }, 1},
		"a sawtooth that rises": {func(s int) int { return 150 + s%230 + s/8 }, 1},
	} {
		var samples []sample
		for s := 5; s <= 1800; s += 5 {
			values := make([]float64, len(gauges)) // The others read zero, and are not judged.
			values[0] = float64(c.at(s))
			samples = append(samples, sample{time.Duration(s) * time.Second, float64(s << 20), values})
		}
		r := newReport(io.Discard, io.Discard)
		if judgeLevels(r, samples, 30*time.Minute); r.missed != c.missed || r.met != 1-c.missed {
			t.Errorf("%s: %d met and %d missed", name, r.met, r.missed)
		}
	}
}

func TestBadSoakFlagsAreRefusedByName(t *testing.T) {
	for arg, want := range map[string]string{
		"-rate=0":      "-rate must be",
		"-rate=99999":  "-rate must be",
		"-duration=0s": "-duration must be",
		"30m":          `unexpected argument "30m"`,
	} {
		if _, err := parseSoakFlags([]string{arg}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q in it", arg, err, want)
		}
	}
}
