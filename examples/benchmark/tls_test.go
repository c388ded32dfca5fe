package main

import (
	"strings"
	"testing"
)

func TestTLSIsMeasuredBesidePlaintextAndJudgesNoTarget(t *testing.T) {
	opts := mustParse(t, "-tls", "-systems=quorate", "-rows=cold-start", "-repeats=1", "-dir", t.TempDir())
	all, err := run(t.Context(), opts, t.Output())
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := printTable(&out, opts, all); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{secureSubject, "×)", "not judged"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the table lacks %q:\n%s", want, &out)
		}
	}
}
