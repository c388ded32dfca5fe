package sim

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/bubble"
)

// Each story once broke an invariant. Any change to the code moves its timing, so it runs under
// other seeds as well as its own.
func TestStoriesThatOnceFailed(t *testing.T) {
	paths, err := filepath.Glob("testdata/stories/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("there are no stories: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".yaml"), func(t *testing.T) {
			s, err := readStory(path)
			if err != nil {
				t.Fatal(err)
			}
			var missed []step
			for i := range bubble.Size(30, 2) {
				r := run(s, narrator{})
				if r.violation != nil {
					t.Fatalf("with seed %d: %s", s.Seed, explain(s, r.violation))
				}
				if s.Seed++; i == 0 || len(r.missed) < len(missed) {
					missed = r.missed
				}
			}
			if len(missed) > 0 {
				t.Errorf("the story no longer tests what it says: the moments of %v do not come", missed)
			}
		})
	}
}

func TestMistakeInAStoryIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "empty",
		"{founders: 0}":                       "founders is 0",
		"{founders: 3, founder: 3}":           "field founder not found",
		"{founders: 3, until: 5}":             "needs a unit",
		"{founders: 3, until: 1h}":            "until is 1h",
		"{founders: 3, disk: {usual: 10s}}":   "usual is 10s",
		"{founders: 3, queue_length: -1}":     "queue_length is -1",
		"{founders: 3, steps: [{do: crush}]}": `"cut the power"`,
		"{founders: 3, steps: [{do: kill, when: it sings}]}":    `"it votes"`,
		"{founders: 3, steps: [{do: kill, host: it}]}":          "with when",
		"{founders: 3, steps: [{do: kill}]}":                    "needs a host",
		"{founders: 3, steps: [{do: kill, host: a, for: -1s}]}": "for is -1s",
		"{founders: 3, steps: [{do: cut, host: a}]}":            "second host",
		"{founders: 3, steps: [{do: delay, host: a}]}":          "needs a delay",
		"{founders: 3, steps: [{do: drop}]}":                    `"heartbeats"`,
		"{founders: 3, steps: [{do: cut, cuts: deep}]}":         `"drop messages"`,
		"{founders: 3, steps: [{do: add, names: [z]}]}":         "names must be",
		"{founders: 3, steps: [{do: replace, names: [a]}]}":     "number of names is 1",
		"{founders: 3, steps: [{do: hold a lease, by: 30s}]}":   "by is 30s",
		"{founders: 3, steps: [{do: put, at: 2s}]}":             "after until",
		"{founders: 3, steps: [{do: put, when: it votes}]}":     "after until",
	} {
		path := filepath.Join(t.TempDir(), "story.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readStory(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", text, err, want)
		}
	}
}

func TestEveryKindOfStepIsDrawn(t *testing.T) {
	unseen := slices.Concat(sortedKeys(faults), sortedKeys(calls))
	unawaited := slices.Clone(moments)
	for seed := range uint64(2000) {
		story := drawStory(seed)
		if err := story.validate(); err != nil { // It could not be shrunk.
			t.Fatalf("seed %d: %v", seed, err)
		}
		for _, s := range story.Steps {
			unseen = slices.DeleteFunc(unseen, func(a action) bool { return a == s.Do })
			unawaited = slices.DeleteFunc(unawaited, func(m moment) bool { return m == s.When })
		}
	}
	if len(unseen)+len(unawaited) > 0 {
		t.Errorf("no story has the steps %q, or waits for the moments %q", unseen, unawaited)
	}
}
