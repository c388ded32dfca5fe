package main

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// blockerPatience is how long a blocker must last to be told. A healthy
// operation passes through several in less.
const blockerPatience = 500 * time.Millisecond

// waiting shows what a command is waiting for. Each blocker that lasts gets a
// line on standard error. A terminal also gets a live line, with the time so far
// and the present blocker.
type waiting struct {
	console *console
	blocker chan string
	work    sync.WaitGroup
}

func (c *console) showWaiting() *waiting {
	w := &waiting{console: c, blocker: make(chan string)}
	w.work.Go(w.run)
	return w
}

func (w *waiting) on(blocker string) { w.blocker <- "waiting for " + blocker }

// stop erases the live line. Nothing is written once it has returned.
func (w *waiting) stop() {
	close(w.blocker)
	w.work.Wait()
}

func (w *waiting) run() {
	defer w.console.setLive("")
	var (
		began   = time.Now()
		tick    = time.Tick(blockerPatience)
		lasted  <-chan time.Time
		current string
	)
	for {
		select {
		case next, more := <-w.blocker:
			if !more {
				return
			}
			if next != current {
				current, lasted = next, time.After(blockerPatience)
			}
		case <-lasted:
			w.console.tell(current)
		case <-tick:
			w.console.setLive(fmt.Sprintf("[%v] %s", time.Since(began).Truncate(time.Second), current))
		}
	}
}

// setLive replaces the line that stays below all messages, if standard error is a
// terminal.
func (c *console) setLive(text string) {
	width := c.width()
	if width == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLive()
	// A line that wrapped could not be erased.
	c.live = clip(escape(text), width-1)
	fmt.Fprint(c.stderr, c.live)
}

// eraseLive needs no escape code, so it works on any terminal. The caller holds mu.
func (c *console) eraseLive() {
	if c.live != "" {
		fmt.Fprint(c.stderr, "\r"+strings.Repeat(" ", columns(c.live))+"\r")
	}
}

// clip shortens text to at most width columns.
func clip(text string, width int) string {
	used := len("...")
	for i, r := range text {
		if used += columns(string(r)); used > width && columns(text) > width {
			return text[:i] + "..."
		}
	}
	return text
}
