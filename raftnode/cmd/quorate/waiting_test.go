package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// screen returns the lines that a terminal would show.
func screen(written string) (lines []string) {
	for line := range strings.SplitSeq(written, "\n") {
		var shown []rune
		for pass := range strings.SplitSeq(line, "\r") {
			over := []rune(pass)
			shown = append(over, shown[min(len(over), len(shown)):]...)
		}
		lines = append(lines, strings.TrimRight(string(shown), " "))
	}
	return lines
}

func TestOnlyABlockerThatLastsIsTold(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var stderr strings.Builder
		waiting := (&console{stderr: &stderr, width: widthOf(&stderr)}).showWaiting()
		for blocker, lasts := range map[string]time.Duration{"brief": blockerDelay / 2, "lasting": 4 * blockerDelay} {
			waiting.on(blocker)
			time.Sleep(lasts)
		}
		if waiting.stop(); stderr.String() != "waiting for lasting\n" {
			t.Errorf("told %q", stderr.String())
		}
	})
}

func TestTerminalGetsALiveLineThatFitsAndLeavesNoTrace(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var stderr strings.Builder
		c := &console{stderr: &stderr, width: func() int { return 30 }}
		expect := func(want ...string) {
			t.Helper()
			c.mu.Lock()
			defer c.mu.Unlock()
			if got := screen(stderr.String()); !slices.Equal(got, want) {
				t.Fatalf("the screen shows %q, want %q", got, want)
			}
		}
		const told = `waiting for \x1b[2Jd to catch up`
		waiting := c.showWaiting()
		waiting.on("\x1b[2Jd to catch up")
		time.Sleep(2200 * time.Millisecond)
		expect(told, `[2s] waiting for \x1b[2Jd ...`)
		c.tell("a notice")
		waiting.on("e")
		time.Sleep(400 * time.Millisecond)
		expect(told, "a notice", "[2s] waiting for e")
		waiting.stop()
		expect(told, "a notice", "")
	})
}
