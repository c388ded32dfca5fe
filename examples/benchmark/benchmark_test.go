package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, args ...string) options {
	t.Helper()
	opts, err := parseFlags(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return opts
}

// The measurements check their own outcomes: the voters after a change, the
// writes after a failover. This takes each kind once, on every system.
func TestEveryKindOfMeasurementRunsOnEverySystem(t *testing.T) {
	data, profiles := t.TempDir(), t.TempDir()
	cpu, heap := filepath.Join(profiles, "cpu"), filepath.Join(profiles, "heap")
	opts := mustParse(t, "-rows=puts-64,grants-512,replace,resize,hard-stop,graceful-stop,cold-start",
		"-duration=250ms", "-repeats=1", "-preload=10", "-dir", data, "-cpuprofile", cpu, "-memprofile", heap)
	all, err := run(t.Context(), opts, t.Output())
	if err != nil {
		t.Fatal(err)
	}

	const everyone = "quorate etcd hashicorp"
	for at, want := range map[cell]string{
		{row: "puts-64", figure: "p99"}:             everyone,
		{row: "grants-512", figure: "p99"}:          "quorate etcd",
		{row: "replace", figure: "time"}:            "quorate etcd etcd-unchecked hashicorp",
		{row: "resize", figure: "time"}:             "quorate etcd etcd-unchecked hashicorp",
		{row: "hard-stop", figure: "write gap"}:     everyone,
		{row: "graceful-stop", figure: "write gap"}: everyone,
		{row: "cold-start", figure: "first write"}:  everyone,
	} {
		var got []string
		for _, s := range systems {
			if values := all[cell{at.row, at.figure, s.name}]; len(values) == 1 && values[0] > 0 {
				got = append(got, s.name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s has a %s for %v, want %s", at.row, at.figure, got, want)
		}
	}
	if failed := all[cell{"graceful-stop", "failed writes", subject}]; !slices.Equal(failed, []float64{0}) {
		t.Errorf("a graceful stop failed %v writes", failed)
	}
	for _, path := range []string{cpu, heap} {
		if profile, err := os.ReadFile(path); len(profile) == 0 {
			t.Errorf("no profile in %s: %v", path, err)
		}
	}
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestSystemsTakeTurnsGoingFirst(t *testing.T) {
	var got []string
	for _, turn := range schedule(mustParse(t, "-rows=puts-1")) {
		got = append(got, turn.system.name)
	}
	want := strings.Fields("quorate etcd hashicorp  etcd hashicorp quorate  hashicorp quorate etcd")
	if !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}

func TestTableShowsMediansRatiosAndVerdicts(t *testing.T) {
	var out strings.Builder
	err := printTable(&out, mustParse(t, "-rows=puts-512,grants-512,replace,graceful-stop"), results{
		{"puts-512", "rate", subject}:               {90000, 100, 40000},
		{"puts-512", "rate", "etcd"}:                {10000, 10000, 10000},
		{"puts-512", "p99", subject}:                {0.06},
		{"puts-512", "p99", "etcd"}:                 {0.1},
		{"grants-512", "rate", subject}:             {5},
		{"replace", "time", subject}:                {0.1},
		{"replace", "time", "etcd"}:                 {5},
		{"replace", "time", "etcd-unchecked"}:       {0.125},
		{"graceful-stop", "write gap", subject}:     {0.01},
		{"graceful-stop", "write gap", "hashicorp"}: {0.02},
		{"graceful-stop", "failed writes", subject}: {0, 1, 0},
	})
	if err != nil {
		t.Fatal(err)
	}
	table := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"rate 40000/s 10000/s (4.00×) - - ≥ 4× etcd met",
		"p99 60 ms 100 ms (0.60×) - - ≤ 0.5× etcd MISSED",
		"rate 5/s - - - ≥ 7× etcd not judged",
		"time 100 ms 5.00 s (0.02×) 125 ms (0.80×) - ≤ 0.75× the best MISSED",
		"write gap 10 ms - - 20 ms (0.50×) ≤ 1× the best met",
		"failed writes 1 - - - none MISSED",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q:\n%s", want, &out)
		}
	}
}

func TestSummaryGivesRateAndPercentiles(t *testing.T) {
	tallies := []tally{{inTime: 49}, {inTime: 49}}
	for i := range 100 {
		tallies[i%2].latencies = append(tallies[i%2].latencies, time.Duration(100-i)*time.Second)
	}
	if got, err := summarize(tallies, 2*time.Second); err != nil || !slices.Equal(got, []float64{49, 50, 99}) {
		t.Errorf("the summary is %v, %v; want 49 a second, 50 s and 99 s", got, err)
	}
}

func TestOneFailedCallFailsTheMeasurement(t *testing.T) {
	broken := errors.New("broken")
	now := time.Now()
	failed := closedLoop(now, now.Add(time.Hour), func() error { return broken })
	_, err := summarize([]tally{{inTime: 1, latencies: []time.Duration{1}}, failed}, time.Second)
	if !errors.Is(err, broken) || !strings.Contains(err.Error(), "1 of 2 callers") {
		t.Errorf("the error is %v", err)
	}
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	for arg, want := range map[string]string{
		"-rows=puts-2":  `no row is named "puts-2"`,
		"-systems=,":    "no system is chosen",
		"-repeats=0":    "-repeats must be above zero",
		"-duration=-1s": "-duration and",
		"-preload=-1":   "-preload must be",
		"etcd":          `unexpected argument "etcd"`,
	} {
		if _, err := parseFlags([]string{arg}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q in it", arg, err, want)
		}
	}
}
