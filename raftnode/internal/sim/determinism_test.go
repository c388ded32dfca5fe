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
