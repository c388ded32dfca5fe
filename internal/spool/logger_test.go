package spool

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// hooked is a handler that calls before at the start of each method.
type hooked struct {
	slog.Handler
	before func(method string) error
}

func (h hooked) Enabled(ctx context.Context, level slog.Level) bool {
	return h.before("Enabled") != nil || h.Handler.Enabled(ctx, level)
}

func (h hooked) WithAttrs(attrs []slog.Attr) slog.Handler {
	_ = h.before("WithAttrs")
	return hooked{h.Handler.WithAttrs(attrs), h.before}
}

func (h hooked) Handle(ctx context.Context, record slog.Record) error {
	if err := h.before("Handle"); err != nil {
		return err
	}
	return h.Handler.Handle(ctx, record)
}

func newLog(before func(method string) error) (*slog.Logger, *Queue, *bytes.Buffer) {
	out := new(bytes.Buffer)
	log, queue := Logger(slog.New(hooked{slog.NewTextHandler(out, nil), before}))
	return log.With("node", "a"), queue, out
}

func TestWorkingLogGetsEveryLineOfABurstInOrder(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const lines = 10_000
		log, queue, out := newLog(func(string) error { time.Sleep(time.Microsecond); return nil })
		for i := range lines {
			log.Info("line", "i", i)
			log.Debug("unwanted")
		}
		queue.Flush()
		got := strings.Split(strings.TrimSpace(out.String()), "\n")
		if len(got) != lines || queue.Dropped() != 0 || queue.Warning() != "" {
			t.Fatalf("%d lines written, %d dropped, warning %q", len(got), queue.Dropped(), queue.Warning())
		}
		for i, text := range got {
			if !strings.HasSuffix(text, fmt.Sprint("msg=line node=a i=", i)) {
				t.Fatalf("line %d is %s", i, text)
			}
		}
	})
}

func TestBlockedLogHoldsUpNobodyAndKeepsItsLatestLines(t *testing.T) {
	for _, method := range []string{"Enabled", "WithAttrs", "Handle"} {
		t.Run(method, func(t *testing.T) {
			bubble.Run(t, func(t *testing.T) {
				const lines = 5000
				release := make(chan struct{})
				log, queue, out := newLog(func(called string) error {
					if called == method {
						<-release
					}
					return nil
				})
				began := time.Now()
				log.Info("line")
				queue.Flush()
				for i := range lines - 1 {
					log.Info("line", "i", i)
					log.Debug("unwanted")
				}
				queue.Flush()
				if took := time.Since(began); took != stalledAfter || queue.bytes > maxStalledBytes || !strings.Contains(queue.Warning(), "blocked") {
					t.Fatalf("took %v, holds %d bytes, and warns %q", took, queue.bytes, queue.Warning())
				}

				close(release)
				synctest.Wait()
				text, dropped := out.String(), queue.Dropped()
				if dropped == 0 || strings.Count(text, "msg=line")+int(dropped) != lines || queue.Warning() != "" ||
					!strings.HasSuffix(strings.Split(text, "\n")[1], fmt.Sprint("dropped=", dropped)) || !strings.HasSuffix(text, fmt.Sprintln("", fmt.Sprint("i=", lines-2))) {
					t.Fatalf("%d dropped, warning %q, and the log begins:\n%.500s", dropped, queue.Warning(), text)
				}
			})
		})
	}
}

func TestSlowLogTakesBoundedMemoryAndTime(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var fast atomic.Bool
		log, queue, _ := newLog(func(string) error {
			if !fast.Load() {
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		text, began := strings.Repeat("x", 64<<10), time.Now()
		for range 140 {
			log.Info("line", "text", text)
		}
		queue.Flush()
		if took := time.Since(began); took != flushTimeout || queue.Dropped() == 0 {
			t.Fatalf("took %v, and dropped %d", took, queue.Dropped())
		}
		fast.Store(true)
		queue.Flush()
	})
}

func TestFailedLinesAreCountedAndReportedOnceTheLogWorks(t *testing.T) {
	faults := map[string]func() error{
		"error":  func() error { return syscall.EPIPE },
		"panic":  func() error { panic("broken") },
		"Goexit": func() error { runtime.Goexit(); return nil },
	}
	for _, test := range []string{"Handle error", "Handle panic", "Handle Goexit", "Enabled panic", "Enabled Goexit", "WithAttrs panic", "WithAttrs Goexit"} {
		t.Run(test, func(t *testing.T) {
			bubble.Run(t, func(t *testing.T) {
				method, fault, _ := strings.Cut(test, " ")
				broken := true
				log, queue, out := newLog(func(called string) error {
					if broken && called == method {
						return faults[fault]()
					}
					return nil
				})
				log.Info("lost")
				queue.Flush()
				warning := queue.Warning()
				broken = false
				log.Info("kept")
				queue.Flush()
				if text := out.String(); queue.Dropped() != 1 || warning == "" || queue.Warning() != "" ||
					!strings.Contains(text, "dropped=1\n") || !strings.HasSuffix(text, "msg=kept node=a\n") {
					t.Fatalf("%d dropped, warnings %q and %q, log:\n%s", queue.Dropped(), warning, queue.Warning(), text)
				}
			})
		})
	}
}
