package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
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
// writes after a failover. This takes each kind once, on every system. They spend
// most of their time waiting out timeouts, so several run at once.
func TestEveryKindOfMeasurementRunsOnEverySystem(t *testing.T) {
	const everyone = "quorate etcd hashicorp dragonboat"
	var group errgroup.Group
	group.SetLimit(8)
	data := t.TempDir()
	for _, kind := range []struct{ row, systems string }{
		{"resize", "quorate etcd etcd-unchecked hashicorp dragonboat dragonboat-tan"},
		{"replace", "quorate etcd etcd-unchecked hashicorp dragonboat dragonboat-tan"},
		{"hard-stop", everyone},
		{"graceful-stop", everyone + " dragonboat-tan"},
		{"silent-leader", everyone},
		{"link-large", everyone},
		{"link-replace", "quorate etcd etcd-unchecked hashicorp dragonboat"},
		{"cold-start", everyone},
		{"idle", everyone},
		{"puts-64", everyone + " dragonboat-tan"},
		{"reads-1", "quorate etcd hashicorp unchecked-hashicorp dragonboat"},
		{"follower-1", "quorate etcd dragonboat dragonboat-tan"},
		{"client-1", "quorate etcd"},
		{"clientv3-reads", "quorate etcd"},
		{"workers", "quorate"},
		{"grants-512", "quorate etcd"},
	} {
		opts := mustParse(t, "-rows", kind.row, "-duration=100ms", "-repeats=1", "-preload=10", "-trials=1", "-dir", data)
		var entrants []string
		for _, turn := range schedule(opts) {
			entrants = append(entrants, turn.system.name)
			group.Go(func() error {
				checkTurn(t, turn, opts)
				return nil
			})
		}
		if got := strings.Join(entrants, " "); got != kind.systems {
			t.Errorf("%s is taken on %s, want %s", kind.row, got, kind.systems)
		}
	}
	_ = group.Wait()
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func checkTurn(t *testing.T, turn turn, opts options) {
	values, err := turn.take(t.Context(), opts)
	if err != nil || len(values) != len(turn.row.figures) {
		t.Errorf("%v on %v gave %v, %v", turn.row, turn.system, values, err)
		return
	}
	for i, f := range turn.row.figures {
		var wrong bool
		switch f.unit {
		case seconds, roundTrips, timeouts:
			wrong = values[i] <= 0
		case byteCount, fewBytes, coreShare:
			wrong = values[i] <= 0 && runtime.GOOS == "linux"
		case incidents:
			wrong = values[i] != 0 && f.target.bound == none && turn.system.name == subject
		case perSecond, mibPerRoundTrip: // On a slow machine, no call may end in time.
		}
		if wrong {
			t.Errorf("%v on %v: %s is %v", turn.row, turn.system, f.name, values[i])
		}
	}
}

func TestFailedMeasurementIsAnErrorAndSparesTheRest(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart")
	opts := mustParse(t, "-rows=cold-start", "-systems=quorate", "-repeats=1", "-dir", t.TempDir(), "-chart", chart)
	broken := errors.New("broken")
	opts.rows = slices.Insert(opts.rows, 0, row{"failing", "a failing row", on(func(context.Context, cluster, options) ([]float64, error) {
		return nil, broken
	}), opts.rows[0].figures})

	var out strings.Builder
	err := runRows(t.Context(), opts, &out, t.Output())
	text := out.String()
	if !errors.Is(err, broken) || !strings.HasPrefix(text, "INCOMPLETE") || !strings.Contains(text, "cold start") || strings.Contains(text, "a failing row") {
		t.Errorf("got %v, and:\n%s", err, text)
	}
	if _, err := os.Stat(chart); err == nil {
		t.Error("a chart was drawn of a run that failed")
	}
}

func TestOneCommandTakesRowsAndLeasesAndWritesItsFiles(t *testing.T) {
	dir := t.TempDir()
	files := []string{filepath.Join(dir, "cpu"), filepath.Join(dir, "heap"), filepath.Join(dir, "chart")}
	opts, err := parseAllFlags(append(
		[]string{"-dir", dir, "-cpuprofile", files[0], "-memprofile", files[1], "-chart", files[2]},
		strings.Fields("-rows=cold-start -systems=quorate -repeats=1 -markdown -- -parts=restore -sizes=2000")...), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := runAll(t.Context(), opts, &out, t.Output()); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"| cold start | first write |", "its restore"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, &out)
		}
	}
	for _, path := range files {
		if content, err := os.ReadFile(path); len(content) == 0 {
			t.Errorf("nothing in %s: %v", path, err)
		}
	}
}

func TestAllHandsItsFlagsOnToTheLeases(t *testing.T) {
	opts, err := parseAllFlags(strings.Fields("-duration=3s -dir=there"), io.Discard)
	got := opts.leases
	if err != nil || nameList(got.parts) != "live,together,scattered,clientv3" || got.duration != 3*time.Second || got.dir != "there" {
		t.Errorf("the leases get %+v, %v", got, err)
	}
}

// Building the real programs without cgo takes minutes. They are compiled with the
// rest of the module.
func TestEverySystemHasAProgramWhoseSizeIsTakenOnce(t *testing.T) {
	turns := schedule(mustParse(t, "-rows=size"))
	if len(turns) != 4 {
		t.Errorf("%d programs are built, want 4", len(turns))
	}
	for _, turn := range turns {
		if _, err := os.Stat(filepath.Join("minimal", turn.system.family(), "main.go")); err != nil {
			t.Error(err)
		}
	}
	if size, err := buildSize(t.Context(), "./testdata/empty", t.TempDir()); err != nil || size < 100<<10 {
		t.Errorf("an empty program has %v bytes, %v", size, err)
	}
	if _, err := buildSize(t.Context(), "./minimal/none", t.TempDir()); err == nil || !strings.Contains(err.Error(), "its own directory") {
		t.Errorf("the error is %v", err)
	}
}

func TestSystemsTakeTurnsGoingFirst(t *testing.T) {
	var got []string
	for _, turn := range schedule(mustParse(t, "-rows=puts-1", "-systems=quorate,etcd,hashicorp")) {
		got = append(got, turn.system.name)
	}
	want := strings.Fields("quorate etcd hashicorp  etcd hashicorp quorate  hashicorp quorate etcd")
	if !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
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
		"-rows=puts-2":    `no row is named "puts-2"`,
		"-systems=,":      "no system is chosen",
		"-repeats=0":      "-repeats must be above zero",
		"-duration=-1s":   "-duration and",
		"-preload=-1":     "-preload must be",
		"-chart=no/where": "-chart has nowhere to go",
		"etcd":            `unexpected argument "etcd"`,
	} {
		if _, err := parseFlags([]string{arg}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q in it", arg, err, want)
		}
	}
}
