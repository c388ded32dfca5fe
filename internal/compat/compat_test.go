package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// complaints is a [testing.TB] that records errors instead of failing.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestAListingOnlyGrowsAndOnlyWhenAsked(t *testing.T) {
	defer func(was bool) { *promise = was }(*promise)
	for _, c := range []struct {
		facts           string
		promise         bool
		complaint, left string
	}{
		{"b a", false, "", "a b"},
		{"a b c", false, regenerate, "a b"},
		{"c a b", true, "", "a b c"},
		{"a", false, "breaks the promise", "a b"},
		{"a c", true, "breaks the promise", "a b"},
	} {
		path := filepath.Join(t.TempDir(), "listing.txt")
		if err := os.WriteFile(path, []byte(header+"a\r\nb\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		got := complaints{TB: t}
		*promise = c.promise
		Check(&got, path, strings.Fields(c.facts))
		listing, err := os.ReadFile(path)
		if left := strings.Join(parse(string(listing)), " "); err != nil || left != c.left ||
			!strings.Contains(got.text, c.complaint) || (got.text == "") != (c.complaint == "") {
			t.Errorf("%+v left %q, %v, and complained %q", c, left, err, got.text)
		}
	}
}
