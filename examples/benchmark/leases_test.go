package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// TestMain lets the test binary run as the program's child process.
func TestMain(m *testing.M) {
	if isChild(os.Args[1:]) {
		main()
		return
	}
	m.Run()
}

// The parts check their own outcomes: the leases after a restart and on the
// learner, the ends counted after a drain, the keys left.
func TestEveryLeasePartRuns(t *testing.T) {
	data := t.TempDir()
	// The parts mostly wait for leases to fall due, so they run at once.
	choices := []string{
		"-parts=live -sizes=4_000,2000",
		"-parts=together -sizes=2000 -systems=etcd",
		"-parts=together -sizes=2000 -systems=quorate",
		"-parts=keys,churn",
		"-parts=link",
		"-parts=clientv3 -systems=quorate",
		"-parts=scattered,restore -sizes=2000 -systems=quorate",
	}
	printed := make([]strings.Builder, len(choices))
	var group errgroup.Group
	for i, choice := range choices {
		args := strings.Fields(choice + " -etcd-size=2000 -clientv3-size=2000 -keyed=2000 -duration=100ms -sample=200ms -churn=100ms -slack=3")
		opts, err := parseLeaseFlags(append(args, "-dir", data), io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		group.Go(func() error { return runLeases(t.Context(), opts, &printed[i], io.Discard) })
	}
	err := group.Wait()
	var out strings.Builder
	for i := range printed {
		out.WriteString(printed[i].String())
	}
	t.Log(&out)
	if err != nil {
		t.Fatal(err)
	}
	for words, want := range map[string]int{
		"full restart to first write": 3,
		"the slope from 2,000":        1,
		"the rate at 2,000":           3,
		"a learner is ready":          2,
		"its restore":                 1,
		"sampled":                     1,
		"a million are gone":          1,
		"leader killed":               4,
		"each exactly once":           5,
	} {
		if got := strings.Count(out.String(), words); got != want {
			t.Errorf("the output says %q %d times, want %d", words, got, want)
		}
	}
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestComparisonIsJudgedOnlyWithATargetAndAPeer(t *testing.T) {
	r := newReport(io.Discard, io.Discard)
	for _, c := range [][2]string{
		{r.compare(70, 10, target{atLeast, 7, "etcd"}), "7× etcd [≥ 7×: met]"},
		{r.compare(6, 1, target{atMost, 5, "idle"}), "6× idle [≤ 5×: MISSED]"},
		{r.compare(6, 1, target{peer: "idle"}), "6× idle"},
		{r.compare(70, 0, target{atLeast, 7, "etcd"}), ""},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
	if r.met != 1 || r.missed != 1 {
		t.Errorf("%d targets are counted as met and %d as missed", r.met, r.missed)
	}
}

func TestBadLeaseFlagsAreRefusedByName(t *testing.T) {
	for arg, want := range map[string]string{
		"-parts=all":         `no part is named "all"`,
		"-systems=hashicorp": `no system is named "hashicorp"`,
		"-sizes=2M":          `-sizes has "2M"`,
		"-keyed=5":           "-keyed must be",
		"-slack=0.5":         "-slack 1 or more",
	} {
		if _, err := parseLeaseFlags([]string{arg}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q in it", arg, err, want)
		}
	}
}
