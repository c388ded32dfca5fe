package main

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// blockerDelay is how long an operation must wait for the same thing before that is printed. A
// healthy operation waits for several things in turn, each for less time.
const blockerDelay = 500 * time.Millisecond

// blockerDisplay shows what a membership operation is waiting for (its blocker). Each blocker that
// lasts for blockerDelay gets a line on standard error. A terminal also gets a status line that is
// updated in place, with the elapsed time and the current blocker.
type blockerDisplay struct {
	console *console
	blocker chan string
	work    sync.WaitGroup
}

func (c *console) showWaiting() *blockerDisplay {
	w := &blockerDisplay{console: c, blocker: make(chan string)}
	w.work.Go(w.run)
	return w
}

func (w *blockerDisplay) on(blocker string) { w.blocker <- "waiting for " + blocker }

// stop ends the display, and erases the terminal's status line. Nothing is written once it has
// returned.
func (w *blockerDisplay) stop() {
	close(w.blocker)
	w.work.Wait()
}

func (w *blockerDisplay) run() {
	defer w.console.setLive("")
	var (
		began   = time.Now()
		tick    = time.Tick(blockerDelay)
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
				current, lasted = next, time.After(blockerDelay)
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
	erase := c.eraseLive()
	// The text is clipped because a carriage return cannot erase a line that has wrapped.
	c.live = clip(escape(text), width-1)
	c.writeMessage(erase + c.live)
}

// eraseLive returns the text that erases the terminal's status line, by overwriting it with spaces.
// That needs no escape code, so it works on any terminal. The caller holds mu.
func (c *console) eraseLive() string {
	if c.live == "" {
		return ""
	}
	return "\r" + strings.Repeat(" ", columns(c.live)) + "\r"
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
