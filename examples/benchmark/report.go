package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A report prints results as they come, and between them a line of progress.
type report struct {
	out, progress io.Writer
	began         time.Time
	met, missed   int

	// On a terminal, the progress line is rewritten in place.
	terminal bool
	mu       sync.Mutex // Keeps the two kinds of line apart.
}

func newReport(out, progress io.Writer) *report {
	r := &report{out: out, progress: progress, began: time.Now()}
	if file, ok := progress.(*os.File); ok {
		info, err := file.Stat()
		r.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return r
}

const eraseLine = "\r\x1b[K"

func (r *report) line(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.terminal {
		fmt.Fprint(r.progress, eraseLine)
	}
	fmt.Fprintf(r.out, format+"\n", args...)
}

// result prints a figure, with those of the remarks that are not empty.
func (r *report) result(what, value string, remarks ...string) {
	remarks = slices.DeleteFunc(remarks, func(remark string) bool { return remark == "" })
	r.line("%s", strings.TrimRight(fmt.Sprintf("  %-32s %-12s %s", what, value, strings.Join(remarks, "; ")), " "))
}

// verdict counts a target as met or missed, and says which.
func (r *report) verdict(target string, met bool) string {
	if met {
		r.met++
		return fmt.Sprintf("[%s: met]", target)
	}
	r.missed++
	return fmt.Sprintf("[%s: MISSED]", target)
}

// compare gives ours as a multiple of theirs, which is zero if it was not
// measured, and judges that.
func (r *report) compare(ours, theirs float64, t target) string {
	if theirs == 0 {
		return ""
	}
	ratio := fmt.Sprintf("%.3g× %s", ours/theirs, t.peer)
	if t.bound == 0 {
		return ratio
	}
	reached := t.judge(map[string]float64{subject: ours, t.peer: theirs}) == met
	return ratio + " " + r.verdict(strings.TrimSuffix(t.String(), " "+t.peer), reached)
}

// conclude counts the verdicts.
func (r *report) conclude() {
	r.line("\n%d targets met and %d missed, in %v.", r.met, r.missed, time.Since(r.began).Round(time.Second))
}

// showing keeps the progress line up to date with what state says, until stop.
func (r *report) showing(state func() string) (stop func()) {
	every, format := 10*time.Second, "    … %v: %s\n"
	if r.terminal {
		every, format = time.Second, eraseLine+"    … %v: %s"
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for pause(ctx, every) == nil {
			r.mu.Lock()
			fmt.Fprintf(r.progress, format, time.Since(r.began).Round(time.Second), state())
			r.mu.Unlock()
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// saying is like showing, for a fixed text.
func (r *report) saying(words string) (stop func()) { return r.showing(func() string { return words }) }

// describeHost names the Go version, the system and the number of cores.
func describeHost() string {
	return fmt.Sprintf("%s, %s/%s, %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
}

// grouped writes a count with a comma every three digits.
func grouped(n int) string {
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func showRate(perSecond float64) string { return grouped(int(perSecond)) + "/s" }
func showTime(d time.Duration) string   { return seconds.format(d.Seconds()) }
func showBytes(n float64) string        { return fmt.Sprintf("%.1f MiB", n/(1<<20)) }

// liveHeap returns the bytes that this process cannot free. It takes two
// collections to empty a [sync.Pool].
func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// heapPerNode returns each founder's share of what the heap has gained over base.
func heapPerNode(base float64) float64 { return (liveHeap() - base) / float64(len(founders)) }
