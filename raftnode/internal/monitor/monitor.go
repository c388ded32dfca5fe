// Package monitor tracks a node's calls into the program that embeds it: the methods of its machine
// and the hooks of its Config. A call that blocks, is slow, panics or ends its goroutine can then be
// named, and is not mistaken for a fault of the node or its disk.
package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// SlowAfter is how long a call may take before it counts as slow.
	SlowAfter = 100 * time.Millisecond
	// BlockedAfter is how long it may take before it is reported while it still runs.
	BlockedAfter = time.Second
	// slowLogGap is the least time between two warnings that one part was slow.
	slowLogGap = 10 * time.Second
)

// Monitor records the calls that are under way. It is safe for concurrent use. The zero value logs
// nothing, and lets [runtime.Goexit] pass.
type Monitor struct {
	// Logger gets the warnings.
	Logger *slog.Logger
	// Exited is given the reason for the node to stop, when a part ends a goroutine that the node
	// needs.
	Exited func(error)

	mu sync.Mutex // It guards the rest.
	// running has each part's calls. Every command passes through it, so a call allocates nothing: it
	// takes a free slot, and gives it back.
	running    [parts][]entry
	free       [parts][]int
	loggedSlow [parts]time.Time
}

// entry is a slot for a call. It is zero while the slot is free.
type entry struct {
	subject Subject
	began   time.Time
	// logged says that the log has called it blocked.
	logged bool
}

func (e *entry) call(p Part) Call { return Call{p, e.subject, time.Since(e.began)} }

func (m *Monitor) enter(p Part, subject Subject) (slot int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if last := len(m.free[p]) - 1; last >= 0 {
		slot, m.free[p] = m.free[p][last], m.free[p][:last]
	} else {
		slot, m.running[p] = len(m.running[p]), append(m.running[p], entry{})
	}
	m.running[p][slot] = entry{subject: subject, began: time.Now()}
	return slot
}

func (m *Monitor) leave(p Part, slot int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch e := &m.running[p][slot]; {
	case e.logged:
		m.log(slog.LevelInfo, "has returned", e.call(p))
	case p.warnsIfSlow() && time.Since(e.began) >= SlowAfter && time.Since(m.loggedSlow[p]) >= slowLogGap:
		m.loggedSlow[p] = time.Now()
		m.log(slog.LevelWarn, "was slow", e.call(p))
	}
	m.running[p][slot], m.free[p] = entry{}, append(m.free[p], slot)
}

func (m *Monitor) log(level slog.Level, what string, call Call) {
	if m.Logger == nil {
		return
	}
	attrs := []slog.Attr{slog.Duration("after", call.Took.Round(time.Millisecond))}
	if subject := call.Subject.String(); subject != "" {
		attrs = append(attrs, slog.String("for", subject))
	}
	m.Logger.LogAttrs(context.Background(), level, fmt.Sprint(call.Part, " ", what), attrs...)
}

// Running returns the oldest call of each part that has run for at least the given time, in the
// order of the parts.
func (m *Monitor) Running(atLeast time.Duration) (calls []Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for p := range parts {
		if e := m.oldest(p, atLeast); e != nil {
			calls = append(calls, e.call(p))
		}
	}
	return calls
}

// oldest returns a part's oldest call, or nil if none has run for the given time. The caller holds
// mu.
func (m *Monitor) oldest(p Part, atLeast time.Duration) (oldest *entry) {
	latest := time.Now().Add(-atLeast)
	for i := range m.running[p] {
		if e := &m.running[p][i]; !e.began.IsZero() && !e.began.After(latest) && (oldest == nil || e.began.Before(oldest.began)) {
			oldest = e
		}
	}
	return oldest
}

// Watch logs each part's oldest call, once, if it is blocked. It does so until stop is called.
func (m *Monitor) Watch() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for rsm.Sleep(ctx, BlockedAfter/2) {
			m.logBlocked()
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// logBlocked logs the oldest call of each part, if it is blocked and has not been logged.
func (m *Monitor) logBlocked() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for p := range parts {
		if e := m.oldest(p, BlockedAfter); e != nil && !e.logged {
			e.logged = true
			m.log(slog.LevelWarn, "has not returned", e.call(p))
		}
	}
}

// Run calls a part whose failure should stop the node. It turns a panic into a new one, whose value
// is an error that matches [rsm.ErrMachineFailed]. Nothing can stop [runtime.Goexit], so that is
// reported to Exited.
func (m *Monitor) Run(p Part, subject Subject, call func()) {
	defer m.leave(p, m.enter(p, subject))
	m.guard(p, subject, call)
}

// RunUntil is Run for a part that may take as long as ctx lasts.
func (m *Monitor) RunUntil(ctx context.Context, p Part, call func()) {
	defer m.enterAfter(ctx, p)()
	m.guard(p, Subject{}, call)
}

func (m *Monitor) guard(p Part, subject Subject, call func()) {
	returned := false
	defer func() {
		if value := recover(); value != nil {
			panic(rsm.Errorf(rsm.ErrMachineFailed, "%v (in %v%s)", value, p, subject.clause()))
		}
		if !returned && m.Exited != nil {
			m.Exited(rsm.Errorf(rsm.ErrMachineFailed, "%v called runtime.Goexit%s\n%s", p, subject.clause(), debug.Stack()))
		}
	}()
	call()
	returned = true
}

// enterAfter counts a call as running from when ctx ends, until leave is called.
func (m *Monitor) enterAfter(ctx context.Context, p Part) (leave func()) {
	entered := make(chan int, 1)
	stop := context.AfterFunc(ctx, func() { entered <- m.enter(p, Subject{Note: "a call whose context has ended"}) })
	return func() {
		if !stop() {
			m.leave(p, <-entered)
		}
	}
}

// Serve calls a part that answers one caller. A panic or a [runtime.Goexit] in it is logged, and
// fails only that call.
func (m *Monitor) Serve(p Part, subject Subject, call func() error) error {
	defer m.leave(p, m.enter(p, subject))
	return m.isolate(p, call)
}

// ServeUntil is Serve for a part that may take as long as ctx lasts.
func (m *Monitor) ServeUntil(ctx context.Context, p Part, call func() error) error {
	defer m.enterAfter(ctx, p)()
	return m.isolate(p, call)
}

// isolate runs call on another goroutine, which is the only way to survive [runtime.Goexit], and
// waits for it.
func (m *Monitor) isolate(p Part, call func() error) (err error) {
	var calling sync.WaitGroup
	calling.Go(func() {
		returned := false
		defer func() {
			if returned {
				return
			}
			err = fmt.Errorf("%v called runtime.Goexit", p)
			if value := recover(); value != nil {
				err = fmt.Errorf("%v panicked: %v", p, value)
			}
			if m.Logger != nil {
				m.Logger.Error("a call into the program failed", "reason", err.Error(), "stack", string(debug.Stack()))
			}
		}()
		err = call()
		returned = true
	})
	calling.Wait()
	return err
}
