package sim

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/bubble"
)

// traceOf returns a hash of the detailed traces of some seeds.
func traceOf(first, last uint64) string {
	hash := sha256.New()
	for seed := first; seed <= last; seed++ {
		run(drawStory(seed), narrator{hash, true})
	}
	return hex.EncodeToString(hash.Sum(nil))
}

var printTrace = flag.Bool("print-trace-hash", false, "print the hash that TestSeedGivesTheSameTraceInAnyProcess compares, and do no more")

// The other process has its own hash seeds, addresses and threads, a collector that runs all the
// time, another time zone, and none of the processor's optional instructions.
func TestSeedGivesTheSameTraceInAnyProcess(t *testing.T) {
	here := traceOf(1, bubble.Size[uint64](100, 10))
	if *printTrace {
		fmt.Println("trace:", here)
		return
	}
	other := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-print-trace-hash")
	other.Env = append(os.Environ(), "GOMAXPROCS=1", "GOMEMLIMIT=16MiB", "TZ=Asia/Kathmandu", "GODEBUG=cpu.all=off")
	output, err := other.CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte(here)) {
		t.Errorf("this process has the trace %s, and another ended with %v and:\n%s", here, err, output)
	}
	if traceOf(1, 1) == traceOf(2, 2) {
		t.Error("two seeds gave the same trace")
	}
}

// A failure is found with no trace and explained with one, from a story that may have been through a file.
func TestTracingOrSavingAStoryDoesNotChangeItsRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "story.yaml")
	for seed := range bubble.Size[uint64](100, 10) {
		drawn := drawStory(seed)
		if err := os.WriteFile(path, []byte(drawn.String()), 0o600); err != nil {
			t.Fatal(err)
		}
		read, err := readStory(path)
		if err != nil {
			t.Fatal(err)
		}
		if silent, traced := run(drawn, narrator{}), run(read, narrator{io.Discard, true}); !reflect.DeepEqual(silent, traced) {
			t.Fatalf("seed %d gives %+v, and its saved story with a trace gives %+v", seed, silent, traced)
		}
	}
}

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
			for range bubble.Size(30, 2) {
				if v := run(s, narrator{}).violation; v != nil {
					t.Fatalf("with seed %d: %s", s.Seed, explain(s, v))
				}
				s.Seed++
			}
		})
	}
}

func TestMistakeInAStoryIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{founders: 0}":                                       "founders is 0",
		"{founders: 3, founder: 3}":                           "field founder not found",
		"{founders: 3, until: 5}":                             "time.Duration",
		"{founders: 3, steps: [{do: crush}]}":                 `"crash"`,
		"{founders: 3, steps: [{do: crash, when: it sings}]}": `"it votes"`,
		"{founders: 3, steps: [{do: crash, host: it}]}":       "with when",
		"{founders: 3, steps: [{do: drop, messages: mail}]}":  `"heartbeats"`,
		"{founders: 3, steps: [{do: cut, cuts: deep}]}":       `"drop messages"`,
		"{founders: 3, steps: [{do: add, names: [z]}]}":       "names must be",
		"{founders: 3, steps: [{do: put, at: 2s}]}":           "after until",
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

func TestShrinkingKeepsOnlyWhatTheFailureNeeds(t *testing.T) {
	// The code has no known bug, so a situation that is rare stands in for one.
	fails := func(s story) bool { return run(s, narrator{}).reached.has(damageFound) }
	var s story
	for seed := uint64(1); len(s.Steps) < 10 || !fails(s); seed++ {
		s = drawStory(seed)
	}
	short := shrink(s, fails)
	if !fails(short) || len(short.Steps) != 1 || short.Steps[0].Do != "damage" || short.Settings != (settings{Founders: short.Settings.Founders}) {
		t.Errorf("a story of %d steps shrank to:\n%v", len(s.Steps), short)
	}
}
