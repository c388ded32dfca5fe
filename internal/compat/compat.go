// Package compat checks that the interfaces which scripts rely on do not change: the
// command's flags, JSON and exit codes, and the HTTP routes and metrics. A test describes
// its interface, one fact a line, and [Check] compares that with a listing in the test's
// testdata. The Go API and the protocol are checked by .ci/compat instead.
package compat

//go:generate go test ../../raftnode/admin ../../raftnode/cmd/quorate -run KeepsItsPromise -promise

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const regenerate = "go generate ./internal/compat"

const header = "# Scripts rely on each line. Add lines with \"" + regenerate + "\", and remove none.\n"

var promise = flag.Bool("promise", false, "add what is new to the listings of what is promised")

// Check fails the test unless facts and the lines of the file at path are the same set. With the
// -promise flag it adds new facts to the file instead, provided that every line of the file is
// still among the facts.
func Check(t testing.TB, path string, facts []string) {
	t.Helper()
	listing, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	facts = slices.Compact(slices.Sorted(slices.Values(facts)))
	promised := parse(string(listing))
	broken, added := without(promised, facts), without(facts, promised)

	switch {
	case len(broken) > 0:
		t.Errorf("This breaks the promise that scripts keep working. Restore what %s lists:\n%s%s",
			path, prefixed("- ", broken), prefixed("+ ", added))
	case len(added) == 0:
	case !*promise:
		t.Errorf("This is new, and %s lacks it. If later releases are to keep it, run %q:\n%s", path, regenerate, prefixed("+ ", added))
	default:
		err := os.MkdirAll(filepath.Dir(path), 0o750)
		if err := errors.Join(err, os.WriteFile(path, []byte(header+prefixed("", facts)), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func parse(listing string) (facts []string) {
	for line := range strings.Lines(listing) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			facts = append(facts, line)
		}
	}
	return facts
}

func without(facts, others []string) []string {
	return slices.DeleteFunc(slices.Clone(facts), func(fact string) bool { return slices.Contains(others, fact) })
}

func prefixed(prefix string, facts []string) string {
	var b strings.Builder
	for _, fact := range facts {
		b.WriteString(prefix + fact + "\n")
	}
	return b.String()
}
