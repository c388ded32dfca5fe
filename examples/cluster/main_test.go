package main

import (
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/quorate/quorate/raftnode"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// expectCleanUp gives the example a temporary directory that it must leave empty.
func expectCleanUp(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("left behind: %v, %v", left, err)
		}
	})
}

func TestStoryRunsToItsEnd(t *testing.T) {
	expectCleanUp(t)
	var out strings.Builder
	if err := run(t.Context(), io.MultiWriter(&out, t.Output()), 5000); err != nil {
		t.Fatal(err)
	}
	for pattern, want := range map[string]int{
		`the voters are app-0, app-2, app-3, app-4, app-5;`: 1,
		`ticket-4711 is done already`:                       1,
		`app-\d is gone; \S+ later, app-\d leads`:           1,
		`app-\d has all [1-9]`:                              4,
		`Expire 5000 leases +\S+s +[1-9]`:                   1,
	} {
		if got := len(regexp.MustCompile(pattern).FindAllString(out.String(), -1)); got != want {
			t.Errorf("%q appears %d times, want %d", pattern, got, want)
		}
	}
}

// interrupter cancels the run when a chapter's title is printed.
type interrupter struct {
	title  string
	cancel context.CancelFunc
}

func (i interrupter) Write(line []byte) (int, error) {
	if strings.HasPrefix(string(line), i.title) {
		i.cancel()
	}
	return len(line), nil
}

func TestInterruptedStoryFailsAndCleansUp(t *testing.T) {
	expectCleanUp(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := run(ctx, interrupter{"Replace", cancel}, 1); !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v, want a cancellation", err)
	}
}

func TestCheckNoticesALostOrAlteredWrite(t *testing.T) {
	node, err := raftnode.Start(t.Context(), raftnode.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	for _, step := range []struct{ key, value, want string }{
		{"1", "1", `write 2 was acknowledged, but its key holds ""`},
		{"2", "3", `write 2 was acknowledged, but its key holds "3"`},
	} {
		if _, err := node.KV().Put(t.Context(), keyPrefix+step.key, []byte(step.value)); err != nil {
			t.Fatal(err)
		}
		if err := checkWrites(t.Context(), node, 2); err == nil || err.Error() != step.want {
			t.Errorf("the error is %v, want %s", err, step.want)
		}
	}
}
