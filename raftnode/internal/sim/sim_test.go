package sim

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

var (
	runs      = flag.Uint64("runs", bubble.Size[uint64](3000, 100), "how many seeds to run")
	duration  = flag.Duration("for", 0, "run seeds for this long, in place of -runs")
	firstSeed = flag.Uint64("first", 1, "the first seed")
	onlySeed  = flag.Uint64("seed", 0, "run only this seed")
	onlyStory = flag.String("story", "", "run only the story in the file with this absolute path")
	detailed  = flag.Bool("detail", false, "with -seed or -story, print every message and write")
	keepGoing = flag.Bool("keep-going", false, "list every seed that fails, and shrink none")
	mayShrink = flag.Bool("shrink", true, "shrink a story that fails")
)

func TestMain(m *testing.M) {
	// A run keeps almost nothing, so by default the collector would run all the time.
	debug.SetGCPercent(800)
	os.Exit(m.Run())
}

func TestClusterKeepsItsPromises(t *testing.T) {
	if s, chosen := chosenStory(t); chosen {
		r := run(s, narrator{t.Output(), *detailed})
		if r.violation != nil {
			t.Error(explain(s, r.violation))
		}
		for _, step := range r.missed {
			t.Logf("%v: its moment did not come", step)
		}
		return
	}
	if *duration < 0 {
		t.Fatalf("-for is %v, and must not be negative", *duration)
	}
	s := search(t)
	t.Log(s)
	if len(s.failed) > 0 {
		first := slices.Min(s.failed)
		story := drawStory(first)
		v := run(story, narrator{}).violation
		t.Fatalf("seed %d breaks %q, found after %v:\n%s", first, v.invariant, s.took.Round(100*ms), explain(story, v))
	}
	s.checkAims(t)
}

func chosenStory(t *testing.T) (s story, chosen bool) {
	if *onlyStory == "" {
		return drawStory(*onlySeed), *onlySeed != 0
	}
	path, err := filepath.Abs(*onlyStory) // An error then shows that go test has changed the directory.
	if err == nil {
		s, err = readStory(path)
	}
	if err != nil {
		t.Fatal(err)
	}
	return s, true
}

// explain shrinks a story that fails, and returns it with an account of its run.
func explain(s story, v *violation) string {
	if !*mayShrink || *keepGoing || *detailed {
		return v.String()
	}
	s = shrink(s, func(s story) bool {
		again := run(s, narrator{}).violation
		return again != nil && again.invariant == v.invariant
	})
	var account strings.Builder
	v = run(s, narrator{out: &account}).violation
	return fmt.Sprintf("%v\n\nWhat happens:\n\n%s\nThe story, which is a test once it is saved in testdata/stories:\n\n%v", v, &account, s)
}

// summary adds up the results of many runs.
type summary struct {
	runs, events    int
	reached         [milestoneCount]int
	failed          []uint64
	simulated, took time.Duration
	threads         int
}

// search runs consecutive seeds, one on each processor, until one fails.
func search(t *testing.T) *summary {
	var (
		s       = &summary{threads: runtime.GOMAXPROCS(0)}
		began   = time.Now()
		mu      sync.Mutex // Guards s and taken.
		taken   uint64
		workers sync.WaitGroup
	)
	next := func() (seed uint64, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		taken++
		return *firstSeed + taken - 1, (*keepGoing || len(s.failed) == 0) && (*duration == 0 && taken <= *runs || time.Since(began) < *duration)
	}
	for range s.threads {
		workers.Go(func() {
			for seed, ok := next(); ok; seed, ok = next() {
				r := run(drawStory(seed), narrator{})
				if r.violation != nil && *keepGoing {
					t.Logf("seed %d: %v", seed, r.violation)
				}
				mu.Lock()
				s.add(seed, r)
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	s.took = time.Since(began)
	return s
}

func (s *summary) add(seed uint64, r result) {
	s.runs, s.events, s.simulated = s.runs+1, s.events+r.events, s.simulated+r.took
	for m := range milestoneCount {
		if r.reached.has(m) {
			s.reached[m]++
		}
	}
	if r.violation != nil {
		s.failed = append(s.failed, seed)
	}
}

func (s *summary) String() string {
	var b strings.Builder
	n := max(s.runs, 1)
	fmt.Fprintf(&b, "%d runs in %v on %d threads (%.0f a second on each), of which %d failed; a run has %d events in %v on average; and in so many runs:",
		s.runs, s.took.Round(100*ms), s.threads, float64(s.runs)/s.took.Seconds()/float64(s.threads), len(s.failed), s.events/n, (s.simulated / time.Duration(n)).Round(10*ms))
	for m, aim := range aims {
		fmt.Fprintf(&b, "\n%8d %6.2f%%  %s", s.reached[m], 100*float64(s.reached[m])/float64(n), aim.text)
	}
	return b.String()
}

// checkAims fails if the runs have stopped reaching some situation, or if over 2% have any one
// excuse from the check of liveness.
func (s *summary) checkAims(t *testing.T) {
	for m, aim := range aims {
		// A share is judged only if there are enough runs that chance cannot explain it.
		tooFew := aim.floor*s.runs >= 10*10_000 && s.reached[m]*10_000 < aim.floor*s.runs
		tooMany := aim.floor == 0 && s.runs >= 1000 && s.reached[m]*50 > s.runs
		if tooFew || tooMany {
			t.Errorf("in %d of %d runs, %s", s.reached[m], s.runs, aim.text)
		}
	}
}
